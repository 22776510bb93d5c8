"""Feature matrices as domains, and benchmarks of one's own."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import TRAINED, predictions, put, rows
from scipy.io import savemat

from pda_cli import api
from pda_cli.data import matrices
from pda_cli.data.matrices import read_matrix


def domain(seed, classes=4, each=15, width=40):
    means, rng = np.random.default_rng(0).normal(size=(12, width)), np.random.default_rng(seed + 1)
    labels = np.arange(classes * each) % classes
    return (means[labels] + 0.4 * rng.normal(size=(len(labels), width)) + 0.2 * seed).astype("float32"), labels


@pytest.fixture
def files():
    for name, (features, labels) in (("s", domain(0)), ("t", domain(1, 2))):
        np.savez(name, features=features, labels=labels)
    return ["--source", "s.npz", "--target", "t.npz"]


@pytest.mark.parametrize("method", TRAINED)
def test_every_head_method_trains_on_features(pda, files, method):
    trained = pda("train", "--method", method, *files, "--steps", 30, "--json").json
    assert (trained["backbone"], trained["tune"]) == ("features", "head") and trained["accuracy"] > 80
    assert pda("evaluate", trained["run_id"], "--json").json["least_confident"] == trained["least_confident"]
    again = rows(pda("predict", trained["run_id"], "t.npz").out)
    assert [row["predicted"] for row in again] == [row["predicted"] for row in predictions(trained["run_dir"])]


X, Y = domain(0)
NAMES = [str(label) for label in Y]


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("a.mat", {"fts": X.astype(float), "labels": Y[:, None].astype("uint8")}),
        ("a.mat", {"fts": X, "labels": Y[None].astype(float)}),
        ("a.MAT", {"X": X.T, "Y": Y}),
        ("a.mat", {"feas": scipy.sparse.csc_matrix(X.astype(float)), "label": np.array(NAMES, object)}),
        ("a.npz", {"Features": X[..., None, None], "labels": np.eye(4)[Y], "extra": np.array([{}])}),
        ("a.npz", {"features": X, "labels": np.array(NAMES, "S")}),
    ],
)
def test_matrices_as_people_save_them(name, arrays):
    savemat(name, arrays, appendmat=False) if "mat" in name.lower() else np.savez_compressed(name, **arrays)
    matrix = read_matrix(Path(name))
    assert np.array_equal(matrix.rows, X) and matrix.labels == NAMES


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": X, "labels": np.array([Trap()] * 60)}, "astype(str)"),
        ({"features": X, "labels": Y[:7]}, "7 labels for 60 rows"),
        ({"features": X, "labels": np.where(Y == 3, np.nan, Y)}, "label of row 3 is nan"),
        ({"features": X, "train_labels": Y}, "If train_labels holds them"),
        ({"features": X, "y_true": Y}, "If y_true holds them"),
        ({"features": X, "labels": ["nan"] * 60}, "label of row 0"),
        ({"rows": X}, "It has: rows"),
        ({"features": X[0]}, "a row for each item"),
        ({"features": X[:, :9], "labels": Y}, "9 features a row, where 40"),
    ],
)
def test_bad_matrices_name_the_cause(pda, files, arrays, message):
    np.savez("t", **arrays)
    with pytest.raises(api.PdaError) as raised:
        api.train("sieve", "s.npz", "t.npz")
    assert message in str(raised.value) and not Path("unpickled").exists()


def test_columns_in_another_order_and_unlike_numbering_are_refused():
    import pandas as pd

    table = pd.DataFrame(X).add_prefix("f")
    with pytest.raises(api.PdaError, match="in its order: f0, f1"):
        api.train("sieve", (table, Y), table[table.columns[::-1]])
    with pytest.raises(api.PdaError, match="from 0 or from 1"):
        api.train("sieve", (X, np.eye(4)[Y]), (X[Y < 2], Y[Y < 2] + 1))


def test_what_features_cannot_do_is_refused(pda, toy, files, monkeypatch):
    for more, message in [
        ("--tune=full", "--tune head"),
        ("--method=zero-shot", "but zero-shot"),
        ("--backbone=clip", "Leave out"),
    ]:
        assert message in pda("train", *files, more, code=2).err
    assert (
        "must be features too" in pda("train", "--source", "s.npz", "--target", toy.target, "--unlabelled", code=2).err
    )
    assert "not images" in pda("predict", pda("train", *files, "--json").json["run_id"], toy.target, code=2).err
    assert "cannot be read as a feature file" in pda("split", *files[:3], put(Path("cut.mat"), b"MATLAB"), code=1).err
    monkeypatch.setattr(matrices, "MAX_VALUES", 100)
    assert "over the limit" in pda("split", *files, code=1).err


def test_arrays_give_what_files_give_and_a_bad_row_keeps_its_place(files):
    source, (target, truth) = domain(0), domain(1, 2)
    stored, run = api.train("sieve", "s.npz", "t.npz"), api.train("sieve", source, (torch.tensor(target), list(truth)))
    assert api.predict(run, target).confidence.equals(api.predict(stored, "t.npz").confidence)
    assert api.evaluate(run, (target, truth))["accuracy"] == run.accuracy == 100
    assert api.load_model(run)(torch.tensor(target)).argmax(1).tolist() == truth.tolist()
    target[11, 0] = np.nan
    labelled = predictions(api.train("san", source, target, steps=30).path)
    assert [row["predicted"] for row in labelled] == [str(k) if i != 11 else "" for i, k in enumerate(truth)]


@pytest.mark.parametrize("width", [2, 60])
def test_columns_in_any_units_and_classes_along_one_ray(width):
    def side(seed, classes):
        rng, labels = np.random.default_rng(seed), np.arange(30 * classes) % classes
        rows = 5 + labels[:, None] * np.resize([1, 1, -1], width) + rng.normal(0, 0.1, (len(labels), width))
        rows[:, 0] = rows[:, 0] * 1e6 if width == 2 else rng.normal(0, 1e6, len(rows))
        return rows, labels

    assert api.train("sieve", side(0, 4), side(1, 3)).accuracy > 90


@pytest.mark.parametrize(("method", "suffix"), [("sieve", "npz"), ("san", "mat")])
def test_written_features_give_the_images_predictions(pda, toy, method, suffix):
    shutil.copytree(toy.target, "photos")
    put(Path("photos/red/cut.png"), b"no")
    for name, folder in (("s", toy.source), ("t", "photos")):
        pda("features", folder, "--backbone", "small-cnn", "--out", f"{name}.{suffix}")
    common = ["train", "--method", method, "--steps", 20, "--device", "cpu", "--json"]
    images = pda(*common, *toy.task("photos"), "--backbone", "small-cnn").json

    def answers(table):
        return [[row[key] for key in ("path", "predicted", "confidence", "unknown")] for row in table]

    for target in (f"t.{suffix}", "photos"):
        run = pda(*common, "--source", f"s.{suffix}", "--target", target).json
        assert answers(predictions(run["run_dir"])) == answers(predictions(images["run_dir"]))
    assert answers(rows(pda("predict", images["run_id"], f"t.{suffix}").out)) == answers(predictions(images["run_dir"]))
    np.savez("theirs", features=X)
    assert "did not write it" in pda("features", "photos", "--out", "theirs.npz", code=2).err


@pytest.fixture
def suite():
    Path("suite").mkdir()
    for seed, name in enumerate(("lab", "Field", "web")):
        features, labels = domain(seed, 12, 6)
        savemat(f"suite/{name}.mat", {"fts": features, "labels": labels + 1})
    Path("suite/README.txt").write_text("three domains")
    return ["--methods", "sieve", "--workers", 1]


def header(pda):
    return [
        cell.strip()
        for cell in next(line for line in pda("report", "--format", "markdown").out.splitlines() if "|" in line).split(
            "|"
        )[2:-1]
    ]


def test_a_folder_of_domains_is_a_benchmark(pda, suite):
    assert "suite, features, tune head" in pda("sweep", "--benchmark", "./suite", *suite).out
    pairs = ["Field 12 → lab", "Field 12 → web", "lab 12 → Field", "lab 12 → web", "web 12 → Field", "web 12 → lab"]
    assert header(pda) == [f"{pair} 12" for pair in pairs] + ["Avg"]
    assert "finished before" in pda("train", "--benchmark", "suite", "--source", "field", "--target", "web").err
    chosen = pda(
        "split", "--benchmark", "suite", "--source", "lab", "--target", "web", "--target-classes", 3, "--json"
    ).json
    assert chosen["target_classes"] == ["1", "2", "3"] and chosen["benchmark"] == "suite"


@pytest.mark.parametrize("standard", ["2", '["1", 2]', '"2, 1"'])
def test_a_toml_file_names_domains_tasks_and_classes(pda, suite, standard):
    domains = '[domains]\nL = "suite/lab.mat"\nW = "suite/web.mat"\nF = "suite/Field.mat"'
    Path("b.toml").write_text(f'Name = "Mine"\ntasks = ["w:l", "L -> F"]\ntarget-classes = {standard}\n{domains}')
    pda("sweep", "--benchmark", "b.toml", "--tasks", "l:f", *suite)
    assert header(pda) == ["L 12 → F 2", "Avg"] and rows(pda("report", "--format", "csv").out)[0]["benchmark"] == "Mine"
    put(Path("sub/sweep.toml"), b'benchmark = "../b.toml"')
    assert "1 to do" in pda("sweep", "sub/sweep.toml", *suite).err
    assert header(pda) == ["W 12 → L 2", "L 12 → F 2", "Avg"] and "0 to do" in pda("sweep", "b.toml", *suite).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[domains]\na = ""', "must be a path"),
        ("taks = []", "nearest is 'tasks'"),
        ('tasks = ["lab:wbe"]', "nearest is 'web'"),
        ('domains = ["lab.mat"]', "2 to 100"),
    ]
    + [
        ("target_classes = 99", "shares 12"),
        ("target_classes = 0", "list of one or more"),
        ('domains = ["lab.mat", "x"]', "neither a path"),
    ],
)
def test_bad_benchmark_files_name_the_cause(pda, suite, text, message):
    Path("suite/benchmark.toml").write_text(text)
    assert message in pda("sweep", "--benchmark", "suite", *suite, code=2).err


def test_a_benchmark_of_image_folders(pda, toy):
    for name in ("a", "b"):
        shutil.copytree(toy.target, f"pacs/{name}")
    assert "./pacs" in pda("sweep", "--benchmark", "pacs", code=2).err
    done = pda("sweep", "--benchmark", "./pacs", "--methods", "sieve", "--backbone", "small-cnn", "--workers", 1)
    assert "pacs (own)" in done.out and "Avg" in done.out and "also in the source" in done.err
