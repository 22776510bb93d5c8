"""Which tables a report holds, and in what order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pda_cli.console import say
from pda_cli.errors import UsageError
from pda_cli.report.ablation import ablation_tables
from pda_cli.report.against import against_tables
from pda_cli.report.cited import check_placed, paper_tables
from pda_cli.report.filters import find_method, items
from pda_cli.report.layout import Layout, RowChoice, parse_columns
from pda_cli.report.losses import selection_tables
from pda_cli.report.searches import Results
from pda_cli.report.table import Table
from pda_cli.report.tables import result_tables
from pda_cli.report.winners import read_winners, trial_tables, winner_tables
from pda_cli.runs.folder import Run


@dataclass(frozen=True)
class Study:
    """Tables that take the place of the usual ones."""

    ablation: str | None = None  # a method
    against: str | None = None  # a setting

    def __bool__(self) -> bool:
        return bool(self.ablation or self.against)


def named_parts(
    runs: Sequence[Run], methods: str | None, rows: Sequence[str], columns: str | None, settings: Path | None
) -> dict[str, Any]:
    """The fields of a `Layout` that the user gives as text, with each method's name as the runs have it."""
    winners = {}
    for name, values in (read_winners(settings) if settings else {}).items():
        with suppress(UsageError):  # the file may cover methods that are not in this report
            winners[find_method(name, runs)] = values
    if settings and not winners:
        raise UsageError(f"None of the methods in {settings} has a run here.")
    return {
        "methods": [find_method(name, runs) for name in items("method", methods)] if methods else [],
        "rows": [row._replace(method=find_method(row.method, runs)) for row in map(RowChoice.parse, rows)],
        "columns": [] if columns is None else parse_columns(items("column", columns)),
        "settings": winners,
    }


def report_tables(results: Results, layout: Layout, study: Study, extras: bool) -> list[Table]:
    tables = ablation_tables(results, layout, study.ablation) if study.ablation else []
    tables += against_tables(results, layout, study.against) if study.against else []
    if not study:
        tables = result_tables(results, layout)
        for message in check_placed(layout.own_published, list({(s.group, s.column) for s in results.scores})):
            say(message)
    if not tables:
        raise UsageError("No table has what --columns and --metric ask for. Leave them out to see what there is.")
    papers = paper_tables(tables) if extras and layout.published and not study else []
    winners = [] if study else winner_tables(results, layout)
    return tables + winners + (trial_tables(results, layout) if layout.trials else []) + papers


def loss_tables(results: Results, layout: Layout, study: Study) -> list[Table]:
    """They read every task's labels, which a choice on some tasks sets out not to do."""
    return [] if study or results.selection.on is not None else selection_tables(results, layout)


def captioned(tables: Sequence[Table], captions: Sequence[str], labels: Sequence[str]) -> list[Table]:
    """The first table takes the first caption and label, and so on."""
    if (most := max(len(captions), len(labels))) > len(tables):
        raise UsageError(f"There are {most} captions or labels for {len(tables)} table(s).")
    for label in labels:
        if not re.fullmatch(r"[A-Za-z0-9:._/+-]+", label) or labels.count(label) > 1:
            raise UsageError(f"Give each table its own label, of letters, digits and : . _ / + -, not {label!r}.")
    tables = list(tables)
    for index, caption in enumerate(captions):
        tables[index] = replace(tables[index], subject=caption.strip() or tables[index].subject)
    for index, label in enumerate(labels):
        tables[index] = replace(tables[index], label=label)
    return tables
