"""Published figures as rows under the measured ones, and the SAN paper's own table."""

from collections.abc import Sequence
from dataclasses import replace

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.data.names import name_key
from pda_cli.errors import UsageError
from pda_cli.models.names import view_names
from pda_cli.report.keys import Column, Group, letters_of
from pda_cli.report.labels import AVERAGE, benchmark_title, method_title
from pda_cli.report.layout import Heading, Layout, is_usual
from pda_cli.report.published import Published, built_in
from pda_cli.report.table import Cell, Row, Table

PAPERS_BACKBONE = "alexnet"


def with_published(table: Table, group: Group, headings: Sequence[Heading], layout: Layout) -> Table:
    asked = {*layout.methods, *(choice.method for choice in layout.rows)}
    ours = [entry for entry in built_in() if layout.published and (not asked or entry.method in asked)]
    entries = [*sorted(ours, key=lambda entry: layout.rank(entry.method)), *layout.own_published]
    credits: dict[str, int] = {}
    rows = []
    for entry in filter(lambda entry: _fits(entry, group), entries):
        cells = [_cell(entry, heading) for heading in headings]
        if any(cell.mean is not None and not heading.again for cell, heading in zip(cells, headings, strict=True)):
            number = credits.setdefault(entry.credit, len(credits) + 1)
            rows.append(Row(f"{method_title(entry.method)} (published [{number}])", entry.method, cells, True))
    notes = [f"[{number}] Published, not measured here: {credit}." for credit, number in credits.items()]
    return replace(table, rows=table.rows + rows, notes=table.notes + notes)


def _fits(entry: Published, group: Group) -> bool:
    benchmarks = ("", name_key(group.benchmark), name_key(benchmark_title(group.benchmark)))
    backbone = entry.backbone and name_key("+".join(view_names(entry.backbone)))
    return name_key(entry.benchmark) in benchmarks and backbone in ("", name_key(group.backbone)) and not group.weights


def _cell(entry: Published, heading: Heading) -> Cell:
    """A published average stands only beside the very tasks that it is the mean of."""
    if not heading.columns or not all(map(is_usual, heading.columns)):
        return Cell()
    cells = [entry.cell(column) for column in heading.columns]
    if not heading.average:
        return cells[0]
    return entry.average if len(cells) == len(entry.tasks) and all(c.mean is not None for c in cells) else Cell()


def check_placed(entries: Sequence[Published], places: Sequence[tuple[Group, Column]]) -> list[str]:
    """A message for each of the user's rows that fits no table. One whose letters fit two benchmarks is refused."""
    messages = []
    for entry in entries:
        fitting = {
            group.benchmark
            for group, column in places
            if _fits(entry, group) and _cell(entry, Heading((column,))).mean is not None
        }
        if len(fitting) > 1:
            raise UsageError(
                f"The published row {entry.method!r} fits {' and '.join(sorted(fitting))}. Give it a benchmark."
            )
        if not fitting:
            messages.append(
                f"The published row {entry.method!r} is left out: no run has its backbone and a standard task of its."
            )
    return messages


def paper_tables(tables: Sequence[Table]) -> list[Table]:
    """The SAN paper's table for each of these tables' benchmarks, unless one of them holds all of it already."""
    found = []
    for benchmark in dict.fromkeys(table.benchmark for table in tables):
        entries = [entry for entry in built_in() if (entry.benchmark, entry.backbone) == (benchmark, PAPERS_BACKBONE)]
        alike = [table for table in tables if (table.benchmark, table.network) == (benchmark, PAPERS_BACKBONE)]
        held = [sum(cell.mean is not None for row in t.rows if row.published for cell in row.cells) for t in alike]
        if entries and max(held, default=0) < len(entries) * (len(BENCHMARKS[benchmark].tasks) + 1):
            found.append(_paper_table(benchmark, entries))
    return found


def _paper_table(benchmark: str, entries: list[Published]) -> Table:
    letters, tasks = letters_of(benchmark), list(entries[0].tasks)
    rows = [
        Row(
            method_title(entry.method),
            entry.method,
            [replace(cell, form=".2f") for cell in (*(entry.tasks[task] for task in tasks), entry.average)],
            published=True,
        )
        for entry in entries
    ]
    return Table(
        f"{benchmark_title(benchmark)}: the SAN paper's table, as published on AlexNet",
        benchmark,
        PAPERS_BACKBONE,
        [*(f"{letters[task.source]} → {letters[task.target]}" for task in tasks), AVERAGE],
        rows,
        [f"Published, not measured here: {entries[0].credit}. Accuracy in percent, on the standard target classes."],
    )
