"""Tables as Markdown, LaTeX and CSV. Names stay text in each."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from pda_cli.files import csv_text
from pda_cli.report.frame import COLUMNS
from pda_cli.report.tables import Cell, Table

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ these would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
}
# The letters that pdfLaTeX sets with T1 fonts and no other package.
_LATIN = re.compile(r"[ -~À-ÖØ-öø-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž]")


def to_csv(frame: pd.DataFrame) -> str:
    shown = frame[COLUMNS].astype(object)
    return csv_text(COLUMNS, shown.where(shown.notna(), None).itertuples(index=False))


def markdown_text(text: str) -> str:
    # An underscore inside a word starts no emphasis.
    return re.sub(r"([\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def to_markdown(tables: Sequence[Table]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    parts = []
    for table in tables:
        lines = [line(["Method", *map(markdown_text, table.columns)]), "|---|" + "--:|" * len(table.columns)]
        for row in table.rows:
            label = f"*{markdown_text(row.label)}*" if row.published else markdown_text(row.label)
            lines.append(line([label, *(f"**{cell}**" if cell.best else str(cell) for cell in row.cells)]))
        parts += [f"### {markdown_text(table.title)}", "\n".join(lines), *map(markdown_text, table.notes)]
    return "\n\n".join(parts) + "\n"


def latex_text(text: str) -> str:
    """Other scripts need XeLaTeX and a font, so under pdfLaTeX they show as code points instead of stopping it."""

    def escape(char: str) -> str:
        if char in _LATEX or _LATIN.match(char):
            return _LATEX.get(char, char)
        return rf"\pdachar{{{char if char.isprintable() else ''}}}{{{ord(char):04X}}}"

    return re.sub("-(?=-)", "-{}", "".join(map(escape, " ".join(unicodedata.normalize("NFC", text).split()))))


def _latex_cell(cell: Cell) -> str:
    return rf"\textbf{{{latex_text(str(cell))}}}" if cell.best else latex_text(str(cell))


def to_latex(tables: Sequence[Table]) -> str:
    """A whole document. Each `table` environment can be pasted into a paper that loads booktabs and graphicx."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
        r"\ifdefined\Umathcode\newcommand\pdachar[2]{#1}\else\newcommand\pdachar[2]{U+#2}\fi",
        r"\begin{document}",
    ]
    for table in tables:
        body = []
        for index, row in enumerate(table.rows):
            if index == 0 or row.published != table.rows[index - 1].published:
                body.append(r"\midrule")
            label = rf"\textit{{{latex_text(row.label)}}}" if row.published else f"{{{latex_text(row.label)}}}"
            body.append(" & ".join([label, *map(_latex_cell, row.cells)]) + r" \\")
        lines += [
            r"\begin{table}[!ht]",
            r"\centering",
            rf"\caption{{{latex_text(' '.join([table.title + '.', *table.notes]))}}}",
            r"\medskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            r"\toprule",
            " & ".join(["Method", *map(latex_text, table.columns)]) + r" \\",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            r"\clearpage" if len(tables) > 10 else "",  # LaTeX holds only so many floats at once
        ]
    return "\n".join([*lines, r"\end{document}"]) + "\n"
