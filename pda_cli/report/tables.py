"""Tables of results in the paper's layout: methods down, tasks across."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.errors import UsageError
from pda_cli.report.cells import ranked_cells
from pda_cli.report.cited import with_published
from pda_cli.report.keys import Column
from pda_cli.report.labels import AVERAGE, caveat, column_label, group_title, network_label, settings_text
from pda_cli.report.layout import Heading, Layout, View, blocks, views
from pda_cli.report.paired import LEAST_PAIRS
from pda_cli.report.searches import Results
from pda_cli.report.table import CHOSEN_ON, DEVELOPED_ON, TIED, Cell, Row, Table
from pda_cli.runs.folder import Run

# metric: the words that it adds to a title
METRICS = {"accuracy": "", "class_mean": "mean of the classes' accuracies", "h_score": "H-score"}


def build_tables(runs: Sequence[Run]) -> list[Table]:
    """What a command shows of the runs that it has just made."""
    return result_tables(Results.of(runs), Layout())


def result_tables(results: Results, layout: Layout) -> list[Table]:
    """Those of each benchmark, backbone and tuning mode."""
    columns = {score.column for score in results.scores}
    if absent := [name for name in layout.columns if name and not any(map(name.names, columns))]:
        known = ", ".join(sorted({column.pair for column in columns}))
        raise UsageError(f"No run has the task {absent[0]} that --columns names. There are: {known}.")
    tables = []
    for view in views(results, layout):
        for words, headings, metric in parts(view, layout):
            table = measured_table(view, headings, metric, words, results, layout)
            tables.append(with_published(table, view.group, headings, layout) if metric == "accuracy" else table)
    return tables


def parts(view: View, layout: Layout) -> Iterator[tuple[str, list[Heading], str]]:
    """The words for the title, the headings and the metric of each of a view's tables."""
    entry, scores = BENCHMARKS.get(view.group.benchmark), view.scores
    opened = {score.column for score in scores if score.value("h_score") is not None}
    usual = ["accuracy", *["class_mean"] * bool(entry and entry.class_mean), "h_score"]
    for words, every in blocks(scores, layout.columns):
        for metric in [layout.metric] if layout.metric else usual:
            headings = every
            if metric == "h_score":
                headings = [heading for heading in headings if not heading.average and heading.columns[0] in opened]
            if headings:
                yield ", ".join(filter(None, [words, METRICS[metric]])), headings, metric


def measured_table(
    view: View, headings: list[Heading], metric: str, words: str, results: Results, layout: Layout
) -> Table:
    shown = {column for heading in headings if not heading.again for column in heading.columns}
    rows = {row: own for row, own in view.rows.items() if not shown or any(score.column in shown for score in own)}
    columns = [ranked_cells(rows, heading.columns, metric, layout.ties) for heading in headings]
    body = [
        Row(view.labels[row], row.method, [replace(cells[row], counted=layout.counts) for cells in columns])
        for row in rows
    ]
    chosen_on, developed_on = results.chosen_on(view.group), _developed_on(view)
    names = [
        (AVERAGE if heading.average else column_label(heading.columns[0]))
        + DEVELOPED_ON * bool(developed_on.intersection(heading.columns))
        + CHOSEN_ON * bool(chosen_on.intersection(heading.columns))
        for heading in headings
    ]
    cells = [cell for row in body for cell in row.cells]
    notes = cell_notes(cells, metric)
    if any(heading.average and heading.columns and not heading.whole for heading in headings):
        notes.append(f"{AVERAGE} is the mean of the tasks shown.")
    if any(name.endswith(CHOSEN_ON) for name in names) and chosen_on:
        notes.append(f"{CHOSEN_ON} Includes runs on which settings were picked.")
    if any(developed_on.intersection(heading.columns) for heading in headings):
        notes.append(f"{DEVELOPED_ON} Shares target classes with the tasks on which pda's recipes were chosen.")
    if any(row.method == "sieve" for row in rows) and _development_classes(view):
        notes.append("Sieve's constants were fitted on tasks from this data set.")
    if view.shared:
        notes.append(f"Every measured row has {settings_text(view.shared)}.")
    group = view.group
    subject = ", ".join(filter(None, [group_title(group), words]))
    network, hints = network_label(group.backbone, group.weights), _hints(view, cells, results)
    return Table(subject, group.benchmark, network, names, body, notes, caveat(results.selection), hints)


def _development_classes(view: View) -> set[str]:
    entry = BENCHMARKS.get(view.group.benchmark)
    return set(entry.development if entry else ())


def _developed_on(view: View) -> set[Column]:
    classes = _development_classes(view) if view.group.tune == "head" else set()
    return {score.column for score in view.scores if classes.intersection(score.run.record.target_classes)}


def cell_notes(cells: Sequence[Cell], metric: str) -> list[str]:
    """How to read these cells. It explains only what they hold."""
    form = "mean ± standard deviation" if any(cell.spread is not None for cell in cells) else "mean"
    form += " (runs)" * any(cell.counted and cell.scored for cell in cells)
    form += "; 2/3 marks a failed or unfinished run" * any(cell.scored < cell.tried for cell in cells)
    notes = [f"{'H-score' if metric == 'h_score' else 'Accuracy'} in percent: {form}."]
    if any(cell.tied for cell in cells):
        notes.append(
            f"{TIED} A paired t-test cannot tell it from the column's best (two-sided, p ≥ 0.05). The pairs are a "
            f"task's seeds, or the tasks and class draws where a cell has several; fewer than {LEAST_PAIRS} are not "
            "tested."
        )
    return notes


def _hints(view: View, cells: Sequence[Cell], results: Results) -> list[str]:
    hints, rule = [], results.selection.checkpoint_rule
    if any(cell.text == "n/a" for cell in cells) and rule in ("source", "dev"):
        hints.append("n/a: the rule needs held-out source images. Train with --set holdout=0.2.")
    if view.hidden_trials:
        picking = " --select RULE picks among them." if results.selection.rule == "last" else ""
        hints.append(f"{view.hidden_trials} more trial(s) are not shown. --trials shows each.{picking}")
    return hints
