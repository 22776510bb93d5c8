"""`--from-run`, and source stages that a sweep's runs share."""

import shutil
from pathlib import Path

import pytest
from helpers import draw_domain, rows, same_weights
from safetensors.torch import load_file

from pda_cli import api
from pda_cli.engine.training import loop


def onward(method, run, target, *more):
    return ["train", "--method", method, "--from-run", run["run_id"], "--target", target, "--json", *more]


def weights(run):
    return load_file(Path(run["run_dir"], "model.safetensors"))


@pytest.mark.parametrize("tune", ["head", "full"])
@pytest.mark.parametrize("first", ["source-only", "shot"])
def test_shot_needs_no_source_images(pda, toy, home, first, tune):
    shutil.copytree(toy.source, "shop")
    earlier = pda(*toy.train(first, source="shop", tune=tune, steps=60)).json
    shutil.rmtree("shop")
    shutil.rmtree(home / "cache")
    draw_domain(Path("new"), ["red", "blue", "cyan"], 14, seed=5, light=0.85, noise=40)
    adapted = pda(*onward("shot", earlier, "new", "--steps", 10))
    assert "no images" in adapted.err and adapted.json["accuracy"] > 90 and adapted.json["tune"] == tune
    before, after = weights(earlier), weights(adapted.json)
    changed = {name.split(".")[1] for name in before if name.startswith("head") and not before[name].equal(after[name])}
    assert changed == {"encoder"}  # the classifier is the source's hypothesis, and stays

    shutil.rmtree(earlier["run_dir"])
    again = pda("evaluate", adapted.json["run_id"], "--json").json
    assert again["least_confident"] == adapted.json["least_confident"]
    assert api.Run.read(Path(again["run_dir"])).result.evaluations[-1]["step"] == 10
    assert f"from={first}" in pda("report", "--format", "html").out


def test_other_methods_go_on_with_the_earlier_source_and_network(pda, toy):
    shutil.copytree(toy.source, "shop")
    earlier = pda(*toy.train("safn", "--set", "bottleneck=9", source="shop")).json
    still = pda(*onward("san", earlier, toy.target, "--steps", 1, "--set", "lr=1e-12")).json
    assert weights(still)["head.classifier.weight"].allclose(weights(earlier)["head.classifier.weight"])
    third = pda(*onward("arpm", still, toy.target, "--steps", 1, "--set", "lr=1e-12")).json
    assert weights(third)["head.classifier.weight"].allclose(weights(earlier)["head.classifier.weight"])
    assert pda("evaluate", third["run_id"], "--json").json["least_confident"] == third["least_confident"]
    Path("shop").rename("moved")
    assert "Give them with --source" in pda(*onward("san", earlier, toy.target), code=2).err
    assert pda(*onward("adda", earlier, toy.target, "--source", "moved", "--steps", 4)).json["accuracy"] > 60


def test_what_cannot_go_on_is_refused(pda, toy):
    earlier, fit = (pda(*toy.train(method)).json for method in ("source-only", "sieve"))
    for command, message in [
        (onward("shot", fit, toy.target), "closed-form"),
        (onward("sieve", earlier, toy.target), "trains no network"),
        (onward("shot", earlier, toy.target, "--tune", "full"), "has --tune head"),
        (onward("shot", earlier, toy.target, "--backbone", "clip"), "has --backbone small-cnn"),
        (onward("shot", earlier, toy.target, "--set", "bottleneck=3"), "shapes the network"),
        (onward("shot", earlier, toy.target, "--set", "holdout=0.2"), "Give --source"),
        (onward("san", earlier, toy.target, "--source", toy.target), "other classes"),
        (onward("shot", {"run_id": "none"}, toy.target), "neither a run folder"),
        (["train", "--target", toy.target], "--source"),
    ]:
        assert message in pda(*command, code=2).err


def test_a_sweep_can_start_from_a_run(pda, toy):
    earlier = pda(*toy.train("source-only")).json
    pda("sweep", "--from-run", earlier["run_id"], "--target", toy.target, "--methods", "shot,pada", "--steps", 4)
    assert "finished before" in pda(*onward("shot", earlier, toy.target, "--steps", 4)).err


@pytest.mark.parametrize(
    ("method", "tune", "setting"), [("shot", "full", "pseudo_weight"), ("adda", "head", "adversarial_weight")]
)
def test_a_sweep_trains_a_source_stage_once_and_gets_the_same_runs(pda, toy, monkeypatch, method, tune, setting):
    stages, step = [], loop.Trainer._step
    monkeypatch.setattr(
        loop.Trainer, "_step", lambda self, batch, *rest: stages.append(batch.stage) or step(self, batch, *rest)
    )
    shared = [*toy.train(method, "--set", "source_share=0.5", tune=tune)[1:]]
    shared.remove("--json")
    axes = ["--target-classes", "2,3", "--set", f"{setting}=0.5", "--set", f"{setting}=0.7", "--seeds", "0,1"]
    pda("sweep", *shared, *axes, "--workers", 1)
    assert (stages.count("source"), stages.count("adapt")) == (2 * 10, 8 * 10)
    assert not list(Path("runs").rglob("stages-*"))

    alone = pda("train", *shared, "--set", f"{setting}=0.7", "--seed", 1, "--runs", "alone", "--json").json
    swept = Path("runs", alone["run_id"])
    assert same_weights(alone["run_dir"], swept) and len(rows(pda("report", "--format", "csv").out)) == 8
    assert (swept / "metrics.jsonl").read_text() == Path(alone["run_dir"], "metrics.jsonl").read_text()
