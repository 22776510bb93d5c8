"""Narrowing runs down to those that the user means. A filter that fits nothing is an error, and says what there is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pda_cli.data.names import match_names, name_key, setting_key
from pda_cli.errors import UsageError
from pda_cli.methods.lookup.registry import ALIASES
from pda_cli.models.names import view_names
from pda_cli.report.keys import TaskName, grouped, value_order
from pda_cli.report.labels import method_title
from pda_cli.report.scores import code_ages, column_of, setting_of
from pda_cli.runs.folder import Run

MOST_SHOWN = 30


@dataclass(frozen=True)
class Filters:
    """Each is text between commas, as the options give it. None leaves every run in."""

    benchmark: str | None = None
    backbone: str | None = None
    tune: str | None = None
    methods: str | None = None
    tasks: str | None = None
    seeds: str | None = None
    split_seeds: str | None = None
    status: str | None = None
    code: str | None = None
    where: Sequence[str] = ()

    def apply(self, runs: Sequence[Run]) -> list[Run]:
        every, kept = runs, list(runs)
        plain: list[tuple[str, str | None, Callable[[Run], object]]] = [
            ("benchmark", self.benchmark, lambda run: run.record.benchmark),
            ("backbone", self.backbone, lambda run: run.record.backbone.name),
            ("tuning mode", self.tune, lambda run: run.record.tune),
            ("seed", self.seeds, lambda run: run.record.seed),
            ("split seed", self.split_seeds, lambda run: run.record.split_seed),
            ("status", self.status, lambda run: run.status),
        ]
        for what, text, value in plain:
            kept = kept if text is None else _with_value(kept, what, items(what, text), value)
        if self.methods is not None:
            methods = [find_method(name, kept) for name in items("method", self.methods)]
            kept = [run for run in kept if run.record.method in methods]
        if self.tasks is not None:
            kept = _with_task(kept, [TaskName.parse(name) for name in items("task", self.tasks)])
        if self.code is not None:
            kept = _with_code(kept, items("code", self.code.lower()), code_ages(every))
        for key, pairs in grouped(map(_condition, self.where), lambda pair: pair[0]).items():
            kept = _with_setting(kept, key, [value for _, value in pairs])
        return kept


def items(what: str, text: str) -> list[str]:
    # An empty shell variable must not widen a filter, least of all one that deletes.
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise UsageError(f"The list of each {what} to keep is empty. Name one, or leave the option out.")
    return names


def _no_run(what: str, name: object, values: Iterable[object]) -> UsageError:
    known = sorted({str(value) for value in values if value is not None}, key=value_order)
    shown = ", ".join(known[:MOST_SHOWN]) + ", …" * (len(known) > MOST_SHOWN)
    return UsageError(f"No run has the {what} {str(name)!r}." + (f" There are: {shown}." if known else ""))


def find_method(name: str, runs: Sequence[Run]) -> str:
    """Among the runs' methods: by its name, its title, or a plug-in's path or class."""
    titles = {(run.record.method, run.record.title or method_title(run.record.method)) for run in runs}
    methods = {method for method, _ in titles}
    plain = name.replace("\\", "/").rpartition("/")[2]
    if found := match_names([plain := ALIASES.get(plain.lower(), plain)], methods):
        return found[plain]
    fitting = {m for m, title in titles if name_key(name) in (name_key(title), name_key(m.rpartition(":")[2]))}
    if len(fitting) > 1:
        raise UsageError(f"{name!r} fits {' and '.join(sorted(fitting))}. Name one of them.")
    if not fitting:
        raise _no_run("method", name, methods)
    return fitting.pop()


def _with_value(runs: list[Run], what: str, asked: list[str], value: Callable[[Run], object]) -> list[Run]:
    if what == "backbone":
        asked = ["+".join(view_names(name)) for name in asked]
    wanted = match_names(asked, {str(value(run)) for run in runs})
    if missing := [name for name in asked if name not in wanted]:
        raise _no_run(what, missing[0], map(value, runs))
    return [run for run in runs if str(value(run)) in wanted.values()]


def _with_task(runs: list[Run], names: list[TaskName]) -> list[Run]:
    columns = {column_of(run.record) for run in runs}
    if missing := [name for name in names if not any(map(name.names, columns))]:
        raise _no_run("task", missing[0], (column.pair for column in columns))
    wanted = {column for column in columns if any(name.names(column) for name in names)}
    return [run for run in runs if column_of(run.record) in wanted]


def _with_code(runs: list[Run], asked: list[str], ages: dict[str, int]) -> list[Run]:
    names = {run.id: {run.record.code, "older" if ages[run.id] else "latest"} for run in runs}
    known = set().union(*names.values())
    if missing := [name for name in asked if name not in known]:
        raise _no_run("code", missing[0], known)
    return [run for run in runs if names[run.id].intersection(asked)]


def _condition(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals and value.strip()):
        raise UsageError(f"--where takes KEY=VALUE, not {text!r}.")
    return setting_key(key), value.strip()


def _with_setting(runs: list[Run], key: str, asked: list[str]) -> list[Run]:
    values = {run.id: value for run in runs if (value := setting_of(run.record, key)) is not None}
    if not values:
        raise _no_run("setting", key, (name for run in runs for name in run.record.settings))
    known, wanted = set(map(value_order, values.values())), set(map(value_order, asked))
    if missing := [value for value in asked if value_order(value) not in known]:
        raise _no_run(key, missing[0], values.values())
    return [run for run in runs if run.id in values and value_order(values[run.id]) in wanted]
