"""What every figure shares: its size, fonts, colours and files."""

import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pda_cli.report.keys import Variant
from pda_cli.report.paired import BASELINE

# parse_math is off so that a name with dollar signs stays text.
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
BLUE, RED, GREY = "#2166ac", "#c0392b", "#b8bec6"
# One for each built-in method, so that it has the same colour in every report. The most used get the plainest.
COLOURS = {
    BASELINE: "black",
    "zero-shot": "#8c8c8c",
    "dan": "#8c564b",
    "revgrad": "#ff7f0e",
    "rtn": "#bcbd22",
    "adda": "#e377c2",
    "san-selective": "#9ecae1",
    "san-entropy": "#17becf",
    "san": "#1f77b4",
    "pada": "#2ca02c",
    "iwan": "#98df8a",
    "etn": "#c49c94",
    "safn": "#ffbb78",
    "ba3us": "#9467bd",
    "shot": "#e6b400",
    "jumbot": "#c5b0d5",
    "mpot": "#393b79",
    "ar": "#ff9896",
    "arpm": "#00695c",
    "sieve": "#d62728",
}
PLUGIN_COLOURS = ["#ff00aa", "#00d084", "#6200ea", "#7b1e3a", "#556b2f", "#0040ff"]
MARKERS, DASHES = "os^Dv<>pXh*", ["-", "--", ":", "-."]
Drawn = Iterator[tuple[str, str, Figure]]  # names, captions and figures


@dataclass(frozen=True)
class Chart:
    name: str  # fit for a file
    caption: str
    benchmark: str
    network: str
    figure: Figure

    def render(self, kind: str) -> bytes:
        out = BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a script that the font lacks shows as boxes
            self.figure.savefig(out, format=kind, dpi=130, bbox_inches="tight")
        return out.getvalue()


class Pens:
    """A method keeps its colour through a report. Its rows differ in their dashes and markers."""

    def __init__(self, methods: Iterable[str]) -> None:
        self.others = sorted(set(methods) - COLOURS.keys())

    def of(self, row: Variant, among: Iterable[Variant]) -> dict[str, Any]:
        method = row.method
        colour = COLOURS.get(method) or PLUGIN_COLOURS[self.others.index(method) % len(PLUGIN_COLOURS)]
        first = [*COLOURS, *self.others].index(method)
        nth = [other for other in among if other.method == method].index(row)
        marker = MARKERS[(first + nth) % len(MARKERS)]
        return {"color": colour, "linestyle": DASHES[nth % len(DASHES)], "marker": marker, "markersize": 3.5}


def panels(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, np.ndarray]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def wrapped(label: str, width: int = 34) -> str:
    return textwrap.fill(label, width, break_on_hyphens=False)


def line_panel(labels: Sequence[str]) -> tuple[Figure, Axes]:
    """Tall enough for a legend of these."""
    lines = sum(wrapped(label).count("\n") + 1 for label in labels)
    figure, ((axes,),) = panels(8, max(3.6, 0.4 + 0.2 * lines))
    return figure, axes


def add_legend(figure: Figure, axes: Axes, labels: Sequence[str]) -> None:
    # Given outright, because Matplotlib would drop a label that starts with an underscore.
    figure.legend(axes.lines, [wrapped(label) for label in labels], loc="outside right upper", frameon=False)
