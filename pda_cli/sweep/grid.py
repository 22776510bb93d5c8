"""What a sweep covers: a preset or a TOML file, with the command's options on top. No torch."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pda_cli.data.catalogue import BENCHMARKS, DOMAINS
from pda_cli.data.names import match_names, setting_key
from pda_cli.data.splits import Task
from pda_cli.errors import UsageError, unknown
from pda_cli.methods.lookup.registry import is_plugin, method_name

PRESETS = Path(__file__).with_name("presets")
PAPER_METHODS = ["source-only", "dan", "revgrad", "rtn", "adda", "san-selective", "san-entropy", "san"]
MAX_RUNS = 100_000


@dataclass(frozen=True)
class Grid:
    """Every list is an axis. The field names are the TOML file's keys."""

    summary: str = ""
    benchmarks: list[str] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)  # "source:target"; they take the place of the benchmarks' own
    methods: list[str] = field(default_factory=lambda: PAPER_METHODS)
    seeds: list[int] = field(default_factory=lambda: [0])
    split_seeds: list[int] = field(default_factory=list)
    target_classes: list[str] = field(default_factory=list)  # each a count, or names between commas
    set: dict[str, list[Any]] = field(default_factory=dict)
    backbone: str | None = None
    weights: str | None = None
    tune: str | None = None
    recipe: str | None = None
    root: str | None = None
    from_run: str | None = None
    unlabelled: bool = False
    open_set: bool = False

    def updated(self, values: dict[str, Any]) -> "Grid":
        """Values are as TOML or the command line gives them. None leaves a field as it is."""
        given = {key: _convert(key, value) for key, value in values.items() if value is not None}
        if "benchmarks" in given:
            given.setdefault("tasks", [])
        elif "tasks" in given:
            given["benchmarks"] = []
        return replace(self, **given | {"set": self.set | given.get("set", {})})

    def task_list(self) -> list[Task]:
        own = [task for name in self.benchmarks for task in BENCHMARKS[name].tasks + BENCHMARKS[name].other_tasks]
        tasks = self.tasks or [task for name in self.benchmarks for task in BENCHMARKS[name].tasks]
        pairs = [_pair(task, bool(self.from_run)) for task in tasks]
        if not pairs:
            raise UsageError(
                "Say what to run: a preset or TOML file, --benchmark or --tasks. `pda list` shows the presets."
            )
        for pair in pairs:
            names = match_names(pair, DOMAINS)
            if own and ":".join(names.get(side, side) for side in pair) not in own:
                raise UsageError(f"{':'.join(pair)} is not a task of {', '.join(self.benchmarks)}.")
        axes: list[list[Any]] = [pairs, self.target_classes or [None], self.split_seeds or [None]]
        if (size := prod(map(len, [*axes, self.methods, self.seeds, *self.set.values()]))) > MAX_RUNS:
            raise UsageError(f"That is {size:,} runs, over the limit of {MAX_RUNS:,} for one sweep. Split it up.")
        root = Path(self.root) if self.root else None
        return [
            Task(s, t, classes, seed, self.unlabelled, root, self.open_set) for (s, t), classes, seed in product(*axes)
        ]

    def settings_for(self, keys: list[str]) -> Iterator[dict[str, Any]]:
        """Each combination of the swept settings that are among a method's `keys`."""
        axes = {key: values for key, values in self.set.items() if key in keys}
        return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _pair(task: str, started: bool) -> tuple[str, str]:
    """After --from-run, `:TARGET` leaves the source to that run."""
    if started and task.strip().startswith(":"):
        return "", task.strip()[1:].strip()
    side = r"\s*((?:[A-Za-z]:[\\/])?[^:]*[^:\s])\s*"  # C:\ or C:/ may start a path
    if not (match := re.fullmatch(f"{side}:{side}", task.replace("->", ":").replace("→", ":"))):
        raise UsageError(f"A task is SOURCE:TARGET, as in amazon:webcam, not {task!r}.")
    return match[1], match[2]


def _items(key: str, value: object) -> list[str]:
    """A list, a single value, or values between commas."""
    values = value if isinstance(value, list) else str(value).split(",")
    items = list(dict.fromkeys(filter(None, (str(item).strip() for item in values))))
    if not items or any(isinstance(item, list | dict) for item in [value, *values] if item is not values):
        raise UsageError(f"{key} must be a list of one or more plain values, not {value!r}.")
    return items


def _convert(key: str, value: Any) -> Any:
    if key in ("seeds", "split_seeds"):
        if not all(item.isdecimal() for item in _items(key, value)):
            raise UsageError(f"{key} must be whole numbers, as in 0,1,2, not {value!r}.")
        return [int(item) for item in _items(key, value)]
    if key == "target_classes":
        choices = (
            [",".join(map(str, v)) if isinstance(v, list) else v for v in value] if isinstance(value, list) else value
        )
        items = _items(key, choices)
        counts = [item.isdecimal() or "," in item for item in items]
        return items if any(counts) and all(counts) else [",".join(items) + ","]  # bare names make one choice
    if key == "benchmarks":
        known = match_names(_items(key, value), BENCHMARKS)
        if strangers := [name for name in _items(key, value) if name not in known]:
            raise unknown("benchmark", strangers[0], BENCHMARKS)
        return list(known.values())
    if key in ("tasks", "methods"):
        return _items(key, value)
    wanted = {"set": dict, "unlabelled": bool, "open_set": bool}.get(key, str)
    if not isinstance(value, wanted):
        raise UsageError(f"{key} must be a {'table' if wanted is dict else wanted.__name__}, not {value!r}.")
    if isinstance(value, dict):
        if [] in value.values():
            raise UsageError("A setting under [set] has an empty list of values.")
        return {setting_key(name): v if isinstance(v, list) else [v] for name, v in value.items()}
    return str(value).strip().lower() if key == "tune" else value


def _preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}


def preset_summaries() -> dict[str, str]:
    whole = {name: f"every task of {entry.title}, with the paper's eight rows" for name, entry in BENCHMARKS.items()}
    return {name: _read(path).summary for name, path in _preset_files().items()} | whole


def load_grid(text: str | None) -> Grid:
    if not text:
        return Grid()
    if os.path.isfile(text):
        return _read(Path(text))
    presets = _preset_files()
    if name := match_names([text], [*presets, *BENCHMARKS]).get(text):
        return _read(presets[name]) if name in presets else Grid(benchmarks=[name])
    if text.lower().endswith(".toml"):
        raise UsageError(f"The sweep file {text} does not exist.")
    raise unknown("preset", text, [*presets, *BENCHMARKS])


def _read(path: Path) -> Grid:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from error
    keys = [entry.name for entry in fields(Grid)]
    values: dict[str, Any] = {}
    for name, value in table.items():
        key = setting_key(name) + "s" if setting_key(name) + "s" in keys else setting_key(name)  # `seed` is `seeds`
        if key not in (*keys, "steps"):
            raise unknown(f"key in {path}", name, [*keys, "steps"])
        if key in values:
            raise UsageError(f"{path} gives {key} twice.")
        values[key] = value
    steps = {"set": {"steps": values.pop("steps")}} if "steps" in values else {}
    return _anchored(Grid().updated(values).updated(steps), path.parent)


def _anchored(grid: Grid, folder: Path) -> Grid:
    """Paths in a file are relative to the file."""

    def beside(path: str) -> str:
        return os.path.join(os.path.abspath(folder), os.path.expanduser(path))

    def domain(text: str) -> str:
        return text if not text or match_names([text], DOMAINS) else beside(text)

    methods = [beside(method) if is_plugin(method) else method for method in grid.methods]
    for method in methods:
        method_name(method)
    return replace(
        grid,
        tasks=[":".join(map(domain, _pair(task, bool(grid.from_run)))) for task in grid.tasks],
        methods=methods,
        weights=grid.weights and beside(grid.weights),
        root=grid.root and beside(grid.root),
        from_run=beside(grid.from_run) if grid.from_run and os.path.isdir(beside(grid.from_run)) else grid.from_run,
    )
