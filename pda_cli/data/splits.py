"""A task's images: the whole source, and the chosen classes of the target."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM, benchmark_of
from pda_cli.data.domains import Domain, domain_name, join_classes, read_domain, refuse_strangers
from pda_cli.data.folders import Item
from pda_cli.data.lists import MANIFEST, read_manifest
from pda_cli.data.names import in_order, match_names
from pda_cli.errors import PdaError, UsageError, unknown
from pda_cli.files import fingerprint, read_json, write_json, write_text

STANDARD, EVERY = "standard", "all"


@dataclass(frozen=True)
class Task:
    """What the user asked for."""

    source: str  # empty for that of an earlier run
    target: str
    target_classes: str | tuple[str, ...] | None = None  # a count, names between commas, or the names themselves
    split_seed: int | None = None
    unlabelled: bool = False
    root: Path | None = None
    open_set: bool = False  # the target may hold classes that the source lacks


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
    source: list[Item]
    target: list[Item]

    def summary(self) -> dict[str, Any]:
        return {
            "benchmark": self.benchmark,
            "source": self.source_name,
            "target": self.target_name,
            "subset": self.subset,
            "split_seed": self.split_seed,
            "n_source": len(self.source),
            "n_target": len(self.target),
            "source_classes": self.classes,
            "target_classes": self.target_classes,
            "stranger_classes": self.stranger_classes,
        }


def make_split(task: Task, read: Callable[..., Domain] = read_domain, source: Domain | None = None) -> Split:
    """A `source` that is given takes the place of the task's."""
    names = (source.dataset and source.name) if source else domain_name(task.source), domain_name(task.target)
    benchmark = benchmark_of(names[0], names[1]) if names[0] and names[1] else None
    source = source or read(task.source, as_source=True, root=task.root)
    target = read(task.target, labelled=not task.unlabelled, root=task.root)
    classes = source.classes
    if len(classes) < 2:
        raise PdaError(
            f"The source {task.source} has {len(classes)} class(es) and needs at least two: "
            "a folder for each class, or a list file with labels."
        )
    if task.root and {item.path for item in source.items} & {item.path for item in target.items}:
        raise PdaError(f"Under {task.root} both lists lead to the same files. Give the folder that holds both domains.")

    joined = join_classes(target, classes)
    available = list(joined) if benchmark and not task.open_set else target.classes
    standard = benchmark.standard_classes(list(joined)) if benchmark else available
    chosen, subset = choose_classes(task, available, standard, joined)
    strangers = [name for name in chosen if name not in joined]
    if not task.open_set:
        refuse_strangers(target, strangers, classes)
    kept = {name: joined.get(name, name) for name in chosen}
    hidden = task.unlabelled or not target.labelled
    if not benchmark and subset == STANDARD:
        subset = EVERY
    elif task.unlabelled:
        subset += " unlabelled"  # it has no accuracy, so it stays out of the benchmark's columns and average
    items = [item for item in target.items if item.label is None or item.label in kept]
    split = Split(
        benchmark=benchmark.name if benchmark else CUSTOM,
        source_name=source.name,
        target_name=target.name,
        classes=classes,
        target_classes=[] if hidden else in_order(joined[name] for name in chosen if name in joined),
        stranger_classes=[] if hidden else in_order(strangers),
        subset=subset,
        split_seed=task.split_seed,
        source=source.items,
        target=[Item(item.path, None if hidden else kept[item.label or ""]) for item in items],
    )
    return _as_written(split, source)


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


def _contents(source: Sequence[Item], target: Sequence[Item]) -> str:
    """Survives moving the images or reformatting the lists, but not adding, dropping or relabelling an image."""
    return fingerprint(
        [sorted((os.path.basename(path), label or "") for path, label in side) for side in (source, target)]
    )


def _as_written(split: Split, source: Domain) -> Split:
    """Lists that `write_split` wrote are the task that they came from, unless they have been edited."""
    manifest = read_manifest(source.path) if source.path and source.path.is_file() else {}
    if manifest.get("benchmark") not in [*BENCHMARKS, CUSTOM] or split.subset != EVERY:
        return split
    if manifest.get("contents") != _contents(split.source, split.target):
        return split
    return replace(
        split,
        benchmark=manifest["benchmark"],
        source_name=manifest["source"],
        target_name=manifest["target"],
        subset=manifest["subset"],
        split_seed=manifest["split_seed"],
    )


def write_split(split: Split, folder: Path) -> list[Path]:
    """Write source.txt and target.txt (`path label`) and the manifest that names the labels."""
    names = split.classes + split.stranger_classes
    number = {name: index for index, name in enumerate(names)}
    if broken := [item.path for item in split.source + split.target if "\n" in item.path or "\r" in item.path]:
        raise PdaError(f"A list file cannot hold a path with a line break: {broken[0]!r}. Rename it.")
    texts = {
        folder / f"{role}.txt": "".join(
            f"{path}\n" if label is None else f"{path} {number[label]}\n" for path, label in items
        )
        for role, items in (("source", split.source), ("target", split.target))
    }
    manifest = folder / MANIFEST
    ours = read_json(manifest).get("files", {}) if read_manifest(manifest) else {}
    for path in [*texts, manifest]:
        replaceable = bool(ours) if path == manifest else ours.get(path.name) == _file_mark(path)
        if path.exists() and not replaceable and _file_mark(path) != fingerprint(texts.get(path)):
            raise PdaError(f"{path} exists and is not as `pda split` wrote it. Move it, or choose another --out.")
    for path, text in texts.items():
        write_text(path, text)
    facts = {key: value for key, value in split.summary().items() if key != "source_classes"} | {"classes": names}
    files = {path.name: fingerprint(text) for path, text in texts.items()}
    write_json(manifest, {"format": 1, **facts, "contents": _contents(split.source, split.target), "files": files})
    return [*texts, manifest]


def _file_mark(path: Path) -> str | None:
    return fingerprint(path.read_bytes().decode(errors="surrogateescape")) if path.is_file() else None
