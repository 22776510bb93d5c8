"""Which level of a folder's subfolders names the classes."""

import os
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from pda_cli.data.folders import Item
from pda_cli.data.names import name_key
from pda_cli.data.numbering import CLASSES_FILE, listed_classes
from pda_cli.errors import PdaError

_SPLIT = re.compile(
    r"(?<![a-z])(train|val|dev|eval|test|pred|holdout)(ing|id|idation|val)?[\W_]*(set|data|images|imgs)?\d*(?![a-z])"
)
_HOLDERS = {"images", "imgs", "img", "jpegimages"}
Tree = dict[str, "Tree | None"]  # a folder's subfolders. The key "" marks one with images of its own


def label_by_folders(
    folder: Path, paths: list[str], known: Collection[str] | None, wrapped: bool = False
) -> tuple[list[Item], list[str]]:
    """The images with their labels, and the levels that were gone through.

    `known` holds the source's classes, or is None for the source itself. A `wrapped` folder came out of an archive.
    """
    tree: Tree = {}
    places = {place: Path(place).relative_to(folder).parts for place in set(map(os.path.dirname, paths))}
    for parts in places.values():
        branch = tree
        for part in parts:
            branch = branch.setdefault(part, {})  # type: ignore[assignment]
        branch[""] = None
    listed = listed_classes(folder / CLASSES_FILE) if len(places) > 1 else []
    keys = {name_key(name) for name in [*(known or ()), *(name for _, name in listed)]}
    depths: dict[tuple[str, ...], bool] = {}  # each folder whose subfolders are classes, or whose images have none
    _find(folder, (), tree, keys, wrapped, depths)
    if len(set(depths.values())) > 1:
        plain, sorted_ = (next(parts for parts in depths if depths[parts] is kind) for kind in (False, True))
        raise PdaError(
            f"{folder.joinpath(*sorted_)} has class folders, and {folder.joinpath(*plain)} has none. "
            "Give one of them, or for a target add --unlabelled."
        )
    labels: dict[str, str | None] = {}
    spellings: dict[str, tuple[tuple[str, ...], str]] = {}  # train/Cat and test/cat are one class
    for place, parts in sorted(places.items()):
        depth = next(n for n in range(len(parts) + 1) if parts[:n] in depths)
        if depths[parts[:depth]]:
            level, first = spellings.setdefault(name_key(parts[depth]), (parts[:depth], parts[depth]))
            labels[place] = parts[depth] if level == parts[:depth] else first
    items = [Item(path, labels.get(os.path.dirname(path))) for path in paths]
    return items, ["/".join(parts) for parts in sorted(depths) if parts]


def _find(
    root: Path, at: tuple[str, ...], tree: Tree, keys: set[str], wrapped: bool, depths: dict[tuple[str, ...], bool]
) -> None:
    children = {name: child for name, child in tree.items() if child is not None}
    if children and "" in tree:
        raise PdaError(
            f"{root.joinpath(*at)} holds both class folders, such as {min(children)}, and images outside them. "
            "Move those into a class folder or, for a target with no labels, add --unlabelled."
        )
    if children and _are_levels(root.joinpath(*at), children, keys, wrapped and not at):
        for name, child in children.items():
            _find(root, (*at, name), child, keys, wrapped, depths)
    else:
        depths[at] = bool(children)


def _split_kind(name: str) -> str | None:
    return match[1] if (match := _SPLIT.search(name.lower())) else None


def _are_levels(folder: Path, children: dict[str, Tree], keys: set[str], wrapped: bool) -> bool:
    """Whether these subfolders only hold the classes: a wrapper, or splits. Where that is in doubt, it is asked."""
    own = {name_key(name) for name in children}
    below = Counter(key for child in children.values() for key in map(name_key, filter(None, child)))
    if own <= keys:
        return False
    if len(children) == 1:
        ((name, child),) = children.items()
        return wrapped or "" not in child or name_key(name) in _HOLDERS or bool(_SPLIT.fullmatch(name.lower()))
    splits = sorted(filter(_split_kind, children))
    deep = [name for name, child in children.items() if "" not in child]
    if len({_split_kind(name) for name in splits}) > 1 and (
        all(_SPLIT.fullmatch(name.lower()) for name in children) or set(splits) & set(deep)
    ):
        if len(splits) == len(children):
            return True
        if len(set(splits) & set(deep)) > 1:
            other = min(children.keys() - set(splits))
            raise PdaError(
                f"{folder} holds the splits {', '.join(splits)}, and also {other}. Give the one that you mean."
            )
    if keys and (own & keys or below.keys() & keys):
        return not own & keys
    # Classes seldom repeat each other's subfolders, as domains, cameras and years do.
    repeated = [key for key, count in below.items() if count > 1 and key not in _HOLDERS and not _split_kind(key)]
    if len(deep) == len(children) and len(repeated) > 1 and 2 * len(repeated) >= len(below):
        inner = {name_key(name): name for child in children.values() for name in child}
        raise PdaError(
            f"{folder} has two levels that could be the classes: {', '.join(sorted(children)[:4])}; and in those, "
            f"{', '.join(inner[key] for key in sorted(repeated)[:4])}. Give one subfolder, or name the classes, "
            f"one a line, in {CLASSES_FILE} there."
        )
    return False
