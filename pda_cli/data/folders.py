"""Finding the images in a folder, and keeping count of whatever else is there."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pda_cli.data.decoding import holds_image

# Formats that cannot be decoded are here too, so that they are reported as unreadable instead of being passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pbm"),
    *(".jp2", ".tga", ".avif", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"),
)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
Passed = dict[str, list[str]]  # for each reason, the paths that were passed over


class Item(NamedTuple):
    path: str
    label: str | None


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def named_as_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_image(path: str) -> bool:
    return named_as_image(path) or (os.path.isfile(path) and holds_image(path))


def contents(folder: str | Path, passed: Passed | None = None, by_content: bool = False) -> tuple[list[str], list[str]]:
    """The paths of a folder's own images, and of its subfolders. A data set's images are known by name."""
    images, folders = [], []
    passed = defaultdict(list) if passed is None else passed
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                passed["hidden"].append(entry.path)
            elif entry.is_dir():
                folders.append(entry.path)
            elif (is_image if by_content else named_as_image)(entry.path):
                images.append(entry.path)
            else:
                passed["not an image" if os.path.exists(entry.path) else "a broken link"].append(entry.path)
    return sorted(images), sorted(folders)


def walk_images(
    folder: str | Path,
    by_content: bool = False,
    passed: Passed | None = None,
    skip: str | None = None,
    above: frozenset[str] = frozenset(),
) -> Iterator[str]:
    """Every image at any depth, but for those in `skip`. Links are followed, except to a folder that holds them."""
    real = os.path.realpath(folder)
    passed = defaultdict(list) if passed is None else passed
    if above and real == skip:
        passed["the other domain's own folder"].append(str(folder))
    elif real not in above:
        try:
            images, folders = contents(folder, passed, by_content)
        except PermissionError:
            if not above:
                raise
            passed["a folder that cannot be opened"].append(str(folder))
            return
        if not images and not folders:
            passed["a folder with no images"].append(str(folder))
        yield from images
        for child in folders:
            yield from walk_images(child, by_content, passed, skip, above | {real})
