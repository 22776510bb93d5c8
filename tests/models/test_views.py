"""Image-text backbones, joined backbones, and which of them a run gets by default."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import predictions, record
from PIL import Image
from safetensors.torch import save_file

from pda_cli import api
from pda_cli.data.splits import Task
from pda_cli.data.words import class_words
from pda_cli.engine.feeding.features import PROMPTS, load_features
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.engine.planning.resolve import choose_tune, choose_views
from pda_cli.methods.lookup.registry import find_method
from pda_cli.models.backbones import identify
from pda_cli.models.names import CLIP, CLIP_B16, DINOV2, DINOV2_B

SMALL = ["--set", "image_size=16", "--device", "cpu", "--json"]


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The name of a tiny open_clip model with random weights."""
    import open_clip

    folder = tmp_path_factory.mktemp("clip")
    model = {
        "embed_dim": 24,
        "vision_cfg": {"image_size": 16, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
    }
    preprocessing = {"mean": [0.2, 0.5, 0.6], "std": [0.3, 0.2, 0.4], "interpolation": "bicubic"}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": model, "preprocess_cfg": preprocessing}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**model).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def test_zero_shot_is_what_open_clip_gives(pda, toy, clip):
    import open_clip

    Path("square").mkdir()
    for index, image in enumerate(sorted(toy.source.rglob("*.png"))[::4]):
        Image.open(image).crop((0, 0, 20, 20)).save(f"square/{index:02}.png")
    run = pda("train", "--method", "zero-shot", *toy.task("square"), "--backbone", clip, *SMALL).json
    model, preprocess = open_clip.create_model_from_pretrained(clip)
    ours, images = api.load_model(run["run_dir"]), [Image.open(path) for path in sorted(Path("square").iterdir())]
    with torch.no_grad():
        texts = [open_clip.get_tokenizer(clip)([prompt.format(name) for prompt in PROMPTS]) for name in ours.classes]
        names = F.normalize(torch.stack([model.encode_text(text, normalize=True).mean(0) for text in texts]))
        expected = 100 * model.encode_image(torch.stack([preprocess(i) for i in images]), normalize=True) @ names.T
        torch.testing.assert_close(ours(torch.stack([ours.preprocess(i) for i in images])), expected, atol=1e-3, rtol=0)
    assert [row["predicted"] for row in predictions(run["run_dir"])] == [ours.classes[k] for k in expected.argmax(1)]


@pytest.mark.parametrize("method", ["sieve", "san"])
def test_joined_backbones_keep_their_own_preprocessing_and_caches(pda, toy, clip, method):
    pda("train", *toy.task(), "--backbone", "small-cnn", *SMALL)
    trained = pda("train", "--method", method, *toy.task(), "--backbone", f"{clip} + Small-CNN", "--steps", 40, *SMALL)
    assert trained.err.count("Computing") == 1 and trained.json["backbone"] == f"{clip}+small-cnn"
    assert trained.json["accuracy"] > 90
    views = record(trained.json["run_dir"])["backbone"]["views"]
    assert [(view["interpolation"], view["crop"]) for view in views] == [("bicubic", 1), ("bilinear", 1.0)]
    again = pda("evaluate", trained.json["run_id"], "--json").json
    assert again["least_confident"] == trained.json["least_confident"]

    plan = Planner("cpu").plan(
        Request(method, Task(str(toy.source), str(toy.target)), f"{clip}+small-cnn", overrides={"image_size": 16})
    )
    model, path = api.load_model(trained.json["run_dir"]), plan.target.paths[0]
    pixels = model.preprocess(Image.open(path))[None]
    cached = load_features(plan.backbone, plan.device, [path], plan.target.digests[:1])
    torch.testing.assert_close(model.network.backbone(pixels), cached, atol=1e-4, rtol=1e-4)
    assert model.classes[model(pixels).argmax()] == Path(path).parent.name


def test_an_image_text_model_can_be_fine_tuned_and_given_local_weights(pda, toy, clip):
    weights = Path(clip.removeprefix("local-dir:"), "open_clip_model.safetensors")
    options = ["--backbone", clip, "--weights", weights, "--tune", "full", "--steps", 5, *SMALL]
    trained = pda("train", *toy.task(), *options).json
    assert pda("evaluate", trained["run_id"], "--json").json["least_confident"] == trained["least_confident"]


def test_an_image_text_model_with_no_weights_is_an_error(pda, toy, clip):
    Path("bare").mkdir()
    Path("bare/open_clip_config.json").write_text(
        Path(clip.removeprefix("local-dir:"), "open_clip_config.json").read_text()
    )
    assert "Could not get pretrained weights" in pda("train", *toy.task(), "--backbone", "local-dir:bare", code=1).err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--backbone", "small-cnn+resnet50", "--tune", "full"], "stay frozen"),
        (["--backbone", "small-cnn+resnet50", "--weights", "w.pt"], "one backbone's weights"),
        (["--backbone", "small-cnn+"], "joined by +"),
        (["--backbone", f"dinov2+{DINOV2}"], "different names"),
        (["--backbone", "small-cnn", "--method", "zero-shot"], "--backbone clip"),
        (["--method", "zero-shot", "--tune", "full"], "trains nothing"),
    ],
)
def test_impossible_choices_name_the_cause(pda, toy, more, message):
    assert message in pda("train", *toy.task(), *more, code=2).err


@pytest.mark.parametrize(
    ("method", "benchmark", "device", "asked", "tune", "views"),
    [
        *(("sieve", "custom", device, {}, "head", [CLIP_B16, DINOV2_B]) for device in ("cpu", "cuda", "mps")),
        ("san", "office31", "cuda", {}, "full", ["resnet50"]),
        ("san", "office31", "mps", {}, "head", ["resnet50"]),
        ("san", "office31", "cuda", {"backbone": "CLIP+dinov2"}, "head", [CLIP, DINOV2]),
        ("zero-shot", "pacs", "cuda", {}, "head", [CLIP]),
        ("san", "custom", "cpu", {"tune": "full"}, "full", ["resnet50"]),
        ("san", "custom", "cpu", {"weights": Path("w.pt")}, "head", ["resnet50"]),
    ],
)
def test_defaults(method, benchmark, device, asked, tune, views):
    request, entry = Request(method, Task("a", "b"), **asked), find_method(method)
    assert choose_tune(request, entry, benchmark, torch.device(device)) == tune
    assert choose_views(request, entry, benchmark, tune) == views


def test_a_view_with_format_1s_preprocessing_keeps_its_cache_key():
    view = identify("small-cnn", 32)
    assert set(view.key()) == {"name", "image_size", "digest", "width", "mean", "std", "has_classifier"}
    assert all(view.model_copy(update={"image_size": n}).side == np.round(n * 256 / 224) for n in range(8, 1025))


def test_class_names_become_words():
    words = {
        "back_pack": "back pack",
        "Golden-Delicious": "Golden Delicious",
        "DeskLamp": "Desk Lamp",
        "251.airplanes-101": "airplanes",
        "041.coffee-mug": "coffee mug",
        "1.5 litre": "1.5 litre",
        "n01443537": "goldfish",
        "n03063599": "coffee mug",
        "n99999999": "n99999999",
        "_": "_",
    }
    assert class_words(list(words)) == list(words.values())
