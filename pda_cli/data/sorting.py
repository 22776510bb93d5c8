"""Copying labelled images into a folder for each class. Nothing is moved or overwritten."""

import filecmp
import itertools
import os
import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from pda_cli.console import track
from pda_cli.data.digests import digest_files
from pda_cli.errors import UsageError
from pda_cli.files import replacing

UNKNOWN = "_unknown"
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')  # on any of the three platforms


def check_destination(folder: Path, read: str) -> None:
    """Copies among the images that were read would be taken for more of them next time."""
    if os.path.isdir(given := os.path.expanduser(read)) and folder.resolve().is_relative_to(Path(given).resolve()):
        raise UsageError(f"--sort-into {folder} is inside the input, {read}. Choose a folder outside it.")


def folder_names(classes: Sequence[str]) -> dict[str | None, str]:
    """A different folder for each class, and for None, even where the file system ignores case."""
    names: dict[str | None, str] = {}
    taken = set()
    for name in [None, *classes]:
        safe = UNKNOWN if name is None else _UNSAFE.sub("_", name[:80])
        options = (safe + (f"-{number}" if number > 1 else "") for number in itertools.count(1))
        names[name] = next(option for option in options if _folded(option) not in taken)
        taken.add(_folded(names[name]))
    return names


def sort_into(folder: Path, paths: Sequence[str], labels: Sequence[str | None], classes: Sequence[str]) -> int:
    """Return how many were copied. An image that is already in its place is passed over."""
    names, copied = folder_names(classes), 0
    used: set[Path] = set()
    rows = sorted(zip(paths, digest_files(paths), labels, strict=True), key=lambda row: row[0])
    for path, digest, label in track(rows, "Copying images", len(rows)):
        place = next(
            place
            for place in _places(folder / names[label], path, digest)
            if place not in used and (not os.path.lexists(place) or _same(path, place))
        )
        used.add(place)
        if not place.exists():
            with replacing(place) as temporary:
                shutil.copyfile(path, temporary)
            copied += 1
    return copied


def _places(folder: Path, path: str, digest: str) -> Iterator[Path]:
    """The file's own name, then that name with a mark of its contents, which keeps many namesakes quick."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    yield folder / f"{stem}{suffix}"
    for number in itertools.count(1):
        yield folder / f"{stem[:200]}-{digest[:8]}{f'-{number}' if number > 1 else ''}{suffix}"


def _same(path: str, place: Path) -> bool:
    return place.is_file() and filecmp.cmp(path, place, shallow=False)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
