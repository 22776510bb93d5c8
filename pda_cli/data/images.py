"""A domain's images in the order that training sees them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pda_cli.data.digests import digest_files
from pda_cli.data.folders import Item
from pda_cli.data.matrices import Matrix
from pda_cli.errors import UsageError
from pda_cli.files import fingerprint


class Unreadable(NamedTuple):
    path: str
    label: str | None
    cause: str


class Images(NamedTuple):
    """In order of content, so that names and target labels cannot change what training sees."""

    paths: list[str]
    digests: list[str]
    labels: list[str | None]
    matrix: Matrix | None = None  # if they are its rows, and not files
    unreadable: Sequence[Unreadable] = ()  # the domain's others
    eighths: Mapping[str, np.ndarray] = {}  # by path: large photos that were decoded, at that scale, to check them

    @classmethod
    def of(cls, items: Sequence[Item], digests: Sequence[str] | None = None) -> "Images":
        digests = digest_files([item.path for item in items]) if digests is None else digests
        order = sorted(range(len(items)), key=lambda i: (digests[i], items[i].label or "", items[i].path))
        return cls([items[i].path for i in order], [digests[i] for i in order], [items[i].label for i in order])

    def take(self, index: Iterable[int]) -> "Images":
        rows = list(index)
        paths, digests = [self.paths[i] for i in rows], [self.digests[i] for i in rows]
        return Images(paths, digests, [self.labels[i] for i in rows], self.matrix, eighths=self.eighths)

    def stored(self) -> dict[str, Any]:
        """As a run's folder keeps them."""
        file = {"file": self.matrix.file and str(self.matrix.file)} if self.matrix else {}
        return {
            "paths": self.paths,
            "digests": self.digests,
            "labels": self.labels,
            "unreadable": self.unreadable,
        } | file

    def first_of_each_class(self, most: int) -> list[int]:
        """The positions of up to `most` images a class. The order of content makes them a fair sample."""
        members = defaultdict(list)
        for index, label in enumerate(self.labels):
            members[label].append(index)
        return sorted(index for rows in members.values() for index in rows[:most])


def hold_out(source: Images, share: float, seed: int) -> tuple[Images, Images]:
    """The images to train on, and a share of each class. Copies of an image stay on one side."""
    if not share:
        return source, source.take([])
    by_class = defaultdict(set)
    for digest, label in zip(source.digests, source.labels, strict=True):
        by_class[label].add(digest)
    held, kept = set(), set()
    for digests in by_class.values():
        order = sorted(digests, key=lambda digest: fingerprint([seed, digest]))
        held.update(order[: round(share * len(order))])
        kept.add(order[-1])  # every class keeps an image to train on
    held -= kept
    if not held:
        raise UsageError(f"holdout={share} holds out no image of this small source. Raise it, or leave it out.")
    rows = list(enumerate(source.digests))
    return source.take(i for i, d in rows if d not in held), source.take(i for i, d in rows if d in held)
