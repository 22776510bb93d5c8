"""Finding the file that a list's cell names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from pda_cli.console import track
from pda_cli.data.folders import is_image, named_as_image, walk_images
from pda_cli.data.names import name_key
from pda_cli.errors import PdaError

MOST_SEARCHED = 2_000_000  # images, when a list gives names or ids without their folders


def _key(name: str) -> str:
    """Spreadsheets drop an id's leading zeros, and pandas may make a float of it."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", name.casefold())


class Locator:
    def __init__(self, file: Path, root: Path | None) -> None:
        self.file, self.root = file, root and os.path.abspath(root)
        self.beside = os.path.abspath(file.parent)

    def written(self, cell: str) -> str | None:
        """A path that exists as it is written wins over any under the root."""
        found = (path for path in self._candidates(cell) if os.path.isfile(path) and is_image(path))
        return os.path.normpath(path) if cell and "\0" not in cell and (path := next(found, None)) else None

    def _candidates(self, cell: str) -> Iterator[str]:
        yield os.path.join(self.beside, cell)
        yield os.path.join(self.beside, cell.replace("\\", "/"))
        parts = [part for part in re.split(r"[/\\]", cell) if part]
        # The class folder is never dropped: file names repeat from class to class.
        for start in range(max(1, len(parts) - 1)) if self.root else ():
            yield os.path.join(str(self.root), *parts[start:])
            if "images" in parts[start:]:  # copies of Office-31 differ in this level
                yield os.path.join(str(self.root), *(part for part in parts[start:] if part != "images"))
        if len(parts) > 1:
            yield os.path.abspath(cell)

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """Each image at any depth, by its name and by its stem."""
        index, folder = defaultdict(list), self.root or self.beside
        paths = list(islice(track(walk_images(folder, by_content=True), "Finding images"), MOST_SEARCHED + 1))
        if len(paths) > MOST_SEARCHED:
            raise PdaError(f"{folder} holds over {MOST_SEARCHED:,} images to search. Give the list's own with --root.")
        for path in paths:
            name = os.path.basename(path)
            for key in {_key(name), _key(os.path.splitext(name)[0] if named_as_image(name) else name)}:
                index[key].append(path)
        return dict(index)

    def namesakes(self, cell: str) -> list[str]:
        """The images that a name, an id or the end of a path could mean."""
        *folders, name = re.split(r"[/\\]", cell.removeprefix("./"))
        ending = os.path.join("", "", *folders).casefold()
        found = self._index.get(_key(name), []) if name and not os.path.isabs(cell) else []
        found = [path for path in found if (os.path.dirname(path).casefold()).endswith(os.sep * bool(ending) + ending)]
        return (
            [path for path in found if name in (Path(path).name, Path(path).stem)] or found if len(found) > 1 else found
        )

    def search(self, cells: Sequence[str], labels: Sequence[str]) -> list[str | None]:
        """Among namesakes it takes the folder that has them all, that the label names, or that the list's name does."""
        options = [self.namesakes(cell) for cell in cells]
        folders = [set(map(os.path.dirname, paths)) for paths in options if paths]
        whole = set.intersection(*folders) if folders else set()
        words = set(re.findall("[a-z]{3,}", self.file.stem.lower()))
        base = self.root or self.beside

        def merit(path: str, label: str) -> tuple[bool, ...]:
            folder = os.path.dirname(path)
            named = words & set(re.findall("[a-z]{3,}", folder.removeprefix(base).lower()))
            return bool(named), name_key(os.path.basename(folder)) == name_key(label), folder in whole, folder == base

        # An id that train/ lacks is missing, even if test/ has a file of that name.
        has_named = any(merit(path, "")[0] for paths in options for path in paths)
        found: list[str | None] = []
        for cell, label, paths in zip(cells, labels, options, strict=True):
            paths = [path for path in paths if merit(path, label)[0]] if has_named else paths
            if len(paths) > 1:
                paths = sorted(paths, key=lambda path: merit(path, label), reverse=True)
                if merit(paths[0], label) == merit(paths[1], label):
                    raise PdaError(
                        f"{self.file}: {cell!r} could be {paths[0]} or {paths[1]}. "
                        "Give the images' folder with --root, or write their paths in full."
                    )
            found.append(paths[0] if paths else None)
        return found
