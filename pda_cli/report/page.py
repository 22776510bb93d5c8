"""One self-contained HTML page: no request leaves it."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment

from pda_cli import __version__
from pda_cli.report.charts import Chart
from pda_cli.report.labels import benchmark_title, caveat, method_title
from pda_cli.report.searches import Selection
from pda_cli.report.table import Table
from pda_cli.runs.selection import LABELS_USED


def to_html(
    tables: Sequence[Table],
    losses: Sequence[Table],
    charts: Sequence[Chart],
    runs: int,
    selection: Selection,
    faults: list[str],
) -> str:
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    )
    filters = {
        "benchmark": {table.benchmark: benchmark_title(table.benchmark) for table in tables if table.benchmark},
        "backbone": {table.network: table.network for table in tables},
        "method": {row.method: method_title(row.method) for table in tables for row in table.rows if not row.published},
    }
    figures = [(chart, *(base64.b64encode(chart.render(kind)).decode() for kind in ("png", "pdf"))) for chart in charts]
    return template.render(
        tables=tables,
        losses=losses,
        figures=figures,
        filters=filters,
        runs=runs,
        caveat=caveat(selection),
        uses_labels=selection.rule in LABELS_USED,
        faults=faults,
        version=__version__,
    )
