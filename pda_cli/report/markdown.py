"""Tables as Markdown. Names stay text."""

import re
from collections.abc import Sequence

from pda_cli.report.table import Cell, Table


def markdown_text(text: str) -> str:
    # An underscore inside a word starts no emphasis.
    return re.sub(r"([\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(cell: Cell) -> str:
    return f"**{cell}**" if cell.best else markdown_text(str(cell))


def to_markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        rule = "|---|" + ("---|" if table.words else "--:|") * len(table.columns)
        lines = [_line(["Method", *map(markdown_text, table.columns)]), rule]
        for row in table.rows:
            label = f"*{markdown_text(row.label)}*" if row.published else markdown_text(row.label)
            lines.append(_line([label, *map(_cell, row.cells)]))
        parts += [f"### {markdown_text(table.title)}", "\n".join(lines), *map(markdown_text, table.notes)]
    return "\n\n".join(parts) + "\n"
