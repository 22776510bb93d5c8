"""Unpacking the plain files of a tar or zip archive."""

import atexit
import gzip
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import IO

from pda_cli.console import track
from pda_cli.data.folders import is_clutter, named_as_image
from pda_cli.errors import PdaError, UsageError
from pda_cli.files import cache_home, file_digest, locked, unless_read_only

MAX_MEMBERS = 1_000_000
MAX_OWN_BYTES = 50 * 10**9  # unpacked, of an archive that is given as a domain
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
IMAGE_LIST = "image_list.txt"
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, KeyError)
Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]  # name, size, and how to read it if it is a file


def archive_in(path: Path) -> Path | None:
    """The archive that a path names, or leads into as data.zip/train does."""
    return next(
        (part for part in (path, *path.parents) if part.name.lower().endswith(ARCHIVE_SUFFIXES) and part.is_file()),
        None,
    )


def unpacked(archive: Path, inner: Path) -> Path:
    """A place in the cache's copy of an archive."""
    stat = archive.stat()
    folder = _copy(archive, cache_home(), stat.st_size, stat.st_ctime_ns)
    wrappers = [child for child in folder.iterdir() if child.is_dir()]
    if not (found := [base / inner for base in [folder, *wrappers[: len(wrappers) == 1]] if (base / inner).exists()]):
        raise UsageError(
            f"{archive} holds no {inner}. It holds: {', '.join(sorted(p.name for p in folder.iterdir())[:20])}."
        )
    return found[0]


@cache  # the last three are in the key, so that a changed file is hashed again
def _copy(archive: Path, home: Path, size: int, changed: int) -> Path:
    if size > MAX_OWN_BYTES:
        raise PdaError(f"{archive} is over the limit of {MAX_OWN_BYTES // 10**9} GB. Unpack it and give the folder.")
    place = Path("archives", file_digest(archive)[:24], archive.stem.removesuffix(".tar"))
    with unless_read_only():
        return _unpack_once(archive, home / place)
    temporary = tempfile.mkdtemp(prefix="pda-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return _unpack_once(archive, temporary / place)


def _unpack_once(archive: Path, folder: Path) -> Path:
    if folder.exists():
        return folder
    with locked(folder.with_name(".lock"), str(archive)):
        stage = folder.with_name(".stage")
        shutil.rmtree(stage, ignore_errors=True)
        try:
            if not folder.exists():
                unpack(archive, stage, min(MAX_OWN_BYTES, shutil.disk_usage(folder.parent).free), everything=True)
                stage.rename(folder)
        except PdaError as error:
            raise PdaError(f"{archive}: {error}") from error
        finally:
            shutil.rmtree(stage, ignore_errors=True)
    return folder


def _check_size(size: int, count: int, max_bytes: int) -> None:
    if size > max_bytes or count > MAX_MEMBERS:
        raise PdaError(
            f"The archive is over the limit: {max_bytes // 10**6:,} MB unpacked, or {MAX_MEMBERS:,} members. "
            "Unpack it yourself and give the folder."
        )


def unpack(archive: Path, folder: Path, max_bytes: int, everything: bool = False) -> None:
    """By default, only its images. Only plain files are made, so that no link leads a later member outside `folder`."""
    total = 0
    folder.mkdir(parents=True)
    try:
        for count, (name, size, open_member) in enumerate(track(_members(archive, max_bytes), "Unpacking"), 1):
            member = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
            if member.anchor or ".." in member.parts:
                raise PdaError(f"The archive's member {name!r} points outside its folder. Use another copy.")
            total += size
            _check_size(total, count, max_bytes)
            wanted = (everything or named_as_image(name) or member.name == IMAGE_LIST) and not any(
                map(is_clutter, member.parts)
            )
            if wanted and open_member and (source := open_member()):
                path = folder.joinpath(*member.parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with source, path.open("wb") as out:
                    shutil.copyfileobj(source, out)
    except UnicodeDecodeError as error:
        raise PdaError("The names in the archive are not UTF-8. Unpack it yourself and give the folder.") from error
    except (*_DAMAGE, RuntimeError) as error:  # zipfile raises RuntimeError for passwords and unknown methods
        raise PdaError(f"The archive is damaged or cut short ({error}). Fetch it again.") from error


def _members(archive: Path, max_bytes: int) -> Iterator[Member]:
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            for info in tar:
                # A hard link is how tar stores a repeated file; `extractfile` reads it from the archive.
                size = tar.getmember(info.linkname).size if info.islnk() else info.size
                yield info.name, size, partial(tar.extractfile, info) if info.isfile() or info.islnk() else None
            while tar.fileobj and tar.fileobj.read(2**20):  # a compressed stream's checksum is at its end
                pass
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zipped:
            _check_size(sum(entry.file_size for entry in zipped.infolist()), len(zipped.infolist()), max_bytes)
            for entry in zipped.infolist():
                yield entry.filename, entry.file_size, None if entry.is_dir() else partial(zipped.open, entry)
    else:
        raise PdaError("The file is not a whole tar or zip archive. It may be cut short, or a saved web page.")
