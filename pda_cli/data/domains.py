"""Turning what a user gave for a domain, a name, a path or arrays, into items."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pda_cli.console import track
from pda_cli.data import imagenet
from pda_cli.data.archives import archive_in, unpacked
from pda_cli.data.catalogue import DATASETS, DOMAINS, Dataset, class_map
from pda_cli.data.folders import Item, Passed, is_image, walk_images
from pda_cli.data.levels import label_by_folders
from pda_cli.data.lists import read_list
from pda_cli.data.matrices import MATRIX_SUFFIXES, Matrix, read_matrix
from pda_cli.data.names import in_order, match_names, name_key
from pda_cli.errors import PdaError, UsageError, bullets, nearest

Given = str | Matrix


@dataclass(frozen=True)
class Domain:
    name: str
    items: list[Item]
    dataset: Dataset | None = None  # for a named domain
    path: Path | None = None  # for a folder or a file
    matrix: Matrix | None = None  # then the items are its rows
    passed: Passed = field(default_factory=dict)
    levels: list[str] = field(default_factory=list)  # the wrappers and splits that hold its classes
    numbers: dict[int, str] = field(default_factory=dict)  # what a list's integer labels stand for

    @property
    def labelled(self) -> bool:
        return self.items[0].label is not None

    @property
    def classes(self) -> list[str]:
        return in_order(item.label for item in self.items if item.label is not None)


def domain_name(given: Given) -> str | None:
    """The catalogue's name for it, or None if it is the user's own."""
    if isinstance(given, Matrix):
        return None
    name = match_names([given], DOMAINS).get(given)
    if name and os.path.isdir(given):
        raise UsageError(
            f"{given!r} is both a domain's name and a folder here. Write ./{given} for the folder, "
            "or run from another folder for the domain."
        )
    if not name and not os.path.exists(os.path.expanduser(given)) and not archive_in(_absolute(given)):
        raise UsageError(
            f"{given!r} is neither a path that exists nor a domain; the nearest domain is {nearest(given, DOMAINS)!r}. "
            "`pda list` shows them all."
        )
    return name


def _absolute(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def own_place(given: Given) -> Path | None:
    """Where the user's own domain is. A path into an archive leads to its unpacked copy."""
    if isinstance(given, Matrix) or domain_name(given):
        return None
    path = _absolute(given)
    return unpacked(archive, path.relative_to(archive)) if (archive := archive_in(path)) else path


def read_domain(
    given: Given,
    *,
    labelled: bool = True,
    root: Path | None = None,
    known: Collection[str] | None = None,
    numbers: Mapping[int, str] | None = None,
    other: Given | None = None,
) -> Domain:
    """A target comes with the source's classes, `known`, and its `numbers`. The `other` domain's folder is left out."""
    if isinstance(given, Matrix):
        return _from_matrix(given, labelled)
    if name := domain_name(given):
        return _named(name, as_source=known is None)
    path = own_place(given)
    assert path
    if path.is_dir():
        skip = own_place(other) if other else None
        domain = _from_folder(path, labelled, known, skip, wrapped=_absolute(given).is_file())
    elif path.suffix.lower() in MATRIX_SUFFIXES:
        domain = _from_matrix(read_matrix(path, labelled), labelled)
    elif is_image(str(path)):
        domain = Domain(path.stem, [Item(str(path), None)])
    else:
        items, named, doubtful = read_list(path, root, labelled, known or (), numbers)
        domain = Domain(path.stem, items, numbers=named, passed={"taken for a header": doubtful})
    for name in domain.classes:
        if name != _printable(name):
            raise PdaError(
                f"The class {_printable(name)!r} in {_printable(str(path))} has a name that is not UTF-8. Rename it."
            )
    return replace(domain, name=_printable(domain.name), path=path)


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _from_matrix(matrix: Matrix, labelled: bool) -> Domain:
    labels = matrix.labels if labelled and matrix.labels else [None] * len(matrix.ids)
    return Domain(matrix.name, [Item(*pair) for pair in zip(matrix.ids, labels, strict=True)], matrix=matrix)


def _from_folder(
    folder: Path, labelled: bool, known: Collection[str] | None, skip: Path | None, wrapped: bool
) -> Domain:
    passed: Passed = defaultdict(list)
    paths = list(track(walk_images(folder, True, passed, os.path.realpath(skip) if skip else None), "Finding images"))
    if not paths:
        others = f" It has {len(rest):,} other file(s), such as {rest[0]}." if (rest := passed["not an image"]) else ""
        raise PdaError(f"{folder} holds no images.{others} Give a folder of images, a list file or a feature file.")
    if not labelled:
        return Domain(folder.name, [Item(path, None) for path in paths], passed=dict(passed))
    items, levels = label_by_folders(folder, paths, known, wrapped)
    return Domain(folder.name, items, passed=dict(passed), levels=levels)


def _named(name: str, as_source: bool) -> Domain:
    dataset = DOMAINS[name]
    if not dataset.folder.is_dir():
        origin = "" if dataset.mirrors else " --from FOLDER"
        raise PdaError(f"{dataset.title} is not on disk. Run `pda download {dataset.name}{origin}`.")
    if dataset is imagenet.DATASET:
        return Domain(name, imagenet.training_images() if as_source else imagenet.validation_images(), dataset)
    folder = dataset.folder / name
    paths = track(walk_images(folder), "Finding images")
    items = [Item(path, path[len(str(folder)) + 1 :].partition(os.sep)[0]) for path in paths]
    expected = sum(int(row.get(name, 0)) for row in dataset.table.values())
    if {item.label for item in items} != set(dataset.table) or expected not in (0, len(items)):
        raise PdaError(
            f"{folder} has gained or lost images since it was installed. Run `pda download {dataset.name} --force`."
        )
    return Domain(name, items, dataset)


def join_classes(domain: Domain, classes: list[str]) -> dict[str, str]:
    """Each of the domain's classes that is among `classes`, with its name there."""
    own = domain.classes
    joined = match_names(own, classes)
    # Benchmarks name one class differently: Office's `mug` is Caltech's `041.coffee-mug`.
    known = set(classes)
    for old in [domain.dataset] if domain.dataset else DATASETS.values():
        for new in DATASETS.values():
            aliases = {name_key(a): b for a, b in class_map(old, new).items() if b in known} if new is not old else {}
            joined = {name: aliases[name_key(name)] for name in own if name_key(name) in aliases} | joined
    return {name: joined[name] for name in own if name in joined}


def refuse_strangers(domain: Domain, names: list[str], classes: list[str]) -> None:
    if names:
        lines = [f"{name!r} (the nearest is {nearest(name, classes)!r})" for name in names[:50]]
        numbered = bool(domain.numbers) and all(name.isdecimal() for name in names)
        raise PdaError(
            f"{domain.name} has {len(names)} class(es) that the source lacks:{bullets(lines)}\n"
            "Rename them, leave them out with --target-classes, or score them as unknown with --open-set. "
            "If they are not classes, add --unlabelled."
            + " To name numbers, list the classes in classes.txt beside the list, as in `0 mug`."
            * numbered
        )
