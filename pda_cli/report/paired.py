"""Comparing two rows by their runs on the same task, class draw and seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from pda_cli.report.keys import Variant, grouped
from pda_cli.report.scores import Score

BASELINE = "source-only"
LEAST_PAIRS = 3  # with two, the test could tell almost nothing from the best


@dataclass(frozen=True)
class Difference:
    units: list[float]  # the independent differences
    runs: int  # the pairs of runs behind them

    @property
    def mean(self) -> float:
        return fmean(self.units)

    @property
    def margin(self) -> float | None:
        """Of the 95% t interval."""
        if (count := len(self.units)) < 2:
            return None
        from scipy.special import stdtrit  # scipy.stats takes far longer to import

        return float(stdtrit(count - 1, 0.975)) * stdev(self.units) / math.sqrt(count)

    @property
    def could_be_chance(self) -> bool:
        """The two-sided paired t-test has p ≥ 0.05. False where there are too few pairs to say."""
        return len(self.units) >= LEAST_PAIRS and abs(self.mean) <= (self.margin or 0) + 1e-9


def difference(ours: Sequence[Score], theirs: Sequence[Score], metric: str = "accuracy") -> Difference | None:
    """Seeds of one task are not independent evidence about other tasks.

    So with several tasks or draws the units are their mean differences, and only with a single one are they seeds.
    """
    partners = {(score.column, score.repeat): score.value(metric) for score in theirs}
    gaps = [
        ((score.column, score.repeat.draw), value - other)
        for score in ours
        if (value := score.value(metric)) is not None
        and (other := partners.get((score.column, score.repeat))) is not None
    ]
    tasks = [[gap for _, gap in own] for own in grouped(gaps, lambda pair: pair[0]).values()]
    return Difference([fmean(task) for task in tasks] if len(tasks) > 1 else tasks[0], len(gaps)) if gaps else None


def paired_gains(scores: Sequence[Score]) -> tuple[dict[Variant, Difference], list[Variant]]:
    """Gains over source-only on tasks that all the rows share, and the rows that were left out for lacking one."""
    rows = grouped((score for score in scores if score.value() is not None), lambda score: score.variant)
    baselines = {variant: rows.pop(variant) for variant in list(rows) if variant.method == BASELINE}
    if not baselines:
        return {}, []
    partners = {variant: baselines[_baseline_for(variant, list(baselines))] for variant in rows}
    covered = {
        variant: frozenset(
            column
            for column, _ in {(s.column, s.repeat) for s in own} & {(s.column, s.repeat) for s in partners[variant]}
        )
        for variant, own in rows.items()
    }
    # Of the sets of tasks that some row has, take the one that keeps the most cells.
    tasks = max(
        covered.values(),
        key=lambda tasks: (len(tasks) * sum(tasks <= own for own in covered.values()), len(tasks)),
        default=frozenset(),
    )
    gains = {
        variant: gain
        for variant, own in rows.items()
        if tasks <= covered[variant] and (gain := difference([s for s in own if s.column in tasks], partners[variant]))
    }
    return gains, [variant for variant in rows if variant not in gains]


def _baseline_for(variant: Variant, baselines: list[Variant]) -> Variant:
    """A pick for a pick. Then the one that has most of the row's overrides and no others, and the latest."""
    return min(
        baselines,
        key=lambda other: (
            other.picked != variant.picked,
            other.trial,
            len(set(other.fixed) - set(variant.fixed)),
            -len(other.fixed),
            other.build.age,
            other.build[2:] != variant.build[2:],
        ),
    )
