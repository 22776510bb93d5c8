"""Recognising a data set in any usual layout, and checking it by its contents."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from pda_cli.console import say
from pda_cli.data.archives import IMAGE_LIST
from pda_cli.data.catalogue import Dataset
from pda_cli.data.folders import contents
from pda_cli.data.names import match_names, name_key
from pda_cli.data.pixels import decode_all
from pda_cli.errors import PdaError, bullets
from pda_cli.files import file_digest

MAX_DEPTH = 6
GROUP_DEPTH = 3
Images = dict[tuple[str, str], list[str]]  # (domain, class) -> files


def find_domains(dataset: Dataset, roots: list[Path]) -> dict[str, Path]:
    """For each domain that is there, the folder that holds its class folders."""
    aliases = {name_key(name): domain for domain, others in dataset.domains.items() for name in [domain, *others]}
    only = next(iter(dataset.domains)) if len(dataset.domains) == 1 else None
    found: dict[str, Path] = {}
    for root in roots:
        for folder in _class_holders(dataset, root, MAX_DEPTH):
            named = (aliases.get(name_key(part)) for part in reversed(folder.parts[-2:]))
            if domain := only or next(filter(None, named), None):
                found.setdefault(domain, folder)
    return found


def _class_folders(dataset: Dataset, folder: Path) -> dict[str, str]:
    """The path of each folder in `folder` that may be a class, by its name."""
    paths = _innermost(str(folder), GROUP_DEPTH) if dataset.grouped else contents(folder)[1]
    return {os.path.basename(path): path for path in paths}


def _innermost(folder: str, depth: int) -> list[str]:
    children = contents(folder)[1] if depth else []
    return [path for child in children for path in _innermost(child, depth - 1) or [child]]


def _class_holders(dataset: Dataset, folder: Path, depth: int) -> Iterator[Path]:
    holds = 2 * len(match_names(_class_folders(dataset, folder), dataset.table)) > len(dataset.table)
    if holds:
        yield folder
    if depth and (dataset.grouped or not holds):  # grouped classes are also in sight from above their domain
        for child in contents(folder)[1]:
            yield from _class_holders(dataset, Path(child), depth - 1)


def checked_images(dataset: Dataset, roots: list[Path]) -> Images:
    """The data set's images under `roots`, if all of them are there and sound."""
    folders = find_domains(dataset, roots)
    if missing := [domain for domain in dataset.domains if domain not in folders]:
        raise PdaError(
            f"Found no folder of {dataset.title}'s classes for {', '.join(missing)}. "
            "Expected <domain>/<class>/<image>; repeat --from if the domains are in separate archives."
        )
    images: Images = {}
    faults = []
    for domain, folder in folders.items():
        children = _class_folders(dataset, folder)
        matched = match_names(dataset.table, children)
        for name, row in dataset.table.items():
            files = images[domain, name] = contents(children[matched[name]])[0] if name in matched else []
            if not files or len(files) != int(row.get(domain, len(files))):
                faults.append(f"{domain}/{name} has {len(files)} images, expected {row.get(domain, 'some')}")
        if (listing := folder / IMAGE_LIST).is_file():
            listed = sum(bool(line.strip()) for line in listing.read_bytes().splitlines())
            if (count := sum(len(images[domain, name]) for name in dataset.table)) < listed:
                faults.append(f"{domain} has {count} images, but its {IMAGE_LIST} names {listed}")
    faults = faults or _content_faults(dataset, images)
    if faults:
        raise PdaError(f"This is not a whole copy of {dataset.title} ({len(faults)} faults):{bullets(faults[:10])}")
    return images


def _content_faults(dataset: Dataset, images: Images) -> list[str]:
    expected = {key: digest for key in images if (digest := dataset.table[key[1]].get(f"{key[0]}_digest"))}
    differing = [key for key, digest in expected.items() if class_digest(images[key]) != digest]
    if len(differing) < len(expected):
        return [f"{domain}/{name} has images that differ from the reference copy's" for domain, name in differing]
    # No digest is known, or none matches because every image was saved again: the images must at least decode.
    deque(decode_all([path for files in images.values() for path in files], 32, title="Checking images"), maxlen=0)
    if expected:
        say(f"This copy has {dataset.title}'s classes and counts but other bytes, so its figures may differ from ours.")
    return []


def class_digest(files: list[str]) -> str:
    return hashlib.sha256("".join(sorted(map(file_digest, files))).encode()).hexdigest()[:16]
