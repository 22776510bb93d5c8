"""What a sweep covers: a preset or a TOML file, with the command's options on top. No torch."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from pda_cli.data.benchmarks import OwnBenchmark, find_benchmark, read_toml
from pda_cli.data.catalogue import BENCHMARKS, DOMAINS
from pda_cli.data.names import match_names, name_key, setting_key, task_pair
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
    set_for: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # in a file, [set.METHOD]
    trials: int = 1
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
            given["benchmarks"] = [name for name in self.benchmarks if not match_names([name], BENCHMARKS)]
        common = given.get("set", {})
        own = {name: {k: v for k, v in table.items() if k not in common} for name, table in self.set_for.items()}
        given |= {"set": self.set | common, "set_for": own}
        return replace(self, **given)

    def task_list(self) -> list[Task]:
        pairs = self._pairs()
        axes: list[list[Any]] = [pairs, self.target_classes or [None], self.split_seeds or [None]]
        settings = sum(prod(map(len, self._axes(method).values())) for method in self.methods)
        if (size := prod(map(len, [*axes, self.seeds])) * settings * self.trials) > MAX_RUNS:
            raise UsageError(f"That is {size:,} runs, over the limit of {MAX_RUNS:,} for one sweep. Split it up.")
        root = Path(self.root) if self.root else None
        return [
            Task(s, t, classes, seed, self.unlabelled, root, self.open_set, own)
            for (s, t, own), classes, seed in product(*axes)
        ]

    def _pairs(self) -> list[tuple[str, str, OwnBenchmark | None]]:
        """Each source and target, with the user's benchmark whose domains they are."""
        usual, allowed = [], {}
        for found in map(find_benchmark, self.benchmarks):
            own = None if isinstance(found, str) else found
            tasks = BENCHMARKS[found].tasks if isinstance(found, str) else list(found.tasks)
            for task in tasks + (BENCHMARKS[found].other_tasks if isinstance(found, str) else []):
                source, target = task.split(":")
                allowed[name_key(source), name_key(target)] = source, target, own
                usual += [(source, target, own)] * (task in tasks)
        if not self.tasks and not usual:
            raise UsageError(
                "Say what to run: a preset or TOML file, --benchmark or --tasks. `pda list` shows the presets."
            )
        pairs = [_pair(task, bool(self.from_run)) for task in self.tasks]
        if not allowed:
            return [(source, target, None) for source, target in pairs]
        if strangers := [pair for pair in pairs if (name_key(pair[0]), name_key(pair[1])) not in allowed]:
            raise UsageError(f"{':'.join(strangers[0])} is not a task of {', '.join(self.benchmarks)}.")
        return [allowed[name_key(source), name_key(target)] for source, target in pairs] or usual

    def _axes(self, method: str) -> dict[str, list[Any]]:
        return self.set | self.set_for.get(method_name(method), {})

    def settings_for(self, method: str, keys: list[str]) -> Iterator[dict[str, Any]]:
        """Each combination of the method's own table, and of the common settings that are among its `keys`."""
        own = self.set_for.get(method_name(method), {})
        axes = {key: values for key, values in self._axes(method).items() if key in keys or key in own}
        return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _pair(task: str, started: bool) -> tuple[str, str]:
    """After --from-run, `:TARGET` leaves the source to that run."""
    if started and task.strip().startswith(":"):
        return "", task.strip()[1:].strip()
    return task_pair(task)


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
    if key == "trials":
        if isinstance(value, bool) or not str(value).strip().isdecimal() or not int(value):
            raise UsageError(f"trials must be a whole number from 1, not {value!r}.")
        return int(value)
    if key == "target_classes":
        choices = (
            [",".join(map(str, v)) if isinstance(v, list) else v for v in value] if isinstance(value, list) else value
        )
        items = _items(key, choices)
        counts = [item.isdecimal() or "," in item for item in items]
        return items if any(counts) and all(counts) else [",".join(items) + ","]  # bare names make one choice
    if key in ("benchmarks", "tasks", "methods"):
        return _items(key, value)
    wanted = {"set": dict, "unlabelled": bool, "open_set": bool}.get(key, str)
    if not isinstance(value, wanted):
        raise UsageError(f"{key} must be a {'table' if wanted is dict else wanted.__name__}, not {value!r}.")
    if isinstance(value, dict):
        if [] in value.values():
            raise UsageError("A setting under [set] has an empty list of values.")
        if len(axes := {setting_key(name): v for name, v in value.items()}) < len(value):
            raise UsageError(f"A setting under [set] is given twice, among {', '.join(value)}.")
        return {name: v if isinstance(v, list) else [v] for name, v in axes.items()}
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
    if os.path.isdir(text):
        return Grid(benchmarks=[text])
    if text.lower().endswith(".toml"):
        raise UsageError(f"The sweep file {text} does not exist.")
    raise unknown("preset", text, [*presets, *BENCHMARKS])


def _read(path: Path) -> Grid:
    table = read_toml(path)
    if "domains" in map(setting_key, table):  # it is a benchmark's file
        return Grid(benchmarks=[str(path.absolute())])
    keys = [entry.name for entry in fields(Grid) if entry.name != "set_for"]
    values: dict[str, Any] = {}
    for name, value in table.items():
        key = setting_key(name) + "s" if setting_key(name) + "s" in keys else setting_key(name)  # `seed` is `seeds`
        if key not in (*keys, "steps"):
            raise unknown(f"key in {path}", name, [*keys, "steps"])
        if key in values:
            raise UsageError(f"{path} gives {key} twice.")
        values[key] = value
    steps = {"set": {"steps": values.pop("steps")}} if "steps" in values else {}
    tables = values["set"] if isinstance(values.get("set"), dict) else {}
    own = {name: tables.pop(name) for name, table in list(tables.items()) if isinstance(table, dict)}
    grid = Grid(methods=list(own) or PAPER_METHODS).updated(values).updated(steps)
    set_for = {method_name(name, must_exist=False): _convert("set", table) for name, table in own.items()}
    if len(set_for) < len(own):
        raise UsageError(f"{path} has two tables for one method, among {', '.join(own)}.")
    grid = _anchored(replace(grid, set_for=set_for), path.parent)
    if idle := set_for.keys() - {method_name(method, must_exist=False) for method in grid.methods}:
        raise UsageError(f"{path} has settings for {min(idle)}, which is not among its methods.")
    return grid


def _anchored(grid: Grid, folder: Path) -> Grid:
    """Paths in a file are relative to the file."""

    def beside(path: str) -> str:
        return os.path.join(os.path.abspath(folder), os.path.expanduser(path))

    def domain(text: str) -> str:
        return text if not text or grid.benchmarks or match_names([text], DOMAINS) else beside(text)

    return replace(
        grid,
        tasks=[":".join(map(domain, _pair(task, bool(grid.from_run)))) for task in grid.tasks],
        benchmarks=[name if match_names([name], BENCHMARKS) else beside(name) for name in grid.benchmarks],
        methods=[beside(method) if is_plugin(method) else method for method in grid.methods],
        weights=grid.weights and beside(grid.weights),
        root=grid.root and beside(grid.root),
        from_run=beside(grid.from_run) if grid.from_run and os.path.isdir(beside(grid.from_run)) else grid.from_run,
    )
