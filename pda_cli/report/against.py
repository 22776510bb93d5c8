"""Accuracy against one setting, among runs that differ in nothing else."""

from dataclasses import dataclass, replace

from pda_cli.data.names import setting_key
from pda_cli.errors import UsageError
from pda_cli.report.cells import mean_cell
from pda_cli.report.keys import Column, Group, Variant, grouped, value_order
from pda_cli.report.labels import caveat, column_label, group_title, network_label, settings_text
from pda_cli.report.layout import Layout, View, column_order, named_columns
from pda_cli.report.scores import Score, distinct
from pda_cli.report.searches import Results, changes
from pda_cli.report.table import Cell, Row, Table
from pda_cli.report.tables import METRICS, cell_notes


@dataclass(frozen=True)
class Curves:
    """One group's rows, each with a cell for each of the setting's values that it ran with."""

    key: str
    view: View
    values: list[str]
    tasks: list[Column]  # every cell is the mean of these
    cells: dict[Variant, dict[str, Cell]]

    @property
    def scope(self) -> str:
        return f"{'the mean of ' * (len(self.tasks) > 1)}{', '.join(map(column_label, self.tasks))}"


def find_curves(results: Results, layout: Layout, setting: str) -> list[Curves]:
    key, found = setting_key(setting), []
    for group, scores in sorted(grouped(results.scores, lambda score: score.group).items()):
        if varied := _varied(scores, key, layout):
            found.append(_curves(group, varied, key, layout))
    if not found:
        raise UsageError(f"No runs differ in {key} alone. Make some with `pda sweep --set {key}=A --set {key}=B`.")
    return found


def _varied(scores: list[Score], key: str, layout: Layout) -> list[Score]:
    """The runs, each in a row of all its other overrides, where that row has several values of the key."""
    columns = column_order(scores)
    named = {column for name in layout.columns if name for column in named_columns(columns, name)}
    rows = []
    for score in scores:
        variant, base = score.variant, layout.settings.get(score.variant.method)
        others = tuple(pair for pair in (variant.overrides if base is None else changes(score, base)) if pair[0] != key)
        wanted = score.column in named or not any(layout.columns)
        if wanted and score.setting(key) is not None and (base is None or not others):
            rows.append(replace(score, variant=Variant(variant.method, others, variant.build)))
    # A recipe may give two tasks different values, and that is no comparison.
    cells = grouped(rows, lambda score: (score.variant, score.column))
    varied = {row for (row, _), own in cells.items() if len({score.setting(key) for score in own}) > 1}
    return [score for score in rows if score.variant in varied]


def _curves(group: Group, scores: list[Score], key: str, layout: Layout) -> Curves:
    view = View.of(scores, layout, "")
    points = {row: grouped(own, lambda score: score.setting(key) or "") for row, own in view.rows.items()}
    runs = [own for values in points.values() for own in values.values()]
    tasks = [column for column in column_order(scores) if all(any(s.column == column for s in own) for own in runs)]
    if not tasks:
        raise UsageError(f"On {group_title(group)}, no task has run with every {key}. Choose one with --tasks.")
    metric = layout.metric or "accuracy"
    cells = {
        row: {
            value: replace(mean_cell(distinct(own), tasks, metric), counted=layout.counts) for value, own in by.items()
        }
        for row, by in points.items()
    }
    return Curves(key, view, sorted({value for own in cells.values() for value in own}, key=value_order), tasks, cells)


def against_tables(results: Results, layout: Layout, setting: str) -> list[Table]:
    return [_table(curves, results, layout.metric or "accuracy") for curves in find_curves(results, layout, setting)]


def _table(curves: Curves, results: Results, metric: str) -> Table:
    view, group, rows = curves.view, curves.view.group, []
    for row, own in curves.cells.items():
        top = max((round(cell.mean or 0, 1) for cell in own.values() if cell.whole), default=None)
        cells = [own.get(value, Cell()) for value in curves.values]
        cells = [replace(cell, best=cell.whole and round(cell.mean or 0, 1) == top) for cell in cells]
        rows.append(Row(view.labels[row], row.method, cells))
    notes = cell_notes([cell for row in rows for cell in row.cells], metric)
    notes.append(f"Each cell is {curves.scope}. Bold is the best of a row.")
    notes += [f"Every row has {settings_text(view.shared)}."] if view.shared else []
    subject = f"{group_title(group)}, {METRICS[metric] or 'accuracy'} against {curves.key}"
    columns, network = (
        [f"{curves.key}={value}" for value in curves.values],
        network_label(group.backbone, group.weights),
    )
    return Table(subject, group.benchmark, network, columns, rows, notes, caveat(results.selection))
