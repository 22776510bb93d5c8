"""Each method's first losses are pinned, so that no change moves a result unnoticed.

When a change is meant to, raise the revision that covers it and run with PDA_PIN_TRACES=1, without xdist.
"""

import json
import os
from pathlib import Path

import pytest
from helpers import ROOT, TRAINED
from PIL import Image

TRACES = ROOT / "tests/fixtures/traces.json"


@pytest.fixture(scope="module")
def toy(toy, tmp_path_factory):
    """Images are ordered by their bytes, and a PNG's bytes change with Pillow's version. A BMP's do not."""
    folder = tmp_path_factory.mktemp("bitmaps")
    for image in toy.source.parent.rglob("*.png"):
        copy = folder / image.relative_to(toy.source.parent).with_suffix(".bmp")
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.open(image).save(copy)
    return type(toy)(folder / toy.source.name, folder / toy.target.name)


@pytest.mark.parametrize("tune", ["head", "full"])
@pytest.mark.parametrize("method", TRAINED)
def test_the_losses_are_as_pinned(pda, toy, method, tune):
    more = ["--set", "critic_steps=3"] if method in ("ar", "arpm") else []
    run_dir = pda(*toy.train(method, "--set", "evaluations=1", *more, steps=8, tune=tune)).json["run_dir"]
    lines = [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]
    trace = {f"{name} at {line['step']}": value for line in lines for name, value in line.get("losses", {}).items()}
    trace["target entropy"] = lines[-1]["evaluation"]["entropy"]
    pinned = json.loads(TRACES.read_text())
    if os.environ.get("PDA_PIN_TRACES"):
        pinned[f"{method} {tune}"] = {name: float(f"{value:.5g}") for name, value in trace.items()}
        TRACES.write_text(json.dumps(pinned, indent=1) + "\n")
    assert trace == pytest.approx(pinned[f"{method} {tune}"], rel=5e-3, abs=1e-4)
