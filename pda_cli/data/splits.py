"""A task's images: the whole source, and the chosen classes of the target."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pda_cli.data import pixels
from pda_cli.data.benchmarks import OwnBenchmark
from pda_cli.data.catalogue import CUSTOM, benchmark_of
from pda_cli.data.description import Facts, describe
from pda_cli.data.domains import Domain, Given, domain_name, join_classes, read_domain, refuse_strangers
from pda_cli.data.folders import Item
from pda_cli.data.images import Images
from pda_cli.data.names import in_order, match_names
from pda_cli.data.reading import Read, Reader
from pda_cli.data.written import as_written
from pda_cli.errors import PdaError, UsageError, unknown
from pda_cli.files import fingerprint

STANDARD, EVERY = "standard", "all"


@dataclass(frozen=True)
class Task:
    """What the user asked for."""

    source: Given  # empty for that of an earlier run
    target: Given
    target_classes: str | tuple[str, ...] | None = None  # a count, names between commas, or the names themselves
    split_seed: int | None = None
    unlabelled: bool = False
    root: Path | None = None
    open_set: bool = False  # the target may hold classes that the source lacks
    benchmark: OwnBenchmark | None = None  # the user's, whose domains the source and the target then name


@dataclass(frozen=True)
class Split:
    benchmark: str
    source_name: str
    target_name: str
    classes: list[str]
    target_classes: list[str]  # in the source's spelling; empty with no labels
    stranger_classes: list[str]  # the target's that the source lacks
    subset: str  # "standard", "all", "20", "5 random" or "3 named 1a2b": runs pool only within one
    split_seed: int | None
    source: Images
    target: Images
    read: Facts  # the description of what was read

    def summary(self) -> dict[str, Any]:
        return {
            "benchmark": self.benchmark,
            "source": self.source_name,
            "target": self.target_name,
            "subset": self.subset,
            "split_seed": self.split_seed,
            "n_source": len(self.source.paths),
            "n_target": len(self.target.paths),
            "source_classes": self.classes,
            "target_classes": self.target_classes,
            "stranger_classes": self.stranger_classes,
        }


def make_split(task: Task, reader: Reader | None = None, recorded: tuple[Domain, Read] | None = None) -> Split:
    """A `recorded` source, that of an earlier run, takes the place of the task's."""
    reader, own = reader or Reader(), task.benchmark
    (source_name, given), (target_name, aimed) = (
        own.domain(str(side)) if own and side else (None, side) for side in (task.source, task.target)
    )
    names = (recorded[0].dataset and recorded[0].name) if recorded else domain_name(given), domain_name(aimed)
    benchmark = benchmark_of(names[0], names[1]) if names[0] and names[1] and not own else None
    source = recorded[0] if recorded else read_domain(given, root=task.root, other=aimed)
    labelled = not task.unlabelled
    target = read_domain(
        aimed, labelled=labelled, root=task.root, known=source.classes, numbers=source.numbers, other=given
    )
    if task.root and {item.path for item in source.items} & {item.path for item in target.items}:
        raise PdaError(f"Under {task.root} both lists lead to the same files. Give the folder that holds both domains.")
    _check_numbering(source, target)
    if not recorded:
        source = _without_target(source, target)
    _check_classes(source, source.classes)
    from_source = recorded[1] if recorded else reader.read(source, source.items)
    classes = _check_classes(source, in_order(map(str, from_source.images.labels)))

    joined = join_classes(target, classes)
    available = list(joined) if benchmark and not task.open_set else target.classes
    standard = benchmark.standard_classes(list(joined)) if benchmark else _own_standard(own, available, joined)
    chosen, subset = choose_classes(task, available, standard, joined)
    strangers = [name for name in chosen if name not in joined]
    if not task.open_set:
        refuse_strangers(target, strangers, classes)
    kept = {name: joined.get(name, name) for name in chosen}
    hidden = task.unlabelled or not target.labelled
    if not benchmark and not own and subset == STANDARD:
        subset = EVERY
    elif task.unlabelled:
        subset += " unlabelled"  # it has no accuracy, so it stays out of the benchmark's columns and average
    items = [item for item in target.items if item.label is None or item.label in kept]
    from_target = reader.read(target, [Item(path, None if hidden else kept[label or ""]) for path, label in items])
    source, target = replace(source, name=source_name or source.name), replace(target, name=target_name or target.name)
    present = set(from_target.images.labels)
    split = Split(
        benchmark=own.name if own else benchmark.name if benchmark else CUSTOM,
        source_name=source.name,
        target_name=target.name,
        classes=classes,
        target_classes=in_order(name for name in classes if name in present),
        stranger_classes=in_order(name for name in strangers if name in present),
        subset=subset,
        split_seed=task.split_seed,
        source=from_source.images,
        target=from_target.images,
        read=describe({"source": (source, from_source), "target": (target, from_target)}),
    )
    if (split := as_written(split, source)).benchmark != CUSTOM and not own:
        pixels.refuse([f"{bad.path}: {bad.cause}" for side in (split.source, split.target) for bad in side.unreadable])
    return split


def _without_target(source: Domain, target: Domain) -> Domain:
    """A class folder that holds nothing but an unlabelled target's files is where the target is kept."""
    if target.labelled or source.dataset or not source.labelled:
        return source
    theirs, members = {item.path for item in target.items}, defaultdict(set)
    for path, label in source.items:
        members[label].add(path)
    if len(taken := [name for name, paths in members.items() if paths <= theirs]) != 1 or members[taken[0]] != theirs:
        return source
    passed = source.passed | {"the target's own": sorted(theirs)}
    return replace(source, items=[item for item in source.items if item.label != taken[0]], passed=passed)


def _check_numbering(source: Domain, target: Domain) -> None:
    hot = [bool(side.matrix and side.matrix.one_hot) for side in (source, target)]
    plain = (source, target)[hot[0]]
    if sum(hot) == 1 and target.labelled and "0" not in plain.classes:
        raise PdaError(
            f"One domain's labels are one-hot, and those of {plain.name} could count from 0 or from 1. "
            "Give both domains their labels in the same form."
        )


def _check_classes(source: Domain, classes: list[str]) -> list[str]:
    if len(classes) < 2:
        inside = f" inside {', '.join(source.levels)}" if source.levels else ""
        lists = [path for path in source.passed.get("not an image", []) if path.lower().endswith((".csv", ".tsv"))]
        raise PdaError(
            f"The source {source.name} has {len(classes)} class(es){inside} and needs at least two: a folder for each "
            "class, or a list or feature file with labels."
            + (f" If {lists[0]} holds them, give that." if lists else "")
        )
    return classes


def _own_standard(own: OwnBenchmark | None, available: list[str], joined: dict[str, str]) -> list[str]:
    if not own or not own.standard or not available:
        return available
    if isinstance(own.standard, tuple):
        return _named_classes(list(own.standard), available, joined)
    if own.standard > len(joined):
        raise UsageError(f"{own.name} asks for {own.standard} target classes, but this task shares {len(joined)}.")
    return list(joined)[: own.standard]


def choose_classes(
    task: Task, available: list[str], standard: list[str], joined: dict[str, str]
) -> tuple[list[str], str]:
    """The target's classes, in its own spelling, and the name of that choice."""
    asked = task.target_classes
    names = None if asked is None or isinstance(asked, str) else list(asked)
    text = asked.strip() if isinstance(asked, str) else ""
    if not text and not names and asked is not None:
        raise UsageError("--target-classes is empty. Give a count, or class names between commas.")
    if not available and (asked is not None or task.split_seed is not None):
        raise UsageError("The target has no labels to choose classes by. Drop --target-classes and --split-seed.")
    if text and not text.removeprefix("-").isdecimal():
        whole = "," in text and text in available  # one class, with a comma in its name
        names = [text] if whole else [name.strip() for name in text.split(",") if name.strip()]
    if names is not None:
        if task.split_seed is not None:
            raise UsageError("--split-seed draws classes at random, so --target-classes must be a count, not names.")
        chosen = _named_classes(names, available, joined)
        return chosen, STANDARD if set(chosen) == set(standard) else f"{len(chosen)} named {fingerprint(chosen)[:4]}"

    count = int(text) if text else len(standard)
    if text and not 1 <= count <= len(available):
        raise UsageError(f"--target-classes must be from 1 to {len(available)} for this task, not {count}.")
    if task.split_seed is not None:
        # Ordering by hash gives the same draw on every platform and library version.
        drawn = sorted(range(len(available)), key=lambda index: fingerprint([task.split_seed, index]))
        return [available[index] for index in drawn[:count]], f"{count} random"
    order = standard + [name for name in available if name not in set(standard)]
    return order[:count], STANDARD if count == len(standard) else str(count)


def _named_classes(names: list[str], available: list[str], joined: dict[str, str]) -> list[str]:
    if not names:
        raise UsageError("--target-classes names no class. Give a count, or class names between commas.")
    spellings = {theirs: own for own, theirs in joined.items()} | {own: own for own in available}
    matched = match_names(names, spellings)
    for name in names:
        if name not in matched:
            raise unknown("target class", name, available)
    return in_order(spellings[match] for match in matched.values())
