"""Figures that look inside single runs: class weights, embeddings and confusions."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from pda_cli.methods.lookup.registry import METHODS
from pda_cli.report.charts import BLUE, GREY, RED, Drawn, panels, wrapped
from pda_cli.report.labels import column_label
from pda_cli.report.layout import View, column_order
from pda_cli.report.scores import Score
from pda_cli.runs.folder import EMBEDDINGS, Run
from pda_cli.runs.scoring import label_indices

WEIGHTED = ("san", "pada", "sieve")
EMBEDDED = ("dan", "revgrad", "rtn", "san")
CONFUSED = ("source-only", "revgrad", "san", "sieve")
MOST_PANELS, MOST_NAMES, MOST_ACROSS = 6, 70, 4
PALE = (0.85, 0.86, 0.88, 1)


def _showcase(view: View, usual: Sequence[str], asked: bool, labelled: bool = False) -> list[Score]:
    """A run of each method at its lowest seed, on the first task that has the most of them.

    The methods are those that the user asked for. Otherwise they are the `usual` ones and the user's own.
    """
    scores = [score for score in view.scores if score.run.result and (score.column.target_classes or not labelled)]
    if not asked and any(score.variant.method in usual for score in scores):
        scores = [score for score in scores if score.variant.method in usual or score.variant.method not in METHODS]
    if not scores:
        return []
    column = max(column_order(scores), key=lambda c: len({s.variant.method for s in scores if s.column == c}))
    first: dict[str, Score] = {}
    for row in view.rows:
        if own := [score for score in scores if (score.variant, score.column) == (row, column)]:
            first.setdefault(row.method, min(own, key=lambda score: (score.repeat.draw or 0, score.repeat.seed)))
    spared = [method for method in first if method in METHODS][max(0, MOST_PANELS - len(first.keys() - METHODS)) :]
    return [score for method, score in first.items() if asked or method not in spared]


def weights(view: View, asked: bool) -> Drawn:
    shown = _showcase(view, WEIGHTED, asked)
    figure, grid = panels(9, 1.3 + 1.3 * len(shown), len(shown))
    for axes, score in zip(grid[:, 0], shown, strict=True):
        classes, present = score.run.record.source_classes, set(score.run.record.target_classes)
        colours = [BLUE if name in present or not present else GREY for name in classes]
        axes.bar(range(len(classes)), score.run.evaluation()["class_weights"], color=colours)
        axes.set_title(wrapped(view.labels[score.variant], 110), loc="left")
        axes.set(ylabel="Weight", xticks=[], xlim=(-1, len(classes)))
    if len(classes) <= MOST_NAMES:
        axes.set_xticks(
            range(len(classes)), [name[:24] for name in classes], rotation=60, ha="right", rotation_mode="anchor"
        )
        for label, colour in zip(axes.get_xticklabels(), colours, strict=True):
            label.set_color(colour if colour == BLUE else "#6b7280")
    marked = " Blue marks the classes that the target really holds." if present else ""
    yield (
        "class-weights",
        f"Learned class weights, {column_label(score.column)}, scaled to a mean of 1.{marked}",
        figure,
    )


def embeddings(view: View, asked: bool) -> Drawn:
    shown = _showcase(view, EMBEDDED, asked)
    bands = 1 if len(shown) <= MOST_PANELS else -(-len(shown) // MOST_ACROSS)
    across = -(-len(shown) // bands)
    figure, grid = panels(2.4 * across + 0.6, 5 * bands, 2 * bands, across)
    pairs = [pair for band in grid.reshape(bands, 2, across) for pair in band.T]
    for axes in (axes for pair in pairs[len(shown) :] for axes in pair):
        axes.remove()
    for index, ((by_class, by_domain), score) in enumerate(zip(pairs, shown, strict=False)):
        _scatter(score.run, by_class, by_domain)
        by_class.set_title(wrapped(view.labels[score.variant], 30))
        for axes, name in ((by_class, "By class"), (by_domain, "By domain")):
            axes.set(xticks=[], yticks=[], ylabel="" if index % across else name)
            axes.spines[:].set(visible=True, color=GREY)
    caption = (
        f"t-SNE of a sample of embeddings, {column_label(score.column)}. By class, those outside the target are pale. "
        "By domain, the source is blue and the target red."
    )
    yield "tsne", caption, figure


def _scatter(run: Run, by_class: Axes, by_domain: Axes) -> None:
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    sample, images, record = run.arrays(EMBEDDINGS), run.images(), run.record
    points = np.concatenate([sample["source"], sample["target"]]).astype(np.float32)
    if len(points) < 5 or points.shape[1] < 2 or not np.ptp(points, axis=0).any():
        by_class.text(0.5, 0.5, "Too few distinct points", ha="center", transform=by_class.transAxes)
        return
    with threadpool_limits(1):  # its threads spin as they wait, and beside a running sweep that takes minutes
        plane = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=0).fit_transform(points)
    labels = [label for side in ("source", "target") for label in images[side]["labels"][: len(sample[side])]]
    palette = matplotlib.colormaps["tab10" if len(record.target_classes) <= 10 else "tab20"]
    colour = {name: palette(i % palette.N) for i, name in enumerate(record.target_classes or record.source_classes)}
    x, y = plane.T
    by_class.scatter(x, y, s=5, linewidths=0, c=[colour.get(label, PALE) for label in labels])
    by_domain.scatter(x, y, s=5, linewidths=0, c=[BLUE] * len(sample["source"]) + [RED] * len(sample["target"]))


def confusions(view: View, asked: bool) -> Drawn:
    if not (shown := _showcase(view, CONFUSED, asked, labelled=True)):
        return
    across = min(2, len(shown))
    down = -(-len(shown) // across)
    figure, grid = panels(4.6 * across, 4.2 * down, down, across)
    for axes in grid.flat[len(shown) :]:
        axes.remove()
    for axes, score in zip(grid.flat, shown, strict=False):
        _confusion(score.run, axes)
        axes.set_title(wrapped(view.labels[score.variant], 40))
    caption = (
        f"Confusion matrices at the last step, {column_label(score.column)}: true classes down, predictions across."
    )
    yield "confusion", caption, figure


def _confusion(run: Run, axes: Axes) -> None:
    predictions, names = run.predictions(), run.record.target_classes
    place = np.full(len(predictions.classes), len(names))  # one last column for every other class
    place[label_indices(names, predictions.classes)] = range(len(names))
    counts = np.zeros((len(names), len(names) + 1))
    truth, guesses = predictions.of_source_classes()
    np.add.at(counts, (place[truth], place[guesses]), 1)
    shares = counts / counts.sum(1, keepdims=True)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(names) <= 31:
        short, size = [name[:24] for name in names], 8 if len(names) <= 15 else 6
        axes.set_yticks(range(len(names)), short, fontsize=size)
        turned = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(names) + 1), [*short, "(any other)"], minor=False, fontsize=size, **turned)
    if len(names) <= 15:
        for i, j in np.argwhere(counts):
            colour = "white" if shares[i, j] > 0.5 else "black"
            axes.text(j, i, f"{counts[i, j]:.0f}", ha="center", va="center", fontsize=7, color=colour)
