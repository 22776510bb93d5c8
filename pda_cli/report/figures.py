"""Figures that summarise a table's runs, and the list of all a report's figures."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from pda_cli.console import say
from pda_cli.errors import PdaError
from pda_cli.report import portraits
from pda_cli.report.against import Curves, find_curves
from pda_cli.report.cells import task_cell
from pda_cli.report.charts import BLUE, RED, STYLE, Chart, Drawn, Pens, add_legend, line_panel, panels, wrapped
from pda_cli.report.contents import Study
from pda_cli.report.keys import Group, grouped, value_order
from pda_cli.report.labels import caveat, column_label, group_title, network_label
from pda_cli.report.layout import Layout, View, column_order, is_nested, is_usual, views
from pda_cli.report.paired import paired_gains
from pda_cli.report.searches import Results
from pda_cli.report.table import Cell
from pda_cli.report.tables import METRICS

LOG_SPAN = 10  # values whose largest is over this many times their least go on a logarithmic axis


def build_charts(results: Results, layout: Layout, study: Study) -> list[Chart]:
    pens = Pens(score.variant.method for score in results.scores)
    jobs: list[tuple[Group, Drawn]] = []
    if study.against:
        found = find_curves(results, layout, study.against)
        jobs += [(curves.view.group, _against(curves, pens, layout.metric or "accuracy")) for curves in found]
    asked = bool(layout.methods or layout.rows)
    drawers: list[Callable[[View], Drawn]] = [_gains, *(partial(draw, pens=pens) for draw in (_class_counts, _errors))]
    drawers += [partial(draw, asked=asked) for draw in (portraits.weights, portraits.embeddings, portraits.confusions)]
    for view in [] if study else views(results, layout):
        jobs += [(view.group, draw(view)) for draw in drawers if any(score.run.result for score in view.scores)]

    charts: list[Chart] = []
    for group, drawn in jobs:
        network = network_label(group.backbone, group.weights)
        title = ", ".join(filter(None, [group_title(group), caveat(results.selection)]))
        try:
            with matplotlib.rc_context(STYLE):
                for name, caption, figure in drawn:
                    slug = re.sub(r"[^a-z0-9]+", "-", f"{group.benchmark} {network} {group.tune} {name}".lower())
                    if any(chart.name == slug for chart in charts):  # names in other scripts reduce to the same
                        slug += f"-{len(charts)}"
                    charts.append(Chart(slug, f"{title}. {caption}", group.benchmark, network, figure))
        except PdaError as error:  # a damaged run costs its figure, not the report
            say(str(error))
    return charts


def _gains(view: View) -> Drawn:
    gains, left_out = paired_gains([score for score in view.scores if is_usual(score.column)] or view.scores)
    if not gains:
        return
    rows = sorted(gains, key=lambda row: gains[row].mean)
    labels = [wrapped(f"{view.labels[row]} (n={gains[row].runs})", 44) for row in rows]
    figure, ((axes,),) = panels(7, 0.8 + len(rows) * (0.1 + 0.16 * max(label.count("\n") + 1 for label in labels)))
    means = [gains[row].mean for row in rows]
    colours = [RED if mean < 0 else BLUE for mean in means]
    margins = [gains[row].margin or 0 for row in rows]
    axes.barh(range(len(rows)), means, xerr=margins, color=colours, error_kw={"linewidth": 0.8})
    axes.set_yticks(range(len(rows)), labels)
    axes.margins(y=0.02)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("Points of accuracy over source-only")
    caption = (
        "Gain over source-only (with the row's overrides, if it ran with them) in n paired runs on the same tasks, "
        "with a 95% interval. Red is negative transfer."
    )
    if left_out:
        caption += f" Left out for lack of a task: {', '.join(view.labels[row] for row in left_out)}."
    yield "gain", caption, figure


def _plot_cells(axes: Axes, cells: Mapping[float, Cell], pen: Mapping[str, object]) -> None:
    """A line through the means, in a band of one standard deviation."""
    points = sorted((place, cell.mean, cell.spread or 0) for place, cell in cells.items() if cell.mean is not None)
    places, means, spreads = np.array(points).reshape(-1, 3).T
    (line,) = axes.plot(places, means, **pen)  # type: ignore[arg-type]
    axes.fill_between(places, means - spreads, means + spreads, color=line.get_color(), alpha=0.12, lw=0)


def _class_counts(view: View, pens: Pens) -> Drawn:
    nested = [score for score in view.scores if is_nested(score.column) and score.value() is not None]
    for (source, target), scores in grouped(nested, lambda s: (s.column.source, s.column.target)).items():
        rows = {
            row: counts
            for row, own in grouped(scores, lambda score: score.variant).items()
            if len(counts := grouped(own, lambda score: score.column.target_classes)) > 2
        }
        if not rows:
            continue
        labels = [view.labels[row] for row in rows]
        figure, axes = line_panel(labels)
        for row, counts in rows.items():
            _plot_cells(axes, {count: task_cell(own) for count, own in counts.items()}, pens.of(row, view.rows))
        axes.set(xlabel="Classes in the target", ylabel="Accuracy (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.invert_xaxis()
        add_legend(figure, axes, labels)
        caption = (
            f"Accuracy against the number of target classes, {source} → {target}. Bands are one standard deviation."
        )
        yield f"class-count {source} {target}", caption, figure


def _errors(view: View, pens: Pens) -> Drawn:
    scored = [score for score in view.scores if score.run.accuracy is not None]
    if not scored:
        return
    column = column_order(scored)[0]
    rows = grouped((score for score in scored if score.column == column), lambda score: score.variant)
    labels = [view.labels[row] for row in rows]
    figure, axes = line_panel(labels)
    for row, scores in rows.items():
        points = [point for score in scores if score.run.result for point in score.run.result.evaluations]
        steps = sorted(grouped(points, lambda point: point["step"] or 0).items())
        errors = [100 - fmean(point["accuracy"] or 0 for point in own) for _, own in steps]
        axes.plot([step for step, _ in steps], errors, clip_on=False, **pens.of(row, view.rows))
    axes.set(xlabel="Step", ylabel="Target error (%)")
    axes.set_ylim(bottom=0)
    add_legend(figure, axes, labels)
    caption = f"Test error against steps, {column_label(column)}, averaged over runs."
    yield "error", f"{caption} A closed-form method is a point at step 0.", figure


def _against(curves: Curves, pens: Pens, metric: str) -> Drawn:
    labels = [curves.view.labels[row] for row in curves.cells]
    figure, axes = line_panel(labels)
    numbers = [value_order(value)[0] for value in curves.values]
    wide = np.isfinite(numbers).all() and max(numbers) > LOG_SPAN * min(filter(None, numbers), default=np.inf)
    # Words have no scale, and zero has no place on a logarithmic one. Those values stand at even steps.
    even = not np.isfinite(numbers).all() or (wide and min(numbers) <= 0)
    places = dict(zip(curves.values, range(len(numbers)) if even else numbers, strict=True))
    for row, cells in curves.cells.items():
        _plot_cells(axes, {places[value]: cell for value, cell in cells.items()}, pens.of(row, curves.cells))
    if wide and not even:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xticks(list(places.values()), list(places), rotation=45 if len(places) > 7 else 0)
    what = METRICS[metric] or "accuracy"
    axes.set(xlabel=curves.key, ylabel=f"{what[0].upper()}{what[1:]} (%)")
    add_legend(figure, axes, labels)
    caption = f"Against {curves.key}. Each point is {curves.scope}, and bands are one standard deviation."
    yield f"against {curves.key}", caption, figure
