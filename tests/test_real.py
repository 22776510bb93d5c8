"""The core commands on real Office-31. PDA_TEST_OFFICE31 names its archive or folder; the weights are downloaded."""

import os
import random
import shutil
from pathlib import Path

import pytest
from helpers import predictions, rows

pytestmark = pytest.mark.real
# The smallest ImageNet network at half size keeps this to about a minute.
NETWORK = ["--backbone", "resnet18.tv_in1k", "--set", "image_size=112", "--tune", "head", "--json"]


def test_download_train_and_report(pda, home):
    assert "other bytes" not in pda("download", "office31", "--from", os.environ["PDA_TEST_OFFICE31"]).err
    task = ["--source", "amazon", "--target", "webcam", "--target-classes", 10]
    made = pda("split", *task, "--json").json
    assert (made["n_source"], made["n_target"]) == (2817, 295)
    trained = {
        method: pda("train", "--method", method, *task, *NETWORK).json for method in ("source-only", "san", "sieve")
    }
    accuracy = {row["method"]: float(row["accuracy"]) for row in rows(pda("report", "--format", "csv").out)}
    assert accuracy["source-only"] > 50 and min(accuracy["san"], accuracy["sieve"]) > accuracy["source-only"] + 5
    assert pda("evaluate", trained["san"]["run_id"], "--json").json["accuracy"] == accuracy["san"]

    # The same images, flat and under random names, get the same labels.
    named, rng = predictions(trained["san"]["run_dir"]), random.Random(0)
    Path("flat").mkdir()
    copies = {row["path"]: str(Path("flat", f"{rng.getrandbits(64):x}.jpg").absolute()) for row in named}
    for original, copy in copies.items():
        shutil.copy(original, copy)
    flat = pda("train", "--method", "san", "--source", "amazon", "--target", "flat", *NETWORK).json
    expected = {copies[row["path"]]: (row["predicted"], row["confidence"]) for row in named}
    assert {row["path"]: (row["predicted"], row["confidence"]) for row in predictions(flat["run_dir"])} == expected
