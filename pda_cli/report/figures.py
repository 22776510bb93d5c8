"""The paper's figures, and a few more, drawn from run folders."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pda_cli.console import say
from pda_cli.errors import PdaError
from pda_cli.report.frame import TABLE, labelled, long_frame
from pda_cli.report.gains import paired_gains
from pda_cli.report.tables import column_order, method_rank, row_order, title_of
from pda_cli.runs.folder import EMBEDDINGS, Run
from pda_cli.runs.scoring import label_indices

# parse_math is off so that a name with dollar signs stays text.
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
BLUE, RED, GREY = "#2166ac", "#c0392b", "#b8bec6"
EMBEDDED = ("dan", "revgrad", "rtn", "san")
CONFUSED = ("source-only", "revgrad", "san", "sieve")
MOST_PANELS, MOST_NAMES = 6, 70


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
            self.figure.savefig(out, format=kind, dpi=130)
        return out.getvalue()


Drawn = Iterator[tuple[str, str, Figure]]
Runs = dict[str, Run]


def build_charts(runs: Sequence[Run], rule: str = "last") -> list[Chart]:
    finished = {run.id: run for run in runs if run.result}
    if not finished:
        return []
    charts: list[Chart] = []
    drawers: list[Callable[[pd.DataFrame, Runs], Drawn]] = [
        _gains,
        _class_counts,
        _curves,
        _weights,
        _embeddings,
        _confusions,
    ]
    for (benchmark, network, tune), group in labelled(long_frame(finished.values(), rule)).groupby(TABLE):
        for draw in drawers:
            try:
                with matplotlib.rc_context(STYLE):
                    for name, caption, figure in draw(group, finished):
                        slug = re.sub(r"[^a-z0-9]+", "-", f"{benchmark} {network} {tune} {name}".lower())
                        if any(chart.name == slug for chart in charts):  # names in other scripts reduce to the same
                            slug += f"-{len(charts)}"
                        charts.append(
                            Chart(slug, f"{title_of(benchmark, network, tune)}. {caption}", benchmark, network, figure)
                        )
            except PdaError as error:  # a damaged run costs its figure, not the report
                say(str(error))
    return charts


def _figure(width: float, height: float, rows: int = 1, columns: int = 1) -> tuple[Figure, np.ndarray]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _line_style(index: int, method: str) -> dict[str, object]:
    if method == "source-only":
        return {"color": "black", "linestyle": "--"}
    return {
        "color": f"C{(index - 1) % 10}",
        "linestyle": "-",
        "marker": "os^Dv<>"[index % 7],
        "markersize": 3.5,
    }


def _legend(figure: Figure, axes: Axes, labels: list[str]) -> None:
    # Given outright, because Matplotlib would drop a label that starts with an underscore.
    figure.legend(axes.lines, labels, loc="outside right upper", frameon=False)


def _showcase(frame: pd.DataFrame, prefer: Sequence[str] = ()) -> pd.DataFrame:
    """A run for each row on the first task, at the lowest seed; the preferred methods alone if there are any."""
    frame = frame[frame.method.isin(prefer)] if frame.method.isin(prefer).any() else frame
    first = frame[frame.column == column_order(frame).column.iloc[0]]
    first = first.assign(rank=first.method.map(method_rank)).sort_values(["rank", "row", "draw", "seed"])
    return first.drop_duplicates("method").head(MOST_PANELS)


def _gains(frame: pd.DataFrame, runs: Runs) -> Drawn:
    standard = frame[frame.subset == "standard"]
    gains = paired_gains(standard if len(standard) else frame).sort_values("gain")
    if gains.empty:
        return
    figure, ((axes,),) = _figure(7, 1 + 0.26 * len(gains))
    places = range(len(gains))
    axes.barh(
        places,
        gains.gain,
        xerr=gains.margin.fillna(0),
        color=np.where(gains.gain < 0, RED, BLUE),
        error_kw={"linewidth": 0.8},
    )
    axes.set_yticks(places, [f"{row} (n={n})" for row, n in zip(gains.row, gains.pairs, strict=True)])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("Points of accuracy over source-only")
    yield "gain", "Gain over source-only in n paired runs, with a 95% interval. Red is negative transfer.", figure


def _class_counts(frame: pd.DataFrame, runs: Runs) -> Drawn:
    nested = frame[frame.subset.str.fullmatch(r"standard|all|\d+") & frame.accuracy.notna() & (frame.version == 1)]
    for (source, target), task in nested.groupby(["source", "target"]):
        counts = task.groupby("row").target_classes.nunique()
        order = [(method, row) for method, row in row_order(task) if counts[row] > 2 or counts[row] == counts.max()]
        if counts.max() < 3:
            continue
        figure, ((axes,),) = _figure(7, 3.6)
        for number, (method, row) in enumerate(order):
            stats = task[task.row == row].groupby("target_classes").accuracy.agg(["mean", "std"]).fillna(0)
            (line,) = axes.plot(stats.index, stats["mean"], **_line_style(number, method))
            axes.fill_between(
                stats.index,
                stats["mean"] - stats["std"],
                stats["mean"] + stats["std"],
                color=line.get_color(),
                alpha=0.12,
                lw=0,
            )
        axes.set(xlabel="Classes in the target", ylabel="Accuracy (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.invert_xaxis()
        _legend(figure, axes, [row for _, row in order])
        caption = (
            f"Accuracy against the number of target classes, {source} → {target}. Bands are one standard deviation."
        )
        yield f"class-count {source} {target}", caption, figure


def _curves(frame: pd.DataFrame, runs: Runs) -> Drawn:
    frame = frame[frame.target_classes > 0]
    if frame.empty:
        return
    column = column_order(frame).column.iloc[0]
    task = frame[frame.column == column]
    order = row_order(task)
    figure, ((axes,),) = _figure(8, max(3.6, 0.22 * len(order)))
    for number, (method, row) in enumerate(order):
        results = [runs[run_id].result for run_id in task[task.row == row].run_id]
        points = pd.DataFrame([point for result in results if result for point in result.evaluations])
        error = 100 - points.groupby("step").accuracy.mean()
        axes.plot(error.index, error, **_line_style(number, method))
    axes.set(xlabel="Step", ylabel="Target error (%)")
    axes.set_ylim(bottom=0)
    _legend(figure, axes, [row for _, row in order])
    yield (
        "error",
        f"Test error against steps, {column}, averaged over runs. A closed-form method is a point at step 0.",
        figure,
    )


def _weights(frame: pd.DataFrame, runs: Runs) -> Drawn:
    shown = _showcase(frame, ("san", "pada", "sieve"))
    figure, panels = _figure(9, 1.3 + 1.3 * len(shown), len(shown))
    for axes, entry in zip(panels[:, 0], shown.itertuples(), strict=True):
        run = runs[entry.run_id]
        classes, present = run.record.source_classes, set(run.record.target_classes)
        colours = [BLUE if name in present or not present else GREY for name in classes]
        axes.bar(range(len(classes)), run.evaluation()["class_weights"], color=colours)
        axes.set_title(entry.row, loc="left")
        axes.set(ylabel="Weight", xticks=[], xlim=(-1, len(classes)))
    if len(classes) <= MOST_NAMES:
        axes.set_xticks(
            range(len(classes)), [name[:24] for name in classes], rotation=60, ha="right", rotation_mode="anchor"
        )
        for label, colour in zip(axes.get_xticklabels(), colours, strict=True):
            label.set_color(colour if colour == BLUE else "#6b7280")
    marked = " Blue marks the classes that the target really holds." if present else ""
    yield "class-weights", f"Learned class weights, {entry.column}, scaled to a mean of 1.{marked}", figure


def _embeddings(frame: pd.DataFrame, runs: Runs) -> Drawn:
    from sklearn.manifold import TSNE

    shown = _showcase(frame, EMBEDDED)
    figure, panels = _figure(2.4 * len(shown) + 0.6, 5, 2, len(shown))
    for (by_class, by_domain), entry in zip(panels.T, shown.itertuples(), strict=True):
        run = runs[entry.run_id]
        sample, images, record = run.arrays(EMBEDDINGS), run.images(), run.record
        points = np.concatenate([sample["source"], sample["target"]]).astype(np.float32)
        if len(points) < 5 or points.shape[1] < 2 or not np.ptp(points, axis=0).any():
            return
        plane = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=0).fit_transform(points)
        labels = [label for side in ("source", "target") for label in images[side]["labels"][: len(sample[side])]]
        palette = matplotlib.colormaps["tab10" if len(record.target_classes) <= 10 else "tab20"]
        colour = {name: palette(i % palette.N) for i, name in enumerate(record.target_classes or record.source_classes)}
        by_class.scatter(*plane.T, s=5, linewidths=0, c=[colour.get(label, (0.85, 0.86, 0.88, 1)) for label in labels])
        by_domain.scatter(*plane.T, s=5, linewidths=0, c=[BLUE] * len(sample["source"]) + [RED] * len(sample["target"]))
        by_class.set_title(entry.row)
        for axes in (by_class, by_domain):
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color=GREY)
    panels[0, 0].set_ylabel("By class")
    panels[1, 0].set_ylabel("By domain")
    caption = (
        f"t-SNE of a sample of embeddings, {entry.column}. Above, classes outside the target are pale. "
        "Below, the source is blue and the target red."
    )
    yield "tsne", caption, figure


def _confusions(frame: pd.DataFrame, runs: Runs) -> Drawn:
    frame = frame[frame.target_classes > 0]
    if frame.empty:
        return
    shown = _showcase(frame, CONFUSED)
    across = min(2, len(shown))
    down = -(-len(shown) // across)
    figure, panels = _figure(4.6 * across, 4.2 * down, down, across)
    for axes in panels.flat[len(shown) :]:
        axes.remove()
    for axes, entry in zip(panels.flat, shown.itertuples(), strict=False):
        run = runs[entry.run_id]
        predictions, names = run.predictions(), run.record.target_classes
        place = np.full(len(predictions.classes), len(names))  # one last column for every other class
        place[label_indices(names, predictions.classes)] = range(len(names))
        counts = np.zeros((len(names), len(names) + 1))
        truth, guesses = predictions.of_source_classes()
        np.add.at(counts, (place[truth], place[guesses]), 1)
        axes.imshow(counts / counts.sum(1, keepdims=True), cmap="Blues", vmin=0, vmax=1)
        axes.set_title(entry.row)
        if len(names) <= 31:
            short, size = [name[:24] for name in names], 8 if len(names) <= 15 else 6
            axes.set_yticks(range(len(names)), short, fontsize=size)
            axes.set_xticks(
                range(len(names) + 1),
                [*short, "(any other)"],
                rotation=60,
                ha="right",
                rotation_mode="anchor",
                fontsize=size,
            )
        if len(names) <= 15:
            for i, j in np.argwhere(counts):
                dark = counts[i, j] > counts[i].sum() / 2
                axes.text(
                    j,
                    i,
                    f"{counts[i, j]:.0f}",
                    ha="center",
                    va="center",
                    fontsize=7,
                    color="white" if dark else "black",
                )
    yield (
        "confusion",
        f"Confusion matrices at the last step, {entry.column}: true classes down, predictions across.",
        figure,
    )
