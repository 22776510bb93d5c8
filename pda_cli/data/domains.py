"""Turning what a user typed for a domain, a name or a path, into images."""

import os
from dataclasses import dataclass
from pathlib import Path

from pda_cli.data import imagenet
from pda_cli.data.catalogue import DATASETS, DOMAINS, Dataset, class_map
from pda_cli.data.folders import Item, is_image, read_folder
from pda_cli.data.lists import read_list
from pda_cli.data.names import in_order, match_names, name_key
from pda_cli.errors import PdaError, UsageError, bullets, nearest


@dataclass(frozen=True)
class Domain:
    name: str
    items: list[Item]
    dataset: Dataset | None = None  # for a named domain
    path: Path | None = None  # for any other

    @property
    def labelled(self) -> bool:
        return self.items[0].label is not None

    @property
    def classes(self) -> list[str]:
        return in_order(item.label for item in self.items if item.label is not None)


def domain_name(text: str) -> str | None:
    """The catalogue's name for `text`, or None if it is a path."""
    name = match_names([text], DOMAINS).get(text)
    if name and os.path.isdir(text):
        raise UsageError(
            f"{text!r} is both a domain's name and a folder here. Write ./{text} for the folder, "
            "or run from another folder for the domain."
        )
    if not name and not os.path.exists(os.path.expanduser(text)):
        raise UsageError(
            f"{text!r} is neither a path that exists nor a domain; the nearest domain is {nearest(text, DOMAINS)!r}. "
            "`pda list` shows them all."
        )
    return name


def read_domain(text: str, *, as_source: bool = False, labelled: bool = True, root: Path | None = None) -> Domain:
    if name := domain_name(text):
        dataset = DOMAINS[name]
        if not dataset.folder.is_dir():
            origin = "" if dataset.mirrors else " --from FOLDER"
            raise PdaError(f"{dataset.title} is not on disk. Run `pda download {dataset.name}{origin}`.")
        if dataset is imagenet.DATASET:
            items = imagenet.training_images() if as_source else imagenet.validation_images()
        else:
            items = read_folder(dataset.folder / name)
            _check_count(dataset, name, items)
        return Domain(name, items, dataset=dataset)

    path = Path(os.path.abspath(os.path.expanduser(text)))
    if path.is_dir():
        items = read_folder(path, labelled)
    else:
        items = [Item(str(path), None)] if is_image(path.name) else read_list(path, root, labelled)
    if not items:
        raise PdaError(f"{path} holds no images. Give a folder of images, or a list with `path label` on each line.")
    return Domain(path.name if path.is_dir() else path.stem, items, path=path)


def _check_count(dataset: Dataset, domain: str, items: list[Item]) -> None:
    expected = sum(int(row.get(domain, 0)) for row in dataset.table.values())
    if {item.label for item in items} != set(dataset.table) or expected not in (0, len(items)):
        raise PdaError(
            f"{dataset.folder / domain} has gained or lost images since it was installed. "
            f"Run `pda download {dataset.name} --force`."
        )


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
        raise PdaError(
            f"{domain.name} has {len(names)} class(es) that the source lacks:{bullets(lines)}\n"
            "Rename them, leave them out with --target-classes, or score them as unknown with --open-set. "
            "If they are not classes, add --unlabelled."
        )
