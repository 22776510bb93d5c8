"""Unpacking the images of a tar or zip archive, and nothing else."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from pda_cli.console import track
from pda_cli.data.folders import is_clutter, is_image
from pda_cli.errors import PdaError

MAX_MEMBERS = 1_000_000
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
IMAGE_LIST = "image_list.txt"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, KeyError)
Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]  # name, size, and how to read it if it is a file


def unpack(archive: Path, folder: Path, max_bytes: int) -> None:
    """Only plain files are made, so that no link can lead a later member outside `folder`."""
    total = 0
    folder.mkdir(parents=True)
    try:
        for count, (name, size, open_member) in enumerate(track(_members(archive), "Unpacking"), 1):
            member = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
            if member.anchor or ".." in member.parts:
                raise PdaError(f"The archive's member {name!r} points outside its folder. Use another copy.")
            total += size
            if total > max_bytes or count > MAX_MEMBERS:
                raise PdaError(
                    f"The archive is over the limit for this data set: {max_bytes // 10**6:,} MB unpacked, "
                    f"or {MAX_MEMBERS:,} members. Unpack it yourself and give the folder with --from."
                )
            wanted = (is_image(name) or member.name == IMAGE_LIST) and not any(map(is_clutter, member.parts))
            if wanted and open_member and (source := open_member()):
                path = folder.joinpath(*member.parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with source, path.open("wb") as out:
                    shutil.copyfileobj(source, out)
    except (*_DAMAGE, RuntimeError) as error:  # zipfile raises RuntimeError for passwords and unknown methods
        raise PdaError(f"The archive is damaged or cut short ({error}). Fetch it again.") from error


def _members(archive: Path) -> Iterator[Member]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for info in tar:
                # A hard link is how tar stores a repeated file; `extractfile` reads it from the archive.
                size = tar.getmember(info.linkname).size if info.islnk() else info.size
                yield info.name, size, partial(tar.extractfile, info) if info.isfile() or info.islnk() else None
            while tar.fileobj and tar.fileobj.read(2**20):  # a compressed stream's checksum is at its end
                pass
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                yield entry.filename, entry.file_size, None if entry.is_dir() else partial(zipped.open, entry)
    else:
        raise PdaError("The file is not a whole tar or zip archive. It may be cut short, or a saved web page.")
