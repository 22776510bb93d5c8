"""A user's own benchmark: a folder of domains, or a TOML file that names them."""

import os
import tomllib
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

from pda_cli.data.archives import ARCHIVE_SUFFIXES
from pda_cli.data.catalogue import BENCHMARKS, CUSTOM, DOMAINS
from pda_cli.data.folders import is_clutter, walk_images
from pda_cli.data.matrices import MATRIX_SUFFIXES
from pda_cli.data.names import match_names, setting_key, task_pair
from pda_cli.errors import UsageError, unknown

FILE = "benchmark.toml"
KEYS = ("name", "domains", "tasks", "target_classes")
SPELLINGS = {"title": "name", "standard": "target_classes", "standard_classes": "target_classes", "task": "tasks"}
MAX_DOMAINS = 100
MAX_BYTES = 2**20


@dataclass(frozen=True)
class OwnBenchmark:
    name: str
    path: Path
    domains: tuple[tuple[str, str], ...]  # each one's name, and its path or its name in the catalogue
    tasks: tuple[str, ...]  # "source:target", in the order of a table's columns
    standard: int | tuple[str, ...] | None = None  # the target's classes: so many of the first, these, or all

    def domain(self, text: str) -> tuple[str, str]:
        places = dict(self.domains)
        if not (name := match_names([text], places).get(text)):
            raise unknown(f"domain of {self.name}", text, places)
        return name, places[name]


def read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the {MAX_BYTES >> 20} MiB limit for a TOML file.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from error


def find_benchmark(text: str) -> str | OwnBenchmark:
    """A built-in benchmark's name, or the user's own."""
    name, path = match_names([text], BENCHMARKS).get(text), Path(os.path.abspath(os.path.expanduser(text)))
    if name and path.is_dir():
        raise UsageError(f"{text!r} is both a benchmark's name and a folder here. Write ./{text} for the folder.")
    if not name and not path.exists():
        raise unknown("benchmark", text, BENCHMARKS)
    return name or _read(path)


def own_benchmark(text: str | None, source: object, target: object) -> OwnBenchmark | None:
    """For one task. A built-in benchmark follows from the domains, so its name is only checked."""
    found = find_benchmark(text) if text else None
    if isinstance(found, str):
        pair = [match_names([str(side)], DOMAINS).get(str(side)) for side in (source, target)]
        if f"{pair[0]}:{pair[1]}" not in BENCHMARKS[found].tasks + BENCHMARKS[found].other_tasks:
            raise UsageError(f"{source}:{target} is not a task of {found}.")
        return None
    return found


def _read(path: Path) -> OwnBenchmark:
    file = path / FILE if path.is_dir() else path
    values: dict[str, Any] = {}
    for spelled, value in (read_toml(file) if file.is_file() else {}).items():
        if (key := SPELLINGS.get(setting_key(spelled), setting_key(spelled))) not in KEYS:
            raise unknown(f"key in {file}", spelled, KEYS)
        if values.setdefault(key, value) is not value:
            raise UsageError(f"{file} gives {key} twice.")
    domains = _domains(file, values.get("domains"))
    name = str(values.get("name") or (file.parent.name if file.name == FILE else file.stem))
    own = OwnBenchmark(f"{name} (own)" if name in (CUSTOM, *BENCHMARKS) else name, path, tuple(domains.items()), ())
    asked = _names(file, "tasks", values["tasks"]) if "tasks" in values else None
    pairs = [[own.domain(side)[0] for side in task_pair(task)] for task in asked] if asked else permutations(domains, 2)
    tasks = tuple(dict.fromkeys(map(":".join, pairs)))
    standard = values.get("target_classes")
    if isinstance(standard, str) and standard.strip().isdecimal():
        standard = int(standard)
    if standard is not None and (type(standard) is not int or standard < 1):
        standard = _names(file, "target_classes", standard)
    return OwnBenchmark(own.name, path, own.domains, tasks, standard)


def _names(file: Path, key: str, value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list) or not items or any(type(item) not in (str, int) for item in items):
        raise UsageError(f"{file}: {key} must be a list of one or more names, not {value!r}.")
    return tuple(filter(None, (str(item).strip() for item in items)))


def _domains(file: Path, given: object) -> dict[str, str]:
    folder = file.parent
    if isinstance(given, dict):
        if odd := [name for name, place in given.items() if not isinstance(place, str) or not place.strip()]:
            raise UsageError(f"{file}: domains.{odd[0]} must be a path. Other keys go above [domains].")
        pairs = list(given.items())
    else:
        places = _names(file, "domains", given) if given is not None else _domains_in(folder)
        pairs = [(_stem(folder / place), place) for place in places]
    if len(dict(pairs)) < len(pairs) or any(":" in name for name, _ in pairs):
        raise UsageError(
            f"The domains of {folder} need different names with no colon. Name them under [domains] in {file}."
        )
    if not 2 <= len(pairs) <= MAX_DOMAINS:
        raise UsageError(
            f"A benchmark has 2 to {MAX_DOMAINS} domains, and {folder} has {len(pairs)}. "
            "Each is a folder of class folders, an archive or a feature file."
        )
    beside = {place: folder / os.path.expanduser(place) for _, place in pairs}
    return {
        name: place if place in DOMAINS and not beside[place].exists() else str(beside[place]) for name, place in pairs
    }


def _domains_in(folder: Path) -> list[str]:
    def is_domain(path: Path) -> bool:
        return (
            any(walk_images(path, by_content=True))
            if path.is_dir()
            else path.name.lower().endswith(MATRIX_SUFFIXES + ARCHIVE_SUFFIXES)
        )

    return [
        name
        for name in sorted(os.listdir(folder), key=str.casefold)
        if not is_clutter(name) and is_domain(folder / name)
    ]


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else path.stem.removesuffix(".tar")
