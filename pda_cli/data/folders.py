"""Finding the images, and their classes, in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pda_cli.console import say, track
from pda_cli.errors import PdaError

# Formats that Pillow may lack are here too, so that they are reported as unreadable instead of being passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".pbm"),
    *(".jp2", ".tga", ".avif", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"),
)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


class Item(NamedTuple):
    path: str
    label: str | None


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def contents(folder: str | Path) -> tuple[list[str], list[str]]:
    """The paths of a folder's own images, and of its subfolders."""
    images, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                folders.append(entry.path)
            elif is_image(entry.name):
                images.append(entry.path)
            elif entry.is_symlink() and not os.path.exists(entry.path):
                raise PdaError(f"{entry.path} is a link to something that is not there. Mend or remove it.")
    return sorted(images), sorted(folders)


def walk_images(folder: str | Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every image at any depth. Links are followed, except back to a folder that holds them."""
    real = os.path.realpath(folder)
    if real not in above:
        images, folders = contents(folder)
        yield from images
        for child in folders:
            yield from walk_images(child, above | {real})


def read_folder(folder: Path, labelled: bool = True) -> list[Item]:
    """Label each image with the subfolder that it is under. A flat folder has no labels."""
    if not labelled:
        return [Item(path, None) for path in track(walk_images(folder), "Finding images")]
    loose, folders = contents(folder)
    if not loose and [os.path.basename(child) for child in folders] == ["images"]:
        return read_folder(Path(folders[0]))
    root = frozenset([os.path.realpath(folder)])
    found = (Item(path, os.path.basename(child)) for child in folders for path in walk_images(child, root))
    items = list(track(found, "Finding images"))
    if loose and items:
        raise PdaError(
            f"{folder} holds both class folders and images outside them, such as {os.path.basename(loose[0])}. "
            "Move those into a class folder or, for a target with no labels, add --unlabelled."
        )
    empty = {os.path.basename(child) for child in folders} - {item.label for item in items}
    if items and empty:
        say(f"These folders in {folder} hold no images and are not classes: {', '.join(sorted(empty))}")
    return items or [Item(path, None) for path in loose]
