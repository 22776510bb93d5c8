"""The values that each figure plots."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from report.stored import TASKS, add, add_outputs, history, runs
from scipy import stats

from pda_cli.methods.lookup.registry import METHODS
from pda_cli.report.charts import BLUE, COLOURS, GREY
from pda_cli.report.contents import Study
from pda_cli.report.figures import build_charts
from pda_cli.report.layout import Layout
from pda_cli.report.searches import Results


def charts(against=None, **layout):
    built = build_charts(Results.of(runs()), Layout(**layout), Study(against=against))
    return {chart.name.removeprefix("office31-resnet50-head-"): chart for chart in built}


def lines(chart):
    labels = [text.get_text() for text in chart.figure.legends[0].texts]
    return dict(zip(labels, chart.figure.axes[0].lines, strict=True))


def bars(chart):
    (axes,) = chart.figure.axes
    return {label.get_text(): bar.get_width() for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)}


def test_gains_are_paired():
    base, ours = [70, 80, 90, 60], [72, 85, 91, 64]
    for seed in range(4):
        add("source-only", base[seed], seed=seed), add("san", ours[seed], seed=seed)
    add("san", 0, seed=9)  # it has no partner
    gain = charts()["gain"]
    (((low, _), (high, _)),) = gain.figure.axes[0].collections[0].get_segments()
    assert bars(gain) == {"SAN (n=4)": 3}
    assert (low, high) == pytest.approx(tuple(stats.ttest_rel(ours, base).confidence_interval()))


def test_gains_rank_only_rows_that_cover_the_same_tasks():
    for index, task in enumerate(TASKS):
        add("source-only", 50, task), add("san", 52 + index, task), add("dan", 49, task)
    add("pada", 99)
    gain = charts()["gain"]
    assert bars(gain) == {"DAN (n=6)": -1, "SAN (n=6)": 4.5} and gain.caption.endswith("a task: PADA.")


def test_a_gain_is_over_the_baseline_with_the_most_of_the_same_overrides():
    add("source-only", 50), add("source-only", 60, overrides={"lr": 0.5})
    add("dan", 70, overrides={"flip": False}), add("san", 70, overrides={"lr": 0.5, "flip": False})
    assert bars(charts()["gain"]) == {"DAN (flip=false) (n=1)": 20, "SAN (flip=false lr=0.5) (n=1)": 10}


def test_curves_hold_means_and_a_method_keeps_its_colour():
    add("dan", 10)
    for method in ("san", "a.py:Mine"):
        for count, subset in ((10, "standard"), (20, "20"), (31, "31")):
            for seed in (0, 2):
                points = history((5, 40 + seed, 0, 0), (9, 100 - count + seed, 0, 0))
                add(method, points, classes=count, subset=subset, seed=seed)
    drawn = charts()
    counts, errors = lines(drawn["class-count-amazon-webcam"]), lines(drawn["error"])
    assert counts["SAN"].get_xydata().tolist() == [[10, 91], [20, 81], [31, 70]]
    assert errors["SAN"].get_xydata().tolist() == [[5, 59], [9, 9]] and list(errors) == ["DAN", "SAN", "Mine"]
    assert all(counts[name].get_color() == errors[name].get_color() for name in ("SAN", "Mine"))


def test_no_two_rows_look_alike():
    for method in [*METHODS, "a.py:A", "b.py:B"]:
        add(method, 50)
    add("san", 60, overrides={"lr": 0.5})
    drawn = lines(charts()["error"])
    assert len({to_hex(line.get_color()) for line in drawn.values()}) == len(METHODS) + 2 == len(COLOURS) + 2
    assert drawn["SAN"].get_linestyle() != drawn["SAN (lr=0.5)"].get_linestyle()


@pytest.mark.parametrize(
    ("values", "places", "scale"),
    [
        ((0.02, 0.03), [0.01, 0.02, 0.03], "linear"),
        ((0.1, 1.0), [0.01, 0.1, 1], "log"),
        ((0.0, 1.0), [0, 1, 2], "linear"),
    ],
)
def test_accuracy_against_a_setting(values, places, scale):
    add("san", 51)
    for value in values:
        add("san", 50 + value * 10, overrides={"lr": value})
    (chart,) = charts(against="lr").values()
    accuracies = [accuracy for _, accuracy in sorted([(0.01, 51), *((value, 50 + value * 10) for value in values)])]
    assert lines(chart)["SAN"].get_xydata().T.tolist() == [places, accuracies]
    assert chart.figure.axes[0].get_xscale() == scale


def test_portraits_show_the_runs_own_values_and_the_users_methods():
    weights, title = np.linspace(2, 0, 31), "A method with a very long name that would run over its panel"
    for method, more in (("san", {}), ("etn", {}), ("a.py:Mine", {"title": title})):
        add_outputs(add(method, 50, classes=2, **more), [0, 0, 0, 1], {9: [0, 1, 7, 1]}, weights)
    drawn = charts()
    weighted, confused = drawn["class-weights"].figure.axes[0], drawn["confusion"].figure.axes[0]
    assert [bar.get_height() for bar in weighted.patches] == weights.tolist()
    assert [to_hex(bar.get_facecolor()) for bar in weighted.patches[:3]] == [BLUE, BLUE, GREY]
    assert confused.images[0].get_array().tolist() == [[1 / 3, 1 / 3, 1 / 3], [0, 1, 0]]

    def titles(chart):
        return [axes.title for axes in chart.figure.axes if axes.get_title()]

    tsne = drawn["tsne"]
    assert [" ".join(text.get_text().split()) for text in titles(tsne)] == ["SAN", title]
    assert len(tsne.figure.axes[0].collections[0].get_offsets()) == 8
    FigureCanvasAgg(tsne.figure).draw()
    assert titles(tsne)[1].get_window_extent().x1 <= tsne.figure.bbox.x1
    assert [text.get_text() for text in titles(charts(methods=["etn", "san", "a.py:Mine"])["tsne"])][:2] == [
        "ETN",
        "SAN",
    ]
