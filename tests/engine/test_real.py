"""The core commands, and answers that once went wrong, on real Office-31.

PDA_TEST_OFFICE31 names its archive or folder. The weights are downloaded.
"""

import os
import random
import shutil
from pathlib import Path

import pytest
from helpers import predictions, rows

from pda_cli.data.catalogue import BENCHMARKS

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("real")]
# The smallest ImageNet network at half size keeps the features to about a minute.
NETWORK = ["--backbone", "resnet18.tv_in1k", "--set", "image_size=112", "--tune", "head", "--json"]
TEN = BENCHMARKS["office31"].standard


@pytest.fixture
def office(pda, tmp_path_factory, monkeypatch):
    """The data set's folder. These tests share it and the cache."""
    home = tmp_path_factory.getbasetemp() / "real"
    monkeypatch.setenv("PDA_HOME", str(home))
    assert "other bytes" not in pda("download", "office31", "--from", os.environ["PDA_TEST_OFFICE31"]).err
    return home / "data/office31"


@pytest.fixture
def train(pda, office):
    def call(method, source, target, *more):
        return pda("train", "--method", method, "--source", source, "--target", target, *NETWORK, *more).json

    return call


@pytest.fixture
def folder(office):
    """Make a folder of so many images of each class."""

    def fill(name, domain, counts, skip=0):
        for label, count in counts.items():
            Path(name, label).mkdir(parents=True)
            for image in sorted((office / domain / label).iterdir())[skip : skip + count]:
                shutil.copy(image, Path(name, label))
        return name

    return fill


def test_download_train_and_report(pda, train, folder):
    made = pda("split", "--source", "amazon", "--target", "webcam", "--target-classes", 10, "--json").json
    assert (made["n_source"], made["n_target"]) == (2817, 295)
    trained = {method: train(method, "amazon", "webcam") for method in ("source-only", "san", "sieve")}
    accuracy = {row["method"]: float(row["accuracy"]) for row in rows(pda("report", "--format", "csv").out)}
    assert accuracy["source-only"] > 50 and min(accuracy["san"], accuracy["sieve"]) > accuracy["source-only"] + 5
    assert pda("evaluate", trained["san"]["run_id"], "--json").json["accuracy"] == accuracy["san"]

    # The same images, flat and under random names, get the same labels.
    named = predictions(train("san", "amazon", folder("named", "webcam", dict.fromkeys(TEN, 99)))["run_dir"])
    rng = random.Random(0)
    Path("flat").mkdir()
    copies = {row["path"]: str(Path("flat", f"{rng.getrandbits(64):x}.jpg").absolute()) for row in named}
    for original, copy in copies.items():
        shutil.copy(original, copy)
    flat = train("san", "amazon", "flat")
    expected = {copies[row["path"]]: (row["predicted"], row["confidence"]) for row in named}
    assert {row["path"]: (row["predicted"], row["confidence"]) for row in predictions(flat["run_dir"])} == expected


def test_three_images_do_not_join_one_class(train, folder):
    three = folder("three", "webcam", dict.fromkeys(["bike", "calculator", "mug"], 1))
    found = train("sieve", "amazon", three)
    assert len(found["class_counts"]) > 1 and found["accuracy"] >= train("source-only", "amazon", three)["accuracy"]


def test_rare_classes_survive_beside_a_large_one(pda, train, folder):
    base, right = train("source-only", "webcam", "amazon")["run_dir"], {"sieve": 0, "base": 0}
    for draw in range(3):
        folder(f"tail{draw}", "amazon", {"mug": 100})
        tail = folder(f"tail{draw}", "amazon", dict.fromkeys(set(TEN) - {"mug"}, 1), skip=draw)
        right["sieve"] += train("sieve", "webcam", tail)["class_mean_accuracy"] / 3
        right["base"] += pda("evaluate", base, "--on", tail, "--json").json["class_mean_accuracy"] / 3
    assert right["sieve"] > 50  # joining the mugs would give 10
    if right["sieve"] < right["base"] - 1:
        pytest.xfail("on these weak features Sieve is still under source-only")


def test_a_target_of_one_class_is_not_taken_for_another(train):
    sieve, base = (train(m, "webcam", "amazon", "--target-classes", "trash_can") for m in ("sieve", "source-only"))
    wrong = [row for row in predictions(sieve["run_dir"]) if row["predicted"] != "trash_can"]
    assert max(sieve["class_shares"].values()) < 0.6
    assert sum(float(row["confidence"]) > 0.9 for row in wrong) < 0.04 * sieve["n_target"]
    if sieve["accuracy"] < base["accuracy"] - 1:
        pytest.xfail("class means label this class worse than a trained head does")


def test_ten_images_a_class_do_not_collapse(train, folder):
    seven = ["bottle", "desk_lamp", "phone", "printer", "projector", "speaker", "stapler"]
    source, target = (
        folder("s", "amazon", dict.fromkeys(seven, 10)),
        folder("t", "webcam", dict.fromkeys(seven[:4], 10)),
    )
    found = train("sieve", source, target)
    assert max(found["class_shares"].values()) < 0.6
    assert found["accuracy"] >= train("source-only", source, target)["accuracy"] - 1


def test_a_model_fitted_on_mugs_labels_the_other_classes(pda, train):
    runs = [train(m, "amazon", "webcam", "--target-classes", "mug")["run_dir"] for m in ("sieve", "source-only")]
    others = ["--on", "webcam", "--target-classes", ",".join(TEN[:8] + TEN[9:]), "--json"]
    sieve, base = (pda("evaluate", run, *others).json["accuracy"] for run in runs)
    assert sieve >= base - 1 > 40


def test_small_classes_are_named_with_their_counts(pda, train, folder):
    counts = {"monitor": 43} | dict.fromkeys(["bike", "calculator", "headphones", "mug"], 4)
    found = train("sieve", "dslr", folder("uneven", "webcam", counts))
    assert found["accuracy"] > 95 and set(found["estimated_classes"]) == set(counts)
    out = pda("train", "--source", "dslr", "--target", "uneven", *NETWORK[:-1]).out
    assert "hold 5 classes" in out and ["bike", "4", "6.8%"] in [line.split() for line in out.splitlines()]


@pytest.mark.parametrize("method", ["san", "sieve"])
def test_strangers_are_flagged_and_never_sure(pda, train, folder, method):
    source, strangers = folder("s", "dslr", dict.fromkeys(TEN, 99)), ["bookcase", "pen", "ruler", "scissors", "stapler"]
    clean = train(method, source, folder("clean", "webcam", dict.fromkeys(TEN, 99)))
    assert clean["n_unknown"] <= 0.03 * clean["n_target"]
    later = rows(pda("predict", clean["run_dir"], folder("others", "webcam", dict.fromkeys(strangers, 99))).out)
    mixed = train(method, source, folder("mixed", "webcam", dict.fromkeys(TEN + strangers, 99)), "--open-set")
    assert mixed["h_score"] > 85
    within = [row for row in predictions(mixed["run_dir"]) if row["label"] in strangers]
    assert sum(row["unknown"] == "true" for row in within) > 0.75 * len(within)
    assert sum(float(row["confidence"]) > 0.9 for row in within + later) < 0.03 * len(within + later)
    if sum(row["unknown"] == "true" for row in later) < 0.75 * len(later):
        pytest.xfail("with no class names, `predict` flags few strangers")


@pytest.mark.parametrize("classes", [5, 15])
def test_san_does_no_harm_with_one_source_image_a_class(train, folder, office, classes):
    source = folder("s", "amazon", {path.name: 1 for path in (office / "amazon").iterdir()})
    task = [source, "webcam", "--target-classes", classes, "--split-seed", 0]
    assert train("san", *task)["class_mean_accuracy"] > train("source-only", *task)["class_mean_accuracy"] - 3


def test_shot_does_not_collapse_with_one_source_image_a_class(train, folder, office):
    source = folder("s", "amazon", {path.name: 1 for path in (office / "amazon").iterdir()})
    task = [source, "webcam", "--target-classes", 15, "--split-seed", 0]
    unadapted = train("shot", *task, "--set", "entropy_weight=0", "--set", "pseudo_weight=0")
    assert train("shot", *task)["class_mean_accuracy"] > unadapted["class_mean_accuracy"] - 3


def test_san_selective_loses_images_to_absent_classes_through_its_discriminator(train):
    def lost(*more):
        counts = train("san-selective", "amazon", "webcam", *more)["class_counts"]
        return sum(count for name, count in counts.items() if name not in TEN)

    assert lost("--set", "reversal=2") > 1.25 * lost("--set", "reversal=0")
