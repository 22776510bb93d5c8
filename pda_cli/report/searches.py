"""Which runs compete with each other, and which of them a rule picks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, Self

from pda_cli.errors import UsageError
from pda_cli.methods.lookup.registry import ABLATIONS
from pda_cli.report.keys import Build, Column, Group, Settings, TaskName, Variant, grouped, value_order
from pda_cli.report.scores import Score, distinct, score_runs
from pda_cli.runs.folder import Run
from pda_cli.runs.selection import merit, trained

Candidate = tuple[int, Settings]  # a trial's number, and overrides


@dataclass(frozen=True)
class Selection:
    rule: str = "last"
    # None picks on each task for itself. Otherwise one winner serves all, chosen on these tasks (empty: on every one).
    on: tuple[TaskName, ...] | None = None

    @property
    def checkpoint_rule(self) -> str:
        """Settings that serve other tasks are judged as they will be used there: at the last step."""
        return self.rule if self.on is None else "last"


class Setup(NamedTuple):
    """What rivals share. Each benchmark's recipe has its own code, so here only a plug-in's files count as code."""

    backbone: str
    weights: str
    tune: str
    method: str
    build: Build

    @property
    def mode(self) -> tuple[str, str, str]:
        return self.backbone, self.weights, self.tune


@dataclass(frozen=True)
class Search:
    setup: Setup
    fixed: Settings  # the overrides that all its candidates share
    candidates: dict[Candidate, list[Score]]
    has_trials: bool  # or else its candidates are the settings that the user swept

    @property
    def scores(self) -> list[Score]:
        return [score for scores in self.candidates.values() for score in scores]

    def contested(self) -> list[Score]:
        """Its runs on the tasks and seeds that were searched. The recipe has often run on more."""
        places = grouped(self.scores, lambda score: (score.column, score.repeat)).values()
        return [s for rivals in places if len(rivals) > 1 or rivals[0].variant.trial for s in rivals]


@dataclass(frozen=True)
class Pick:
    search: Search
    chosen_on: list[Column]
    ranking: list[Candidate]  # those that could win, best first
    scores: list[Score]  # the best one's, on the tasks that the pick serves

    @property
    def is_choice(self) -> bool:
        return len(self.ranking) > 1

    def row(self) -> list[Score]:
        def picked(score: Score) -> Variant:
            return Variant(score.variant.method, self.search.fixed, score.variant.build, picked=True)

        return [replace(score, variant=picked(score)) for score in self.scores] if self.is_choice else []


@dataclass(frozen=True)
class Results:
    """All that a report is drawn from."""

    scores: list[Score]
    picks: list[Pick]
    selection: Selection

    @classmethod
    def of(cls, runs: Sequence[Run], selection: Selection | None = None) -> Self:
        selection = selection or Selection()
        scores = distinct(score_runs(runs, selection.checkpoint_rule))
        return cls(scores, _pick_winners(scores, selection), selection)

    def under(self, rule: str) -> "Results":
        scores, selection = [score.under(rule) for score in self.scores], Selection(rule)
        return Results(scores, _pick_winners(scores, selection), selection)

    def picked_rows(self) -> list[Score]:
        return [score for pick in self.picks for score in pick.row()]

    def chosen_on(self, group: Group) -> set[Column]:
        """The columns on which settings were picked for the others."""
        picks = [pick for pick in self.picks if pick.ranking and pick.search.setup.mode == group.mode]
        return set() if self.selection.on is None else {column for pick in picks for column in pick.chosen_on}


def is_off(value: str) -> bool:
    return value == "false" or value_order(value)[0] == 0


def is_ablation(variant: Variant) -> bool:
    return variant.method in ABLATIONS or any(key == "from" or is_off(value) for key, value in variant.fixed)


def _setup(score: Score) -> Setup:
    group, variant = score.group, score.variant
    build = variant.build._replace(code=score.run.record.plugin or "")
    return Setup(group.backbone, group.weights, group.tune, variant.method, build)


def find_searches(scores: Iterable[Score]) -> list[Search]:
    """Each method's searches. One with no trials has a single search, over the settings that it ran with."""
    searches = []
    for setup, own in grouped(scores, _setup).items():
        whole = [score for score in own if not is_ablation(score.variant)]
        # A switch that is off in every run of a search takes no part away from a rival.
        own = whole or (own if setup.method not in ABLATIONS and any(s.variant.trial for s in own) else [])
        drawing = [
            (k, v) for k, v in grouped(own, lambda s: s.variant.fixed).items() if any(s.variant.trial for s in v)
        ]
        searches += [Search(setup, fixed, _trials(runs), True) for fixed, runs in drawing]
        if own and not drawing:
            candidates = grouped(own, lambda score: (0, score.variant.fixed))
            shared = set.intersection(*(set(fixed) for _, fixed in candidates))
            searches.append(Search(setup, tuple(sorted(shared)), candidates, False))
    return searches


def _trials(scores: list[Score]) -> dict[Candidate, list[Score]]:
    """A draw that equals a benchmark's recipe is no override there, so one trial's runs may list different ones."""
    candidates: dict[Candidate, list[Score]] = {}
    for trial, runs in grouped(scores, lambda score: score.variant.trial).items():
        variants = grouped(runs, lambda score: score.variant.overrides)
        merged = tuple(sorted({pair for overrides in variants for pair in overrides}))
        if len(dict(merged)) == len(merged) and not any(changes(score, merged) for score in runs):
            variants = {merged: runs}
        candidates |= {(trial, overrides): own for overrides, own in variants.items()}
    return candidates


def changes(score: Score, base: Settings) -> Settings:
    """The run's settings that are not as in `base`, which is a set of overrides."""
    wanted = dict(base)
    keys = wanted.keys() | dict(score.variant.overrides).keys()
    return tuple(
        (key, value)
        for key in sorted(keys)
        if (value := score.setting(key) or "") != wanted.get(key)
        and (key not in wanted or value_order(value) != value_order(wanted[key]))
    )


def _pick_winners(scores: Sequence[Score], selection: Selection) -> list[Pick]:
    if selection.rule == "last":
        return []
    searches = [search for search in find_searches(scores) if search.contested()]
    if selection.on is None:
        return [pick for search in searches for pick in _on_each_task(search, selection.rule)]
    _check_searched(selection.on, searches)
    picks = []
    # Every method of one backbone and tuning mode is judged on the same tasks.
    for alike in grouped(searches, lambda search: search.setup.mode).values():
        columns = _searched_columns(alike, selection.on)
        for search in alike:
            ranking = _ranking(search, columns, search.contested(), selection.rule)
            picks.append(Pick(search, columns, ranking, search.candidates[ranking[0]] if ranking else []))
    return picks


def _on_each_task(search: Search, rule: str) -> Iterator[Pick]:
    for column, contested in grouped(search.contested(), lambda score: score.column).items():
        ranking = _ranking(search, [column], contested, rule)
        best = [score for score in search.candidates[ranking[0]] if score.column == column] if ranking else []
        yield Pick(search, [column], ranking, best)


def _searched_columns(searches: list[Search], names: Sequence[TaskName]) -> list[Column]:
    """Those that the names mean, or none if one of the names was not searched."""
    columns = list(dict.fromkeys(score.column for search in searches for score in search.contested()))
    if not all(any(map(name.names, columns)) for name in names):
        return []
    return [column for column in columns if not names or any(name.names(column) for name in names)]


def _check_searched(names: Sequence[TaskName], searches: list[Search]) -> None:
    for name in names:
        if not _searched_columns(searches, [name]):
            known = ", ".join(sorted({column.pair for column in _searched_columns(searches, [])})) or "none"
            raise UsageError(f"No search has run on {name}, so there is nothing to pick from. Searched tasks: {known}.")


def _ranking(search: Search, columns: list[Column], contested: list[Score], rule: str) -> list[Candidate]:
    """By the mean over the tasks of the mean over their seeds. A tie goes to the earlier trial."""
    places = grouped((s for s in contested if s.column in columns), lambda score: (score.column, score.repeat))
    if not columns or {column for column, _ in places} != set(columns):
        return []
    merits: dict[str, float] = {}
    for rivals in places.values():
        fit = trained([score.evaluation for score in rivals], rule)
        for score, able in zip(rivals, fit, strict=True):
            if able and (value := merit(score.evaluation, rule)) is not None:
                merits[score.run.id] = value
    means = {}
    for candidate, scores in sorted(search.candidates.items()):
        rated = [score for score in scores if score.run.id in merits]
        if len(rated) == len(places):
            tasks = grouped(rated, lambda score: score.column).values()
            means[candidate] = fmean(fmean(merits[score.run.id] for score in task) for task in tasks)
    return sorted(means, key=lambda candidate: -round(means[candidate], 9))
