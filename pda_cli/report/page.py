"""One self-contained HTML page: no request leaves it."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment

from pda_cli import __version__
from pda_cli.report.figures import Chart
from pda_cli.report.tables import Table


def to_html(
    tables: Sequence[Table],
    selection: Sequence[Table],
    charts: Sequence[Chart],
    runs: int,
    rule: str,
    faults: list[str],
) -> str:
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    )
    filters = {
        "benchmark": list(dict.fromkeys(table.benchmark for table in tables)),
        "backbone": list(dict.fromkeys(table.network for table in tables)),
        "method": list(dict.fromkeys(row.method for table in tables for row in table.rows if not row.published)),
    }
    figures = [(chart, *(base64.b64encode(chart.render(kind)).decode() for kind in ("png", "pdf"))) for chart in charts]
    return template.render(
        tables=tables,
        selection=selection,
        figures=figures,
        filters=filters,
        runs=runs,
        rule=rule,
        faults=faults,
        version=__version__,
    )
