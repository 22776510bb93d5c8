"""Users' own methods: no stale result, and the model that was trained is the one that loads."""

import json
import os
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import ROOT, put, record, rows, same_weights
from safetensors.torch import load_file

from pda_cli import api
from pda_cli.methods.lookup.recipes import recipe
from pda_cli.methods.lookup.registry import find_method
from pda_cli.methods.san import San

IMPORTS = """
import torch, torch.nn.functional as F
from torch import nn
from pda_cli.methods.base import ExtraView, Method, Stage
from pda_cli.methods.settings import Settings
"""
MINE = """
class Mine(Method):
    def losses(self, batch):
        {inside}
        return {{"source": weight() * F.cross_entropy(self.outputs(batch)[1].logits, batch.labels)}}
"""
WEIGHT = "def weight():\n    return {}\n"
SMALL = {"backbone": "small-cnn", "tune": "head", "steps": 6, "device": "cpu", "settings": {"image_size": 16}}


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if name in ("parts", "lab", "mine", "space") or str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


def write(path, text):
    """Keeps the file's date, which fools bytecode caches if its size stays too."""
    path = Path(path)
    before = path.stat() if path.exists() else None
    put(path, text.encode())
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def plugin(body, top="", inside="pass", path="lab/mine.py"):
    write(path, f"{IMPORTS}{top}\n{MINE.format(inside=inside)}{body}")
    return f"{path}:Mine"


@pytest.mark.parametrize(
    ("top", "inside", "edited", "others"),
    [
        ("from parts import weight", "pass", "lab/parts.py", {}),
        ("", "from parts import weight", "lab/parts.py", {}),
        ("from parts import *", "pass", "lab/deep.py", {"lab/parts.py": "from deep import weight"}),
        ("from parts import a; weight = a.weight", "pass", "lab/parts/a.py", {"lab/parts/__init__.py": ""}),
        ("from space.a import weight", "pass", "lab/space/a.py", {}),
        ("from .parts import weight", "pass", "lab/parts.py", {"lab/__init__.py": ""}),
        ("import importlib; weight = importlib.import_module('parts').weight", "pass", "lab/parts.py", {}),
        ("import sys; sys.path.append('lib'); from parts import weight", "pass", "lib/parts.py", {}),
    ],
    ids=["beside it", "in a function", "at second hand", "package", "namespace", "relative", "by name", "own path"],
)
def test_an_edit_to_an_imported_file_makes_a_new_run_and_the_old_can_be_repeated(pda, toy, top, inside, edited, others):
    for name, text in (others | {edited: WEIGHT.format(1)}).items():
        write(name, text)
    command = toy.train(plugin("", top, inside), steps=6)
    first = pda(*command).json
    write(edited, WEIGHT.format(9))
    second = pda(*command).json
    assert second["run_id"] != first["run_id"] and not same_weights(first["run_dir"], second["run_dir"])

    repeat = shlex.split(Path(first["run_dir"], "command.txt").read_text().splitlines()[1])
    again = pda(*repeat[1:], "--runs", "again", "--json").json
    assert again["run_id"] == first["run_id"] and same_weights(first["run_dir"], again["run_dir"])


@pytest.mark.parametrize(("top", "inside"), [("from parts import weight", "pass"), ("", "from parts import weight")])
def test_two_plugins_may_each_have_a_file_of_the_same_name(pda, toy, top, inside):
    for folder, weight in (("a", 1), ("b", 9)):
        write(f"{folder}/parts.py", WEIGHT.format(weight))
    methods = ",".join(plugin("", top, inside, f"{folder}/mine.py") for folder in "ab")
    pda("sweep", *toy.task(), "--methods", methods, "--backbone", "small-cnn", "--steps", 6, "--workers", 1)
    assert not same_weights(*Path("runs").glob("mine-*"))


@pytest.mark.parametrize(
    "body",
    [
        """
    @classmethod
    def build_network(cls, *parts):
        network = super().build_network(*parts)
        network.head.encoder.append(nn.Tanh())
        return network
""",
        """
    def setup(self):
        self.network.head.encoder.append(nn.Tanh())
""",
    ],
    ids=["build_network", "setup"],
)
def test_a_changed_network_reloads_as_it_was_or_is_refused(pda, toy, body):
    method = plugin(body, WEIGHT.format(1))
    trained = pda(*toy.train(method)).json
    assert "Name it with --method" in pda("evaluate", trained["run_id"], code=2).err
    entropy = api.Run.read(Path(trained["run_dir"])).result.evaluations[-1]["entropy"]
    assert entropy > 0 and "Tanh" in str(api.load_model(trained["run_id"], method=method))
    again = pda("evaluate", trained["run_id"], "--method", method, "--json").json
    assert again["least_confident"] == trained["least_confident"]
    plugin(body, WEIGHT.format(2))
    assert "has been edited" in pda("evaluate", trained["run_id"], "--method", method, code=1).err
    pda("evaluate", trained["run_id"], "--method", Path(trained["run_dir"], "plugin", "mine.py:Mine"))


def test_terms_may_come_and_go_within_a_stage(pda, toy):
    body = """
    def setup(self):
        self.early, self.late = nn.Linear(1, 1), nn.Linear(1, 1)
    def losses(self, batch):
        terms = {"source": F.cross_entropy(self.outputs(batch)[1].logits, batch.labels) + self.early.bias[0] ** 2}
        return terms | ({"late": SCALE * self.late.weight.square().sum()} if batch.progress > 0.5 else {})
"""
    run_dir = pda(*toy.train(plugin(body, "SCALE = 1"))).json["run_dir"]
    lines = [json.loads(line) for line in Path(run_dir, "metrics.jsonl").read_text().splitlines()]
    assert [list(line["losses"]) for line in lines if "losses" in line] == [["source"], ["source", "late"]]
    assert "term 'late' became non-finite" in pda(*toy.train(plugin(body, "SCALE = 1e300")), code=1).err


def test_a_plugins_own_steps_hold_on_own_folders(toy):
    method = plugin("    settings: Own", WEIGHT.format(1) + "class Own(Settings):\n    steps: int = 7")
    run = api.train(method, toy.source, toy.target, **SMALL | {"steps": None})
    assert run.result.evaluations[-1]["step"] == 7 and "steps" not in run.record.overrides


def test_a_class_from_a_file_is_the_run_that_the_command_makes(toy):
    method = plugin("", WEIGHT.format(1))
    sys.path.insert(0, "lab")
    import mine

    assert (
        api.train(mine.Mine, toy.source, toy.target, **SMALL).id
        == api.train(method, toy.source, toy.target, **SMALL).id
    )
    assert api.train(San, toy.source, toy.target, **SMALL).record.method == "san"
    with pytest.raises(api.PdaError, match="subclass of Method"):
        api.train(dict, toy.source, toy.target, **SMALL)


def test_a_class_in_a_script_is_known_by_the_code_and_values_that_it_reaches(toy):
    def train(top, last=""):
        plugin(last, top, path="script.py")
        cls = runpy.run_path("script.py", run_name="__main__")["Mine"]
        return api.train(cls, toy.source, toy.target, **SMALL)

    top = "W = [{}]\ndef weight():\n    return {} * W[0]"
    first = train(top.format(1, 1))
    assert train(top.format(1, 1), "\nunrelated = 3").id == first.id
    assert len({first.id, train(top.format(2, 1)).id, train(top.format(1, 2)).id}) == 3
    assert api.evaluate(first)["accuracy"] == first.accuracy


def test_own_parameter_groups_are_scheduled(pda, toy):
    body = """
    def parameter_groups(self):
        return [{"params": self.network.head.classifier.parameters(), "lr": 0.1}]
"""
    method = plugin(body, WEIGHT.format(1))
    short, long = (
        load_file(Path(pda(*toy.train(method, steps=n)).json["run_dir"], "model.safetensors")) for n in (2, 9)
    )
    assert [name for name in short if not short[name].equal(long[name])] == [
        "head.classifier.bias",
        "head.classifier.weight",
    ]


def test_a_copy_of_sans_file_trains_as_san_does(pda, toy):
    """Without the lazy optimiser, as a file written before SAN brought its own would be."""
    text = (ROOT / "pda_cli/methods/san.py").read_text().replace("def build_optimiser", "def unused")
    write("own_san.py", text)
    pairs = "lr=0.01 adversarial_weight=0.5 entropy_weight=0.1 ramp=1.5 extra_lr=4 reversal=1 full_trust=0"
    same = [f"--set={pair}" for pair in pairs.split()]
    ours, theirs = (
        load_file(Path(pda(*toy.train(method, *same)).json["run_dir"], "model.safetensors"))
        for method in ("san", "own_san.py:San")
    )
    assert all((ours[name] - theirs[name]).abs().max() < 1e-5 for name in ours)


def test_a_plugin_inherits_no_promise_to_the_engine():
    write("own.py", "from pda_cli.methods.shot import Shot\nclass A(Shot): pass\nclass B(Shot): source_free = True")
    assert find_method("shot").declared("source_free") and find_method("own.py:B").declared("source_free")
    assert not any(map(find_method("own.py:A").declared, ("source_free", "replayable", "ignores", "adapting_settings")))


FIXMATCH = f"{ROOT}/examples/fixmatch.py:FixMatch"


def test_fixmatch_scores_and_saves_its_teacher(pda, toy):
    assert "Use --tune full" in pda(*toy.train(FIXMATCH), code=2).err
    assert recipe(find_method(FIXMATCH), "full", "office31", "resnet50")["lr"] == 0.0003  # AdamW's
    trained = pda(*toy.train(FIXMATCH, "--set", "teacher_decay=0.8", tune="full", steps=30)).json
    assert trained["accuracy"] > 90 and record(trained["run_dir"])["head"] == "source-only"
    assert pda("evaluate", trained["run_id"], "--json").json["least_confident"] == trained["least_confident"]
    still = pda(*toy.train(FIXMATCH, "--set", "teacher_decay=0.999999", tune="full", steps=30)).json
    assert still["accuracy"] < 70
    assert len(rows(pda("report", "--format", "csv").out)) == 2


def test_views_are_normalised_crops_of_their_domains_rows(pda, toy):
    body = """
    @classmethod
    def extra_views(cls, settings):
        return {"s": ExtraView(SAME, "source"), "t": ExtraView(SAME), "black": ExtraView(torch.zeros_like, "both")}
    def after_step(self, batch):
        rows = torch.cat([batch.views["s"], batch.views["t"]])
        torch.testing.assert_close(rows, batch.inputs)
        assert batch.views["black"].shape == rows.shape
        torch.testing.assert_close(batch.views["black"][:, 0], torch.full_like(rows[:, 0], -0.485 / 0.229))
"""
    top, centre = WEIGHT.format(1) + "SAME = {}", ["--set", "train_crop=centre"]
    pda(*toy.train(plugin(body, top.format("torch.clone")), *centre, tune="full", steps=2))
    for transform in ("torch.Tensor.float", "lambda image: image[:, :4]"):
        error = pda(*toy.train(plugin(body, top.format(transform)), tune="full", steps=2), code=1).err
        assert "uint8 and 3 × 16 × 16" in error
