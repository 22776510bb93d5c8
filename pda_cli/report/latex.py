"""Tables as LaTeX that needs only booktabs and graphicx. Names stay text."""

import re
import unicodedata
from collections.abc import Sequence

from pda_cli.report.table import Cell, Table

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon"
_SYMBOLS = {"→": "rightarrow", "±": "pm", "≥": "geq", "≤": "leq", "×": "times", "Δ": "Delta"} | {
    chr(ord("α") + index): name for index, name in enumerate(f"{_GREEK} phi chi psi omega".split()) if name != "o"
}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ these would be read as its options
    **{char: f"$\\{name}$" for char, name in _SYMBOLS.items()},
    **{char: rf"\textsuperscript{{{digit}}}" for digit, char in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    # A paper may use the default font encoding, which lacks these.
    **{char: rf"{{\fontencoding{{T1}}\selectfont {char}}}" for char in '"ÐÞðþĄąĐđĘęĮįŊŋŲų'},
    **{char: char for char in "–—‘’“”…"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
# The letters that pdfLaTeX sets with no package.
_LATIN = re.compile(r"[ -~À-ÖØ-öø-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-ž]")
_PDACHAR = r"\ifdefined\Umathcode\providecommand\pdachar[2]{#1}\else\providecommand\pdachar[2]{U+#2}\fi"
_PREAMBLE = [
    r"\documentclass{article}",
    r"\usepackage[T1]{fontenc}",
    r"\usepackage[margin=2cm]{geometry}",
    r"\usepackage{booktabs,graphicx}",
    r"\begin{document}",
]
MOST_FLOATS = 10  # LaTeX holds only so many at once
MOST_ROWS = 36  # on one page


def latex_text(text: str) -> str:
    """Other scripts need XeLaTeX and a font, so under pdfLaTeX they show as code points instead of stopping it."""

    def escape(char: str) -> str:
        if char in _LATEX or _LATIN.match(char):
            return _LATEX.get(char, char)
        return rf"\pdachar{{{char if char.isprintable() else ''}}}{{{ord(char):04X}}}"

    return re.sub("-(?=-)", "-{}", "".join(map(escape, " ".join(unicodedata.normalize("NFC", text).split()))))


def _cell(cell: Cell) -> str:
    text = latex_text(str(cell))
    text = text if cell.mean is None else text.replace("-", "$-$")
    return rf"\textbf{{{text}}}" if cell.best else text


def _table(table: Table) -> list[str]:
    body = []
    for index, row in enumerate(table.rows):
        if index == 0 or row.published != table.rows[index - 1].published:
            body.append(r"\midrule")
        label = rf"\textit{{{latex_text(row.label)}}}" if row.published else f"{{{latex_text(row.label)}}}"
        cells = [label, *map(_cell, row.cells)]
        if table.words:
            cells[-1] = rf"\parbox[t]{{0.5\linewidth}}{{\raggedright {cells[-1]}\strut}}"
        body.append(" & ".join(cells) + r" \\")
    columns = ("l" if table.words else "r") * len(table.columns)
    caption = table.title + ("" if table.title.endswith((".", "?", "!")) else ".")
    return [
        r"\begin{table}[!ht]",
        r"\centering",
        rf"\caption{{{latex_text(' '.join([caption, *table.notes]))}}}",
        *([rf"\label{{{table.label}}}"] if table.label else []),
        r"\medskip",
        *([r"\scriptsize"] if len(table.rows) > MOST_ROWS else []),
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{columns}}}",
        r"\toprule",
        " & ".join(["Method", *map(latex_text, table.columns)]) + r" \\",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]


def to_latex(tables: Sequence[Table], bare: bool = False) -> str:
    """A whole document or, with `bare`, only the tables, for a paper to \\input."""
    gap = "\n\\clearpage\n" if len(tables) > MOST_FLOATS else "\n\n"
    body = gap.join("\n".join(_table(table)) for table in tables)
    lines = [*[_PDACHAR] * (r"\pdachar{" in body), body]
    if bare:
        return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *lines]) + "\n"
    return "\n".join([*_PREAMBLE, *lines, r"\end{document}"]) + "\n"
