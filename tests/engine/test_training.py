"""`train`, `evaluate` and `predict`, as users call them."""

import itertools
import random
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import (
    ROOT,
    TRAINED,
    draw_domain,
    predictions,
    put,
    record,
    rows,
    same_weights,
    small_batch,
    small_method,
    snapshot,
)
from safetensors.torch import load_file, save_file

from benchmarks.sieve import score
from pda_cli import api, console
from pda_cli.data.splits import Task
from pda_cli.engine.feeding import features, inputs
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.engine.training.loop import Objective
from pda_cli.methods.lookup.recipes import recipe
from pda_cli.methods.lookup.registry import find_method
from pda_cli.runs.folder import Run


@pytest.mark.parametrize("tune", ["head", "full"])
@pytest.mark.parametrize("method", TRAINED)
def test_every_method_learns_and_evaluate_agrees(pda, toy, method, tune):
    more = ["--set", "lr=0.02"] if tune == "full" else []
    more += ["--set", "critic_steps=5", "--set", "rho=0.2"] if method in ("ar", "arpm") else []
    more += ["--set", "mmd_weight=0.1"] if method in ("dan", "rtn") else []
    trained = pda(*toy.train(method, *more, steps=40, tune=tune)).json
    assert (trained["method"], trained["tune"], trained["n_target"]) == (method, tune, 36)
    assert trained["accuracy"] >= 60  # guessing gives 20
    assert pda("evaluate", trained["run_dir"], "--on", toy.source, "--json").json["accuracy"] >= 55
    again = pda("evaluate", trained["run_id"], "--json").json
    assert again["accuracy"] == trained["accuracy"] and again["least_confident"] == trained["least_confident"]
    weights = load_file(Path(trained["run_dir"]) / "model.safetensors")
    assert any(name.startswith("backbone.") for name in weights) == (tune == "full")


@pytest.mark.parametrize(
    ("method", "tune"), [("san", "full"), ("pada", "head"), ("shot", "full"), ("arpm", "head"), ("sieve", "head")]
)
def test_target_labels_and_names_change_no_weight(pda, toy, tmp_path, method, tune):
    images = sorted(toy.target.rglob("*.png"))
    random.Random(0).shuffle(images)
    for index, image in enumerate(images):
        put(tmp_path / "relabelled" / ["cyan", "yellow"][index % 2] / f"{index}.png", image.read_bytes())
        put(tmp_path / "flat" / f"{-index}.PNG", image.read_bytes())
    first, *others = (
        pda(*toy.train(method, tune=tune, target=target)).json for target in (toy.target, "relabelled", "flat")
    )
    assert all(same_weights(first["run_dir"], other["run_dir"]) for other in others)
    assert others[0]["accuracy"] < first["accuracy"] and others[1]["accuracy"] is None


@pytest.mark.parametrize(("method", "tune"), [("san", "head"), ("adda", "full"), ("safn", "full")])
def test_evaluating_more_often_changes_no_weight(pda, toy, method, tune):
    rarely, often = (pda(*toy.train(method, "--set", f"evaluations={n}", tune=tune)).json for n in (1, 20))
    assert same_weights(rarely["run_dir"], often["run_dir"])
    assert len(Run.read(Path(often["run_dir"])).result.evaluations) == (
        10 if method == "adda" else 20
    )  # none in a source stage


def test_repeating_prints_the_result_and_force_reproduces_it(pda, toy):
    first = pda(*toy.train()).json
    before = snapshot(first["run_dir"])
    again = pda(*toy.train())
    assert again.json == first and "finished before" in again.err and snapshot(first["run_dir"]) == before
    shutil.copytree(first["run_dir"], "copy")
    assert "finished before" not in pda(*toy.train("san", "--force")).err
    assert same_weights("copy", first["run_dir"]) and snapshot(first["run_dir"]) != before
    assert not same_weights("copy", pda(*toy.train("san", "--seed", 1)).json["run_dir"])


def test_progress_shows_the_terms_and_the_time_left(pda, toy, monkeypatch):
    clock = itertools.count(step=11)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    err = pda(*toy.train("san", "--set", "evaluations=1")).err  # an evaluation would read the clock too
    assert re.search(r"Step 1/20  source .*\nStep 2/20, 0:03:18 left  source \S+  entropy \S+  domain \S+", err)


def test_a_setting_equal_to_the_recipe_is_no_override(pda, toy):
    assert pda(*toy.train("san", "--set", "Momentum=0.90")).json["run_id"] == pda(*toy.train("SAN")).json["run_id"]
    assert pda(*toy.train("dann")).json["method"] == "revgrad"


def test_features_are_cached_by_content(pda, toy, monkeypatch):
    shutil.copytree(toy.target, "photos")
    first = pda(*toy.train(target="photos"))
    assert "for 96 image(s)" in first.err
    assert "Computing" not in pda(*toy.train("dan", "--target-classes", "red,blue", target="photos")).err
    shutil.copy(toy.source / "red/000.png", "photos/red/000.png")  # cached already, under its other name
    put(Path("photos/red/001.png"))
    changed = pda(*toy.train(target="photos"))
    assert "for 1 image(s)" in changed.err and changed.json["run_id"] != first.json["run_id"]
    assert "moved or changed" in pda("evaluate", first.json["run_dir"], code=1).err


def test_a_damaged_cache_is_rebuilt_and_sharding_changes_nothing(pda, toy, home, monkeypatch):
    first = pda(*toy.train()).json
    (shard,) = home.glob("cache/features/*/*.npz")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    monkeypatch.setattr(features, "SHARD", 21)
    again = pda(*toy.train("san", "--runs", "other"))
    assert "for 96 image(s)" in again.err and same_weights(first["run_dir"], again.json["run_dir"])


def test_streaming_trains_the_same_weights(pda, toy, home, monkeypatch):
    held = pda(*toy.train("san", "--set", "flip=true", tune="full")).json
    monkeypatch.setattr(inputs, "HOST_PIXEL_BYTES", 0)
    streamed = pda(*toy.train("san", "--set", "flip=true", "--runs", "other", tune="full"))
    assert "read from their files" in streamed.err and same_weights(held["run_dir"], streamed.json["run_dir"])
    assert sum(path.stat().st_size for path in home.rglob("*.*") if "thumbnails" not in path.parts) < 20_000


def test_a_non_finite_loss_names_its_term_and_the_run_shows_as_failed(pda, toy):
    assert "'entropy' became non-finite" in pda(*toy.train("iwan", "--set", "entropy_weight=1e300"), code=1).err
    (row,) = rows(pda("report", "--format", "csv").out)
    assert (row["status"], row["accuracy"]) == ("failed", "")
    assert "is failed" in pda("evaluate", row["run_id"], code=1).err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--set", "entropy_wieght=1"], "nearest is 'entropy_weight'"),
        (["--set", "lr=fast"], "Bad value 'fast' for lr"),
        (["--set", "lr=nan"], "finite"),
        (["--set", "lr"], "KEY=VALUE"),
        (["--set", "lr=1", "--set", "lr=2"], "several values"),
        (["--set", "pretrained_classifier=true"], "needs ImageNet"),
        (["--set", "holdout=0.01"], "holds out no image"),
        (["--method", "snn"], "nearest is 'san'"),
        (["--method", "alexnet"], "source-only on AlexNet"),
        (["--backbone", "resnet5O"], "Unknown backbone"),
        (["--device", "tpu"], "Unknown device"),
        (["--target-classes", "9"], "from 1 to 3"),
        (["--target-classes", "red,grene"], "nearest is 'green'"),
        (["--weights", "none.pt"], "does not exist"),
        (["--recipe", "office"], "nearest is 'office31'"),
        (["--source", "amazn"], "nearest domain is 'amazon'"),
    ],
)
def test_usage_errors_name_the_cause(pda, toy, more, message):
    assert message in pda(*toy.train("san", *more), code=2).err
    assert not Path("runs").exists()


def test_an_unlabelled_target_gets_predictions_shares_and_doubts(pda, toy):
    command = [part for part in toy.train("sieve", "--unlabelled") if part != "--json"]
    out = pda(*command).out
    assert all(text in out for text in ("no accuracy", "hold 3 classes", "33.3%", "Least confident", "review.html"))
    (run_dir,) = Path("runs").glob("sieve-*")
    assert list(predictions(run_dir)[0]) == ["path", "predicted", "confidence", "unknown"]
    assert all(row["predicted"] == Path(row["path"]).parent.name for row in predictions(run_dir))


@pytest.mark.parametrize(("method", "tune"), [("san", "full"), ("sieve", "head")])
def test_predict_labels_new_images_and_leaves_the_run_alone(pda, toy, tmp_path, method, tune):
    run_dir = pda(*toy.train(method, tune=tune, steps=60)).json["run_dir"]
    before = snapshot(run_dir)
    draw_domain(tmp_path / "new", ["red", "blue"], 2, seed=9, light=0.85, noise=40)
    pda("predict", run_dir, "new", "--out", "out/labels.csv")
    labelled = rows(Path("out/labels.csv").read_text())
    assert [row["predicted"] for row in labelled] == ["blue", "blue", "red", "red"]
    (alone,) = rows(pda("predict", run_dir[-12:-4], "new/red/001.png").out)
    assert float(alone["confidence"]) == pytest.approx(float(labelled[3]["confidence"]), abs=1e-4)
    scored = pda("evaluate", run_dir, "--on", "new").out
    assert "100.00% on 4 images" in scored and "blue" in scored
    pda("predict", run_dir, "new", "--out", Path(run_dir) / "predictions.csv", code=2)
    pda("predict", run_dir, "new", "--out", "new/red/000.png", code=2)
    assert snapshot(run_dir) == before


def test_evaluate_shows_the_confusions(pda, toy):
    run_dir = pda(*toy.train("sieve")).json["run_dir"]
    shutil.copytree(toy.target / "red", "wrong/Green")
    scored = pda("evaluate", run_dir, "--on", "wrong", "--json").json
    assert scored["confusions"] == [{"label": "green", "predicted": "red", "n": 12}]
    assert scored["per_class"] == {"green": {"n": 12, "accuracy": 0}}


@pytest.mark.parametrize("method", TRAINED)
def test_one_image_a_class_and_a_target_of_one(pda, toy, method):
    for colour in ("red", "blue"):
        put(Path("few", colour, "only.png"), (toy.source / colour / "000.png").read_bytes())
    put(Path("one/only.png"), (toy.target / "red/000.png").read_bytes())
    more = ["--set", "critic_steps=2"] if method in ("ar", "arpm") else []
    run_dir = pda(*toy.train(method, *more, source="few", target="one", steps=6)).json["run_dir"]
    (row,) = predictions(run_dir)
    assert row["predicted"] in ("red", "blue") and 0 <= float(row["confidence"]) <= 1


def test_holdout_splits_by_content_and_feeds_the_source_rules(pda, toy):
    shutil.copytree(toy.source, "shop")
    for image in list(Path("shop").rglob("*.png")):
        shutil.copy(image, image.with_name(f"copy-{image.name}"))
    run = Run.read(Path(pda(*toy.train("san", "--set", "holdout=0.25", source="shop")).json["run_dir"]))
    images = run.images()
    assert len(images["holdout"]["paths"]) == 30 and not set(images["holdout"]["digests"]) & set(
        images["source"]["digests"]
    )
    assert run.result.evaluations[-1]["source_accuracy"] == 100


def test_dev_weights_the_held_out_errors_by_their_likeness_to_the_target(pda, toy):
    """Two classes share one colour, so some of the source is wrong. That matters only to a target of that colour."""
    shutil.copytree(toy.source, "shop")
    draw_domain(Path("more"), ["red"], 12, seed=5)
    Path("more/red").rename("shop/crimson")
    last = {}
    for colour in ("red", "blue"):
        draw_domain(Path(colour), [colour], 12, seed=6)
        command = toy.train("source-only", "--set", "holdout=0.5", source="shop", target=colour)
        last[colour] = Run.read(Path(pda(*command).json["run_dir"])).result.evaluations[-1]
    assert last["red"]["source_accuracy"] == last["blue"]["source_accuracy"] < 100
    assert last["red"]["dev"] > 1 - last["red"]["source_accuracy"] / 100 > last["blue"]["dev"]


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "alexnet"])
def test_local_weights(pda, toy, backbone):
    import timm
    import torchvision

    model = torchvision.models.alexnet() if backbone == "alexnet" else timm.create_model(backbone, num_classes=7)
    save_file(model.state_dict(), "w.safetensors")
    size = [
        "--set",
        "image_size=64",
        "--set",
        "batch_size=4",
        "--steps",
        2,
        "--weights",
        "w.safetensors",
        "--device",
        "cpu",
    ]
    choice = ["--method", "alexnet"] if backbone == "alexnet" else ["--method", "dan", "--backbone", backbone]
    for tune in ("head",) if backbone == "alexnet" else ("full", "head"):
        trained = pda("train", *choice, *toy.task(), *size, "--tune", tune, "--json").json
        assert trained["backbone"] == backbone
        assert pda("evaluate", trained["run_dir"], "--json").json["least_confident"] == trained["least_confident"]
    loaded = api.load_model(trained["run_dir"]).network.backbone.state_dict()
    assert all(torch.equal(tensor, model.state_dict()[key]) for key, tensor in loaded.items() if key != "pos_embed")
    assert record(trained["run_dir"])["backbone"]["width"] == (4096 if backbone == "alexnet" else model.num_features)
    Path("w.safetensors").rename("moved.safetensors")
    with pytest.raises(api.PdaError, match="does not exist"):
        api.load_model(trained["run_dir"])
    assert api.load_model(trained["run_dir"], weights="moved.safetensors").classes


def test_weights_that_differ_only_in_the_classifier_make_two_runs(toy):
    import timm

    state, ids = timm.create_model("test_resnet").state_dict(), set()
    for shift in (0, 1):
        save_file(state | {"fc.bias": state["fc.bias"] + shift}, "w.safetensors")
        request = Request("san", Task(str(toy.source), str(toy.target)), "test_resnet", Path("w.safetensors"))
        ids.add(Planner("cpu").plan(request).id)
    assert len(ids) == 2


def test_weights_that_cannot_be_had_or_do_not_fit_are_errors(pda, toy, monkeypatch):
    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", offline)
    assert "--weights" in pda("train", "--method", "alexnet", *toy.task(), code=1).err
    torch.save({"conv1.weight": torch.zeros(1)}, "other.pt")
    torch.save({"model": Path("an object")}, "pickled.pt")
    for name, message in (("other.pt", "do not fit"), ("pickled.pt", "plain PyTorch state dict")):
        assert message in pda(*toy.train("san", "--backbone", "test_resnet", "--weights", name), code=1).err


def test_folding_batch_norm_keeps_the_features():
    import timm

    model = timm.create_model("test_resnet", num_classes=0)
    images = torch.randn(4, 3, 32, 32)
    model(images)  # moves the batch statistics off their starting values
    expected = model.eval()(images)
    folded = features.for_inference(model)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(folded(images), expected, atol=1e-4, rtol=1e-4)


def one_class_task(classes):
    torch.manual_seed(0)
    means, labels = torch.randn(classes, 96), torch.arange(2 * classes) % classes
    return means[labels] + 0.3 * torch.randn(len(labels), 96), labels, means[0] + 0.5 * (1 + torch.randn(8, 96))


@pytest.mark.parametrize("method", [name for name in TRAINED if name != "sieve"])
def test_many_classes_and_a_target_of_one_stay_finite_and_sane(method):
    """Two images of each of 120 classes. The target is shifted, and all of class 0."""
    source, labels, target = one_class_task(120)
    small = {"steps": 150, "lr": 0.03, "bottleneck": 48} | ({"critic_steps": 3} if method in ("ar", "arpm") else {})
    network = score.train(method, source, labels, target, [96], **small)
    assert score.network_answers(network, target, torch.zeros(8, dtype=torch.long)).accuracy() > 50


def test_san_trains_at_full_strength_with_1000_classes():
    source, labels, target = one_class_task(1000)
    network = score.train(
        "san", source, labels, target, [96], steps=300, bottleneck=16, discriminator=[8], full_trust=0
    )
    assert all(parameter.abs().max() < 10 for parameter in network.parameters())


def test_few_source_images_fade_the_adapting_terms_but_not_a_plug_ins():
    method = small_method("iwan", full_trust=12)  # 6 images a class
    faded, whole = Objective(method)(small_batch()), method.losses(small_batch())
    assert {name: (faded[name] / term).item() for name, term in whole.items()} == pytest.approx(
        dict.fromkeys(whole, 0.25) | {"source": 1}
    )
    plugin = find_method(f"{ROOT}/examples/my_method.py:Confusion")
    assert (
        recipe(plugin, "head", "custom", "")["full_trust"]
        == 0
        < recipe(find_method("san"), "head", "custom", "")["full_trust"]
    )
