"""Every benchmark's splits and training, on stand-in trees."""

from pathlib import Path

import pytest
import standins
import torch
from helpers import put, record, rows
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from pda_cli.cli.app import run
from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.data.splits import Task, choose_classes
from pda_cli.methods.lookup.recipes import RECIPES, recipe
from pda_cli.methods.lookup.registry import METHODS, find_method

pytestmark = pytest.mark.xdist_group("stand-ins")
TEN = [
    "back_pack",
    "bike",
    "calculator",
    "headphones",
    "keyboard",
    "laptop_computer",
    "monitor",
    "mouse",
    "mug",
    "projector",
]
QUICK = [
    "--backbone",
    "small-cnn",
    "--tune",
    "head",
    "--steps",
    2,
    "--set",
    "image_size=8",
    "--set",
    "evaluations=1",
    "--json",
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PDA_HOME", str(folder / "home"))
        for name in ("office31", "caltech256", "imagenet", "officehome", "visda2017", "pacs", "grocery"):
            assert run(["download", name, "--from", str(getattr(standins, name)(folder / name))]) == 0
    return folder


@pytest.fixture
def data(installed, monkeypatch):
    monkeypatch.setenv("PDA_HOME", str(installed / "home"))


@pytest.mark.parametrize(
    ("source", "target", "benchmark", "counts"),
    [
        ("amazon", "webcam", "office31", (2817, 31, 295, 10)),
        ("webcam", "dslr", "office31", (795, 31, 157, 10)),
        ("dslr", "amazon", "office31", (498, 31, 958, 10)),
        ("caltech256", "webcam", "caltech-office", (29780, 256, 295, 10)),
        ("caltech256", "imagenet", "imagenet-caltech", (29780, 256, 4200, 84)),
        ("imagenet", "caltech256", "imagenet-caltech", (1000, 1000, 9257, 84)),
        ("art", "clipart", "officehome", (2427, 65, 1675, 25)),
        ("clipart", "product", "officehome", (4365, 65, 1785, 25)),
        ("product", "Real World", "officehome", (4439, 65, 1811, 25)),
        ("real_world", "art", "officehome", (4357, 65, 1089, 25)),
        ("synthetic", "real", "visda2017", (36, 12, 28978, 6)),
        ("photo", "sketch", "pacs", (1670, 7, 2873, 4)),
        ("grocery_catalogue", "grocery_test", "grocery", (81, 81, 889, 27)),
    ],
)
def test_standard_splits(pda, data, source, target, benchmark, counts):
    made = pda("split", "--source", source, "--target", target, "--json").json
    assert (made["n_source"], len(made["source_classes"]), made["n_target"], len(made["target_classes"])) == counts
    assert made["benchmark"] == benchmark and set(made["target_classes"]) < set(made["source_classes"])
    chosen = made["target_classes"]
    if benchmark == "office31":
        assert chosen == TEN
    elif benchmark == "caltech-office":
        assert {"224.touring-bike", "041.coffee-mug"} < set(chosen)
    elif benchmark == "officehome":
        assert (chosen[0], chosen[-1]) == ("Alarm_Clock", "Fork")


def test_one_task_of_each_benchmark_trains_and_is_reported(pda, data):
    for entry in BENCHMARKS.values():
        source, target = entry.tasks[0].split(":")
        pda("train", "--method", "san", "--source", source, "--target", target, *QUICK)
    reported = {row["benchmark"]: row["task"] for row in rows(pda("report", "--format", "csv").out)}
    assert list(map(reported.get, BENCHMARKS)) == [
        "A 31 → W 10",
        "C 256 → W 10",
        "I 1000 → C 84",
        "Ar 65 → Cl 25",
        "S 12 → R 6",
        "A 7 → C 4",
        "Catalogue 81 → Test 27",
    ]
    assert "mean of the classes' accuracies" in pda("report").out
    assert [line.split()[0] for line in pda("list").out.splitlines() if " yes " in line] == [
        "office31",
        "caltech256",
        "officehome",
        "visda2017",
        "pacs",
        "grocery",
    ]


def test_an_imagenet_source_starts_from_the_pretrained_classifier(pda, data):
    import timm

    state = timm.create_model("test_resnet").state_dict()
    save_file(state, "w.safetensors")
    options = [
        *(part.replace("small-cnn", "test_resnet") if isinstance(part, str) else part for part in QUICK),
        "--weights",
        "w.safetensors",
        "--set",
        "lr=1e-12",
    ]
    run_dir = pda("train", "--method", "san", "--source", "imagenet", "--target", "caltech256", *options).json[
        "run_dir"
    ]
    torch.testing.assert_close(
        load_file(Path(run_dir, "model.safetensors"))["head.classifier.weight"], state["fc.weight"]
    )


def test_named_tasks_lists_and_other_domains(pda, data):
    task = ["--source", "dslr", "--target", "webcam"]
    trained = pda("train", "--method", "dan", *task, *QUICK).json
    assert pda("train", "--method", "dan", *task, "--target-classes", 10, *QUICK).json == trained
    assert (
        pda("train", "--method", "dan", *task, "--target-classes", ",".join(TEN[::-1]).upper(), *QUICK).json == trained
    )
    pda("split", *task, "--out", "lists")
    assert (
        pda("train", "--method", "dan", "--source", "lists/source.txt", "--target", "lists/target.txt", *QUICK).json
        == trained
    )
    assert record(trained["run_dir"])["benchmark"] == "office31"
    assert pda("evaluate", trained["run_id"], "--on", "amazon", "--json").json["n_target"] == 958
    assert pda("evaluate", trained["run_id"], "--on", "dslr", "--target-classes", 31, "--json").json["n_target"] == 498
    pda("train", "--method", "dan", *task, "--unlabelled", *QUICK)
    assert [row["task"] for row in rows(pda("report", "--format", "csv").out) if not row["accuracy"]] == [
        "D 31 → W (unlabelled)"
    ]
    assert "No benchmark" in pda("split", "--source", "amazon", "--target", "art", code=2).err


def test_imagenet_validation_alone_in_class_folders(pda, tmp_path, home):
    from pda_cli.data import imagenet

    root = standins.imagenet(tmp_path / "copy", sorted_validation=True)
    assert "--from FOLDER" in pda("download", "imagenet", code=2).err
    pda("download", "imagenet", "--from", root / "ILSVRC" / "val")
    assert len(imagenet.validation_images()) == 4200 and len(list(home.rglob("*.JPEG"))) == 0
    assert "train images are not on disk" in pda("split", "--source", "imagenet", "--target", "caltech256", code=1).err


def test_kaggles_annotations_are_not_taken_for_imagenet(tmp_path):
    from pda_cli.data import imagenet

    put(tmp_path / "ILSVRC/Annotations/CLS-LOC/train/n01440764/1.xml", b"<annotation/>")
    put(tmp_path / "ILSVRC/Data/CLS-LOC/train/n01440764/1.JPEG")
    assert imagenet._find(str(tmp_path), 4) == {"train": str(tmp_path / "ILSVRC/Data/CLS-LOC/train")}


def test_missing_data_says_how_to_get_it(pda):
    assert "pda download office31" in pda("split", "--source", "amazon", "--target", "webcam", code=1).err


@given(st.integers(1, 30), st.none() | st.integers(0, 1000))
def test_class_subsets_are_nested(count, seed):
    classes = [f"c{index}" for index in range(31)]
    smaller, larger = (
        choose_classes(Task("", "", str(n), seed), classes, classes[5:15], {})[0] for n in (count, count + 1)
    )
    assert len(set(smaller)) == count and set(smaller) < set(larger)
    assert seed is not None or set(smaller) <= set(classes[5:15]) or set(smaller) > set(classes[5:15])


def test_a_seeded_draw_never_changes():
    assert choose_classes(Task("", "", "3", 100), list("abcdefgh"), [], {}) == (["c", "b", "f"], "3 random")


def test_every_recipe_resolves_and_has_no_stray_key():
    fields = {name: set(find_method(name).cls.settings_type().model_fields) for name in METHODS}
    anywhere = set().union(*fields.values())

    def check(table, known):
        assert set(table) - {"like", "methods", "benchmarks", "backbones", "transformers", "adamw", "scaling"} <= known
        assert table.get("benchmarks", {}).keys() <= BENCHMARKS.keys()
        for name, own in table.get("methods", {}).items():
            check(own, fields.get(name, anywhere))
        for inner in [*table.get("benchmarks", {}).values(), *table.get("backbones", {}).values()]:
            check(inner, known)
        for key in table.keys() & {"transformers", "adamw"}:
            check(table[key], known)

    for tune, mode in RECIPES.items():
        check(mode, anywhere)
        for name in METHODS:
            assert all(recipe(find_method(name), tune, benchmark, "alexnet")["steps"] for benchmark in BENCHMARKS)
