"""A table's numbers: means, spreads, the average, the best of a column and those that tie with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TypeVar

import numpy as np

from pda_cli.report.keys import Column, grouped
from pda_cli.report.paired import difference
from pda_cli.report.scores import Score
from pda_cli.report.table import Cell

Key = TypeVar("Key")


def _spread(values: Sequence[float]) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def task_cell(scores: Sequence[Score], metric: str = "accuracy") -> Cell:
    values = [value for score in scores if (value := score.value(metric)) is not None]
    if values:
        return Cell(fmean(values), _spread(values), len(values), len(scores))
    if scores and all(score.run.result for score in scores):
        return Cell(text="n/a" if scores[0].column.target_classes else "no labels")
    return Cell(tried=len(scores))


def mean_cell(scores: Sequence[Score], columns: Sequence[Column], metric: str = "accuracy") -> Cell:
    """The mean of the columns' cells. It is empty if one of them is."""
    tasks = grouped((score for score in scores if score.column in columns), lambda score: score.column)
    parts = [task_cell(tasks.get(column, []), metric) for column in columns]
    if len(parts) == 1:
        return parts[0]
    means = [part.mean for part in parts if part.mean is not None]
    if not means or len(means) < len(parts):
        return Cell()
    # The spread is between repeats that ran on every task.
    repeats = grouped((score for own in tasks.values() for score in own), lambda score: score.repeat).values()
    values = [[value for score in own if (value := score.value(metric)) is not None] for own in repeats]
    scored, failed = min(part.scored for part in parts), max(part.tried - part.scored for part in parts)
    return Cell(
        fmean(means), _spread([fmean(own) for own in values if len(own) == len(parts)]), scored, scored + failed
    )


def ranked_cells(
    rows: Mapping[Key, Sequence[Score]], columns: Sequence[Column], metric: str, ties: bool
) -> dict[Key, Cell]:
    """One column of a table: a task, or the mean of several. A cell with a failed run gets no mark."""
    runs = {row: [score for score in own if score.column in columns] for row, own in rows.items()}
    cells = {row: mean_cell(own, columns, metric) for row, own in runs.items()}
    means = {row: cell.mean or 0 for row, cell in cells.items() if cell.whole}
    if len(rows) < 2 or not means:
        return cells
    best = max(means, key=means.__getitem__)
    for row, mean in means.items():
        if round(mean, 1) == round(means[best], 1):
            cells[row] = replace(cells[row], best=True)
        elif ties and (gap := difference(runs[row], runs[best], metric)) and gap.could_be_chance:
            cells[row] = replace(cells[row], tied=True)
    return cells
