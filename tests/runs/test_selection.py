"""Which checkpoint each rule picks."""

from pathlib import Path

import numpy as np
import torch
from helpers import rows
from hypothesis import given
from hypothesis import strategies as st
from report.stored import add, add_outputs, history, shown

from pda_cli.engine.training.criteria import source_fit
from pda_cli.runs.folder import Run
from pda_cli.runs.selection import one_shot_accuracy, select


@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0, 100), st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_label_free_rules_never_read_the_labels(points):
    keys = ("step", "accuracy", "one_shot", "entropy", "snd")
    one, other = (history(*((i, p[side], p[side], *p[2:]) for i, p in enumerate(points)), keys=keys) for side in (0, 1))
    for rule in ("last", "entropy", "snd"):
        assert select(one, rule)["step"] == select(other, rule)["step"]
        assert select(one, rule)["accuracy"] <= select(one, "oracle")["accuracy"]


def test_label_free_rules_wait_until_the_source_is_fitted():
    points = [(1, 90, 5.6, 0.06), (2, 70, 4.0, 0.5), (3, 80, 3.2, 0.8), (4, 85, 3.1, 0.9), (5, 85, 3.0, 0.7)]
    keys = ("step", "accuracy", "snd", "source_fit")
    assert select(history(*points, keys=keys), "snd")["step"] == 3
    assert select(history(*points, keys=keys), "oracle")["step"] == 1
    assert select(history(*points, (6, 85, 3.3, 0.4), keys=keys), "snd")["step"] == 6  # adapting cost it some fit
    unlogged = [dict(zip(keys[:3], point, strict=False)) for point in points[:4]]
    assert select(unlogged, "snd")["step"] == 3


def test_a_flat_prediction_has_no_fit_however_few_the_classes():
    labels = torch.tensor([0, 1])
    assert (source_fit(torch.zeros(2, 2), labels), source_fit(99 * torch.eye(2), labels)) == (0, 1)


def test_one_shot_reads_the_first_image_of_each_class_and_no_stranger():
    labels = np.array([-1, 2, 0, 2, 0, 5])
    assert one_shot_accuracy(labels, np.array([0, 2, 0, 9, 9, 5])) == 100
    assert one_shot_accuracy(labels, np.array([0, 9, 9, 2, 0, 5])) == 100 * (1 / 3)
    assert one_shot_accuracy(None, labels) is None


def test_one_shot_serves_runs_that_did_not_log_it_and_is_in_every_title(pda):
    path = add("san", history((1, 50, 0, 0), (2, 75, 0, 0)))
    add_outputs(path, [0, 1, 0, 1], {1: [0, 1, 7, 7], 2: [0, 7, 0, 1]})
    damaged = add("dan", 60)
    done = pda("report", "--select", "One_Shot", "--format", "csv")
    assert [row["step"] for row in rows(done.out)] == ["1", ""] and damaged.name in done.err
    (title,) = shown(pda, "--select", "one-shot", "--caption", "Mine")
    assert title == "Mine, ONE-SHOT (picked with one target label a class)"


def test_training_logs_what_the_rules_need(pda, toy):
    run = Run.read(Path(pda(*toy.train("source-only", steps=30)).json["run_dir"]))
    early, *_, last = run.result.evaluations
    predictions = run.predictions()
    firsts = [predictions.names.index(name) for name in run.record.target_classes]
    assert last["one_shot"] == 100 * np.mean(predictions.predicted[firsts] == predictions.labels[firsts])
    assert 0 <= early["source_fit"] < last["source_fit"] <= 1
