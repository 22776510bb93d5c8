"""What the user chose to show, and so which rows and columns each table has."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from pda_cli.data.names import name_key, setting_key
from pda_cli.errors import UsageError
from pda_cli.methods.lookup.registry import METHODS
from pda_cli.report.keys import STANDARD, Column, Group, Settings, TaskName, Variant, grouped, value_order
from pda_cli.report.labels import row_labels
from pda_cli.report.published import AVERAGES, Published
from pda_cli.report.scores import Score, benchmark_tasks
from pda_cli.report.searches import Results, changes


class RowChoice(NamedTuple):
    """METHOD [KEY=VALUE]... [pick] [as NAME]"""

    method: str
    settings: Settings = ()
    picked: bool = False
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        wanted, *name = re.split(r"(?i)\s+as\s+", text.strip(), maxsplit=1)
        words = re.sub(r"\s*=\s*", "=", wanted).split()
        picked = len(words) > 1 and words[-1].lower() == "pick"
        words = words[: len(words) - picked]
        pairs = [word.partition("=") for word in words if "=" in word]
        if not (method := " ".join(word for word in words if "=" not in word)):
            raise UsageError(f"--row takes METHOD [KEY=VALUE]... [pick] [as NAME], not {text!r}.")
        return cls(method, tuple((setting_key(key), value) for key, _, value in pairs), picked, "".join(name))

    def find(self, rows: Mapping[Variant, list[Score]]) -> Variant | None:
        """Of the rows that fit, the one with the fewest overrides and the latest code."""

        def fits(score: Score) -> bool:
            return all(value_order(score.setting(key) or "") == value_order(value) for key, value in self.settings)

        fitting = [v for v, own in rows.items() if (v.method, v.picked) == (self.method, self.picked) and fits(own[0])]
        plainest = grouped(fitting, lambda variant: (variant.trial > 0, len(variant.overrides), variant.build.age))
        if len(found := plainest[min(plainest)] if plainest else [None]) > 1:
            labels = row_labels([rows[variant][0] for variant in plainest[min(plainest)]], "a").values()
            raise UsageError(f"--row {self.method} fits {' and '.join(labels)}. Add a KEY=VALUE that tells them apart.")
        return found[0]


class Heading(NamedTuple):
    """A column of a table: one task, or the average of several. An average that lacks a task has no columns."""

    columns: tuple[Column, ...]
    average: bool = False
    whole: bool = False  # the average of all the benchmark's tasks
    again: bool = False  # an earlier table has it too, so it brings no row of its own


@dataclass(frozen=True)
class Layout:
    methods: Sequence[str] = ()  # in the order of their rows
    rows: Sequence[RowChoice] = ()
    columns: Sequence[TaskName | None] = ()  # None is the average
    settings: Mapping[str, Settings] = field(default_factory=dict)  # by method, the overrides that stand for it
    metric: str | None = None
    trials: bool = False
    counts: bool = True
    ties: bool = True
    published: bool = True
    own_published: Sequence[Published] = ()

    def rank(self, method: str) -> tuple[int, str]:
        order = [*(choice.method for choice in self.rows), *self.methods, *METHODS]
        return order.index(method) if method in order else len(order), method

    def row_order(self, variant: Variant) -> tuple[object, ...]:
        fixed = [(key, value_order(value)) for key, value in variant.fixed]
        return self.rank(variant.method), variant.build.age, variant.picked, len(fixed), fixed, variant.trial, variant


def parse_columns(names: Iterable[str]) -> list[TaskName | None]:
    return [None if name_key(name) in AVERAGES else TaskName.parse(name) for name in names]


@dataclass(frozen=True)
class View:
    """One group's rows, in order."""

    group: Group
    rows: dict[Variant, list[Score]]
    labels: dict[Variant, str]
    shared: Settings = ()  # overrides that every row has, which a note gives once
    hidden_trials: int = 0

    @property
    def scores(self) -> list[Score]:
        return [score for own in self.rows.values() for score in own]

    @classmethod
    def of(cls, scores: Sequence[Score], layout: Layout, rule: str) -> Self:
        rows = grouped(scores, lambda score: score.variant)
        shared = tuple(sorted(set.intersection(*(set(variant.fixed) for variant in rows)))) if len(rows) > 1 else ()
        ordered = {variant: rows[variant] for variant in sorted(rows, key=layout.row_order)}
        return cls(scores[0].group, ordered, row_labels(scores, rule, shared), shared)


def views(results: Results, layout: Layout, rule: str = "") -> list[View]:
    """`rule` is what labels call the rule that picked, if not its name."""
    found, unused, rule = [], set(layout.rows), rule or results.selection.rule
    for _, scores in sorted(grouped(results.scores + results.picked_rows(), lambda score: score.group).items()):
        scores = _standing_for_methods(scores, layout.settings)
        if layout.rows:
            rows = grouped(scores, lambda score: score.variant)
            chosen = {choice: variant for choice in layout.rows if (variant := choice.find(rows))}
            unused -= chosen.keys()
            found += [_chosen_view(rows, chosen, layout, rule)] if chosen else []
        elif scores:
            found.append(_usual_view(scores, layout, rule))
    if unused:
        choice = min(unused)
        words = [choice.method, *map("=".join, choice.settings), *["pick"] * choice.picked]
        raise UsageError(f"No row fits --row {' '.join(words)!r}." + " A pick needs --select." * choice.picked)
    return found


def _standing_for_methods(scores: list[Score], settings: Mapping[str, Settings]) -> list[Score]:
    """A method that has been given settings keeps only its runs with them, under its plain name."""
    kept = []
    for score in scores:
        variant = score.variant
        if variant.method not in settings:
            kept.append(score)
        elif not (variant.trial or variant.picked or changes(score, settings[variant.method])):
            kept.append(replace(score, variant=variant._replace(fixed=())))
    return kept


def _usual_view(scores: list[Score], layout: Layout, rule: str) -> View:
    """A search shows as its recipe and its pick. Where it has neither, as after a filter, its trials show."""
    summarised = {score.variant.method for score in scores if not score.variant.trial and not layout.trials}
    hidden = {score.variant for score in scores if score.variant.trial and score.variant.method in summarised}
    view = View.of([score for score in scores if score.variant not in hidden], layout, rule)
    return replace(view, hidden_trials=len(hidden))


def _chosen_view(
    rows: Mapping[Variant, list[Score]], chosen: dict[RowChoice, Variant], layout: Layout, rule: str
) -> View:
    shown = {variant: rows[variant] for variant in chosen.values()}
    view = View.of([score for own in shown.values() for score in own], layout, rule)
    names = {variant: choice.name for choice, variant in chosen.items() if choice.name}
    return replace(view, rows=shown, labels=view.labels | names)


def column_order(scores: Sequence[Score]) -> list[Column]:
    """The benchmark's own tasks first, then the most classes first."""
    tasks = benchmark_tasks(scores)

    def order(column: Column) -> tuple[object, ...]:
        position = tasks.index(column.pair) if column.pair in tasks else len(tasks)
        return not is_usual(column), position, column.pair, -column.target_classes, column

    return sorted({score.column for score in scores}, key=order)


def is_usual(column: Column) -> bool:
    return column.subset == STANDARD and column.version == 1


def is_nested(column: Column) -> bool:
    """Its classes are one of the nested sets that shrink or grow from the standard one."""
    return column.version == 1 and (column.subset in (STANDARD, "all") or column.subset.isdecimal())


def blocks(scores: Sequence[Score], asked: Sequence[TaskName | None]) -> list[tuple[str, list[Heading]]]:
    """A group's tables, as words for the title and headings. An average stands beside its own tasks alone."""
    if any(asked):
        found = [("", _asked_headings(scores, asked))]
    else:
        found = [(words, [h for h in every if h.average or not asked]) for words, every in _usual_blocks(scores)]
    return [(words, headings) for words, headings in found if headings]


def named_columns(columns: Sequence[Column], name: TaskName) -> list[Column]:
    """A task's name means its standard classes, where they have run."""
    fitting = list(filter(name.names, columns))
    return list(filter(is_usual, fitting)) or fitting


def _asked_headings(scores: Sequence[Score], asked: Sequence[TaskName | None]) -> list[Heading]:
    columns = column_order(scores)
    named = {name: named_columns(columns, name) for name in asked if name}
    shown = tuple(dict.fromkeys(column for own in named.values() for column in own))
    whole = sorted(column.pair for column in shown) == sorted(benchmark_tasks(scores))
    parts = ([Heading((c,)) for c in named[name]] if name else [Heading(shown, True, whole)] for name in asked)
    return list(dict.fromkeys(heading for part in parts for heading in part)) if shown else []


def _usual_blocks(scores: Sequence[Score]) -> Iterator[tuple[str, list[Heading]]]:
    tasks, columns = benchmark_tasks(scores), column_order(scores)
    counted = grouped((c for c in columns if c.pair in tasks and c.version == 1), lambda column: column.subset)
    rest = columns
    for subset, own in counted.items():
        complete = sorted(column.pair for column in own) == sorted(tasks)
        if subset == STANDARD or (complete and len(tasks) > 1):
            rest = [column for column in rest if column not in own]
            average = Heading(tuple(own) if complete else (), True, complete)
            yield "" if subset == STANDARD else f"{subset} target classes", [*(Heading((c,)) for c in own), average]
    # The standard count is one of a task's nested counts, so it shows among them again.
    grown = {column.pair for column in rest if is_nested(column)}
    others = rest + [column for column in counted.get(STANDARD, []) if column.pair in grown]
    pairs = list(dict.fromkeys(column.pair for column in columns))
    others.sort(key=lambda column: (pairs.index(column.pair), not is_nested(column), -column.target_classes))
    if others:
        yield "" if len(rest) == len(columns) else "other tasks", [Heading((c,), again=c not in rest) for c in others]
