"""What tells tables, rows and columns apart. `labels.py` turns these into text, and nothing else is keyed by text."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, Self, TypeVar

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.data.names import name_key, task_pair

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
Settings = tuple[tuple[str, str], ...]  # sorted, with each value as --set takes it
STANDARD = "standard"


class Group(NamedTuple):
    """Runs that may stand in one table."""

    benchmark: str
    backbone: str
    weights: str  # a digest, if they came from a file
    tune: str

    @property
    def mode(self) -> tuple[str, str, str]:
        return self.backbone, self.weights, self.tune


class Build(NamedTuple):
    """What else decides a result, apart from the settings."""

    code: str
    age: int  # 0 for the version of the method that ran last
    device: str
    precision: str
    processes: int
    weights: str


class Variant(NamedTuple):
    """A row: one method, run one way."""

    method: str
    fixed: Settings  # the user's overrides
    build: Build
    trial: int = 0
    drawn: Settings = ()
    picked: bool = False  # the row of whichever candidate a rule chose

    @property
    def overrides(self) -> Settings:
        return tuple(sorted(self.fixed + self.drawn))


class Column(NamedTuple):
    benchmark: str
    source: str
    target: str
    source_classes: int
    target_classes: int
    subset: str
    version: int = 1  # one task's name can stand for different images, as when a user's folder has changed

    @property
    def pair(self) -> str:
        return f"{self.source}:{self.target}"


class Repeat(NamedTuple):
    """All that differs between the runs of a cell."""

    seed: int
    draw: int | None  # of the target's classes


class TaskName(NamedTuple):
    """A task as the user writes it: amazon:webcam, A:W, or amazon:webcam:10 for one count of target classes."""

    source: str
    target: str
    classes: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        text = re.sub("-?>|→", ":", text)
        counted = re.fullmatch(r"(.+:.+):\s*(\d{1,9})\s*", text)
        return cls(*task_pair(counted[1] if counted else text), int(counted[2]) if counted else None)

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part is not None)

    def names(self, column: Column) -> bool:
        letters = letters_of(column.benchmark)
        return self.classes in (None, column.target_classes) and all(
            {name_key(PurePath(given).name), name_key(PurePath(given).stem)}
            & {name_key(domain), name_key(letters.get(domain, domain))}
            for given, domain in ((self.source, column.source), (self.target, column.target))
        )


def letters_of(benchmark: str) -> dict[str, str]:
    return BENCHMARKS[benchmark].letters if benchmark in BENCHMARKS else {}


def value_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def settings_of(values: Mapping[str, Any]) -> Settings:
    return tuple((key, value_text(value)) for key, value in sorted(values.items()))


def value_order(text: str) -> tuple[float, str]:
    """Numbers by size, then words. Spellings of one value, such as 1e-2 and 0.01, come out equal."""
    if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text.strip()):
        return float(text), ""
    return float("inf"), re.sub(r"[\s\[\]]", "", text).casefold()


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
