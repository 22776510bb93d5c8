"""The data sets and benchmarks that `pda` knows, read from the files beside this one."""

import csv
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pda_cli.data.names import match_names
from pda_cli.errors import UsageError, unknown
from pda_cli.files import data_home

HERE = Path(__file__).parent
CUSTOM = "custom"


@dataclass(frozen=True)
class Dataset:
    name: str
    title: str
    megabytes: int
    credit: str
    terms: str
    page: str
    domains: dict[str, list[str]]  # each domain's other folder names
    mirrors: list[list[dict[str, str]]]
    grouped: bool = False  # its class folders lie at several depths, inside folders that group them

    @cached_property
    def table(self) -> dict[str, dict[str, str]]:
        """Each class's row of image counts, digests and names in other data sets."""
        with (HERE / f"{self.name}.csv").open(encoding="utf-8") as file:
            return {row["class"]: row for row in csv.DictReader(file)}

    @property
    def folder(self) -> Path:
        """It appears by one rename, so if it exists it is whole."""
        return data_home() / self.name


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    tasks: list[str]
    letters: dict[str, str]
    other_tasks: list[str] = field(default_factory=list)  # allowed, but outside the average
    standard: list[str] | int | None = None
    class_mean: bool = False  # the field also reports the mean of the classes' accuracies
    development: list[str] = field(default_factory=list)  # the target classes of the search for `head` recipes

    def standard_classes(self, shared: list[str]) -> list[str]:
        return self.standard if isinstance(self.standard, list) else shared[: self.standard]


_entries = tomllib.loads((HERE / "catalogue.toml").read_text(encoding="utf-8"))
DATASETS = {name: Dataset(name, **entry) for name, entry in _entries["datasets"].items()}
BENCHMARKS = {name: Benchmark(name, **entry) for name, entry in _entries["benchmarks"].items()}
DOMAINS = {domain: dataset for dataset in DATASETS.values() for domain in dataset.domains}


def datasets_named(text: str) -> list[Dataset]:
    """A data set, or those that a benchmark needs."""
    if not (name := match_names([text], DATASETS | BENCHMARKS).get(text)):
        raise unknown("data set", text, DATASETS | BENCHMARKS)
    needed = {DOMAINS[domain].name for domain in BENCHMARKS[name].letters} if name in BENCHMARKS else {name}
    return [dataset for dataset in DATASETS.values() if dataset.name in needed]


def benchmark_of(source: str, target: str) -> Benchmark:
    tasks = {task: entry for entry in BENCHMARKS.values() for task in entry.tasks + entry.other_tasks}
    if found := tasks.get(f"{source}:{target}"):
        return found
    targets = [task.split(":")[1] for task in tasks if task.startswith(f"{source}:")]
    raise UsageError(f"No benchmark goes from {source} to {target}. From {source}, choose: {', '.join(targets)}.")


def class_map(old: Dataset, new: Dataset) -> dict[str, str]:
    """The classes that two data sets share, from the name in `old` to the name in `new`."""
    forward = {name: row[new.name] for name, row in old.table.items() if row.get(new.name)}
    backward = {row[old.name]: name for name, row in new.table.items() if row.get(old.name)}
    return forward or backward
