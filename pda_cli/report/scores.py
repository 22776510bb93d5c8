"""Each run with its place in the tables, and the evaluation that a rule chose from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.report.keys import Build, Column, Group, Repeat, Variant, grouped, settings_of, value_text
from pda_cli.runs.folder import Run
from pda_cli.runs.record import Evaluation, Record
from pda_cli.runs.selection import select


@dataclass(frozen=True)
class Score:
    run: Run
    group: Group
    variant: Variant
    column: Column
    repeat: Repeat
    evaluation: Evaluation  # empty if the run has not finished, or did not log what the rule needs

    def under(self, rule: str) -> Self:
        return replace(self, evaluation=_chosen(self.run, rule))

    def value(self, metric: str = "accuracy") -> float | None:
        return self.evaluation.get(metric)

    def setting(self, key: str) -> str | None:
        return setting_of(self.run.record, key)


def setting_of(record: Record, key: str) -> str | None:
    """Its value in this run, whether the recipe's or an override. A few facts of the run count as settings too."""
    facts = {"trial": record.trial, "device": record.device, "precision": record.precision}
    return next((value_text(own[key]) for own in (record.overrides, facts, record.settings) if key in own), None)


def _chosen(run: Run, rule: str) -> Evaluation:
    return (run.result and select(run.result.evaluations, rule)) or {}


def group_of(record: Record) -> Group:
    backbone = record.backbone
    return Group(record.benchmark, backbone.name, backbone.digest[:6] if backbone.weights_file else "", record.tune)


def column_of(record: Record) -> Column:
    counts = len(record.source_classes), len(record.target_classes)
    return Column(record.benchmark, record.source, record.target, *counts, record.subset)


def code_ages(runs: Iterable[Run]) -> dict[str, int]:
    """By run id, how many other versions of the run's method have run since its own last did."""
    ages: dict[str, int] = {}
    latest_first = sorted((run.record for run in runs), key=lambda record: record.created, reverse=True)
    # The code covers the recipe, so only runs of one recipe can be compared.
    for records in grouped(latest_first, lambda r: (group_of(r), r.method, r.overrides.get("recipe"))).values():
        codes = list(dict.fromkeys(record.code for record in records))
        ages |= {record.id: codes.index(record.code) for record in records}
    return ages


def score_runs(runs: Sequence[Run], rule: str = "last") -> list[Score]:
    """A score for each run, oldest first."""
    ages = code_ages(runs)
    versions: dict[tuple[Column, int | None], list[str]] = {}
    scores = []
    for run in sorted(runs, key=lambda run: run.record.created):
        record, column = run.record, column_of(run.record)
        seen = versions.setdefault((column, record.split_seed), [])
        if record.data not in seen:
            seen.append(record.data)
        column = column._replace(version=seen.index(record.data) + 1)
        repeat = Repeat(record.seed, record.split_seed)
        scores.append(Score(run, group_of(record), _variant(record, ages[run.id]), column, repeat, _chosen(run, rule)))
    return scores


def _variant(record: Record, age: int) -> Variant:
    build = Build(record.code, age, record.device, record.precision, record.world_size, record.backbone.digest[:6])
    overrides = settings_of(record.overrides)
    fixed = tuple(pair for pair in overrides if pair[0] not in record.drawn)
    drawn = tuple(pair for pair in overrides if pair[0] in record.drawn)
    return Variant(record.method, fixed, build, record.trial, drawn)


def distinct(scores: Iterable[Score]) -> list[Score]:
    """The same images under other names are the same run. Of two such, the later finished one stays."""
    ordered = sorted(scores, key=lambda score: score.run.result is not None)
    return list({(score.group, score.variant, score.column, score.repeat): score for score in ordered}.values())


def benchmark_tasks(scores: Sequence[Score]) -> list[str]:
    """Of one benchmark's runs. The user's own is as the latest of them found it."""
    record = max((score.run.record for score in scores), key=lambda record: record.created)
    return BENCHMARKS[record.benchmark].tasks if record.benchmark in BENCHMARKS else record.tasks
