"""Folders and archives as people bring them, and the description of what was read."""

import errno
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import image_bytes, predictions, put, rows
from PIL import Image

from pda_cli.data import archives

CLASSES = ["blue", "cyan", "green", "red", "yellow"]


def tree(*paths):
    for number, path in enumerate(paths):
        put(Path(path), image_bytes(number))


def split(pda, source, target, *more):
    return pda("split", "--source", source, "--target", target, "--json", *more).json


@pytest.mark.parametrize(
    "folders",
    [
        ["export/mug", "export/pen"],
        ["a/b/images/mug", "a/b/images/pen"],
        ["train/mug", "train/pen", "test/mug", "test/pen"],
        ["Training/mug", "Training/pen", "Valid/mug"],
        ["data/seg_train/seg_train/mug", "data/seg_train/seg_train/pen", "data/seg_test/seg_test/pen"],
        ["mug/train", "mug/test", "pen/train", "pen/test"],
        ["TrainingData/mug", "TrainingData/pen", "test1/mug"],
        ["holdout/mug", "trainset/Mug", "trainset/pen"],
        ["mug/images", "pen/images"],
        ["mug/red", "mug/tall", "pen/ink"],
    ],
)
def test_the_classes_are_found_under_wrappers_and_splits(pda, folders):
    tree(*(f"data/{folder}/1.png" for folder in folders), "target/mug/1.png")
    made = split(pda, "data", "target")
    assert (made["source_classes"], made["n_source"], made["target_classes"]) == (["mug", "pen"], len(folders), ["mug"])
    assert split(pda, "data", "data")["target_classes"] == ["mug", "pen"]


def test_a_class_may_be_called_train_and_a_target_may_hold_one_class(pda):
    tree("s/train/1.png", "s/bus/1.png", "t/train/day1/1.png", "t/train/day2/1.png")
    assert split(pda, "s", "t")["target_classes"] == ["train"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/mug", "train/pen", "test"], "test has none"),
        (["train_images", "test_images"], "inside test_images, train_images"),
        (["train", "test"], "inside test, train"),
        (["train/mug", "val/mug", "extra/pen"], "splits train, val, and also extra"),
        (
            ["2025/mug", "2025/pen", "2026/mug", "2026/pen"],
            "two levels that could be the classes: 2025, 2026; and in those, mug, pen",
        ),
    ],
)
def test_levels_in_doubt_are_named(pda, toy, folders, message):
    tree(*(f"data/{folder}/1.png" for folder in folders))
    assert message in pda("split", *toy.task(source="data"), code=1).err


@pytest.mark.parametrize("classes", [["2025", "2026"], ["mug", "pen"]])
def test_classes_txt_settles_the_level(pda, classes):
    tree(*(f"data/{year}/{name}/1.png" for year in (2025, 2026) for name in ("mug", "pen")), "flat/1.png")
    Path("data/classes.txt").write_text("\n".join(classes))
    assert split(pda, "data", "flat")["source_classes"] == classes


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_archives_are_domains(pda, toy, form):
    source = shutil.make_archive("shop", form, toy.source)
    target = shutil.make_archive("photos", form, toy.target.parent, toy.target.name)  # with a wrapper
    plain, packed = pda(*toy.train("sieve")).json, pda(*toy.train("sieve", source=source, target=target)).json
    assert (packed["source"], packed["accuracy"], packed["class_counts"]) == (
        "shop",
        plain["accuracy"],
        plain["class_counts"],
    )
    assert {row["predicted"] for row in rows(pda("predict", packed["run_id"], f"{target}/red").out)} == {"red"}
    flat = shutil.make_archive("flat", form, toy.source.parent, "photos/red")
    assert split(pda, source, flat)["target_classes"] == ["red"]
    assert "holds no none" in pda("predict", packed["run_id"], f"{target}/none", code=2).err


def test_a_zips_names_are_utf8_even_if_it_does_not_say_so(pda):
    tree("data/cafXX/1.png", "data/tea/1.png", "t/café/1.png")
    packed = Path(shutil.make_archive("data", "zip", "data"))
    packed.write_bytes(packed.read_bytes().replace(b"XX", "é".encode()))
    assert split(pda, packed, "t")["target_classes"] == ["café"]


def test_an_archive_over_the_limit_or_leading_outside_is_refused(pda, toy, home, monkeypatch):
    with zipfile.ZipFile("out.zip", "w") as zipped:
        zipped.writestr("../a.png", image_bytes())
    assert "outside its folder" in pda("split", *toy.task("out.zip"), code=1).err
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("a.png", bytes(10**6))
    monkeypatch.setattr(archives, "MAX_OWN_BYTES", 10**5)
    assert "over the limit" in pda("split", *toy.task("big.zip"), code=1).err
    assert not list(home.rglob("*.png"))


@pytest.mark.parametrize("target", ["nested/unsorted", "list.txt"])
def test_a_target_inside_the_source_is_not_a_class(pda, toy, target):
    shutil.copytree(toy.source, "nested")
    shutil.copytree(toy.target / "red", "nested/unsorted")
    Path("list.txt").write_text("".join(f"{path}\n" for path in Path("nested/unsorted").iterdir()))
    trained = pda(*toy.train("sieve", source="nested", target=target))
    assert trained.json["class_counts"] == {"red": 12} and "Passed over" in trained.err


def test_a_source_inside_the_target_is_not_labelled_again(pda, toy):
    shutil.copytree(toy.target / "red", "all")
    shutil.copytree(toy.source, "all/examples")
    assert split(pda, "all/examples", "all")["n_target"] == 12


def test_images_are_known_by_content_and_the_rest_is_counted(pda, toy):
    shutil.copytree(toy.source, "odd")
    for index, path in enumerate(sorted(Path("odd").rglob("*.png"))):
        path.rename(path.with_name([path.name, path.name + "?w=300", path.stem, path.stem + ".dat"][index % 4]))
    put(Path("odd/red/notes.txt"), b"BMW, and other words")
    os.mkfifo("odd/red/pipe")
    made = split(pda, "odd", toy.target)
    assert made["n_source"] == 60 and len(made["read"]["source"]["passed_over"]["not an image"]) == 2
    assert "Passed over, not an image: 2" in pda("split", *toy.task(source="odd")).out


def test_the_description_counts_and_names_copies_and_blanks(pda, toy):
    shutil.copytree(toy.source, "shop")
    shutil.copy("shop/red/000.png", "shop/blue/again.png")
    Image.new("RGB", (9, 9), "white").save("shop/blue/white.png")
    Path("shop/cyan/000.png").unlink()
    shown = pda("split", "--source", "shop", "--target", toy.source)
    trained = pda(*toy.train("sieve", source="shop", target=toy.source))
    for text in (shown.out + shown.err, trained.err):
        assert "Smallest class: cyan (11). Largest: blue (14)." in text and "Blank: 1" in text and "white.png" in text
        assert "1 of the source's images stand under several classes" in text and "again.png" in text
        assert "59 of the target's 60 images are also in the source" in text
    assert len(trained.json["warnings"]) == 2
    assert "also in the source" in Path(trained.json["run_dir"], "review.html").read_text()


@pytest.mark.parametrize(("ours", "theirs"), [("-1", "1"), ("A-", "A"), ("1-2", "12"), ("t_-1", "t_1"), ("1 2", "12")])
def test_signs_and_digits_keep_classes_apart(pda, ours, theirs):
    tree(f"s/{ours}/1.png", "s/other/1.png", f"t/{theirs}/1.png")
    assert "that the source lacks" in pda("split", "--source", "s", "--target", "t", code=1).err


def test_names_that_are_not_utf8(pda, toy):
    latin = os.fsdecode(b"caf\xe9")
    shutil.copytree(toy.source, latin)
    Path(latin, "red/000.png").rename(f"{latin}/red/{latin}.png")
    trained = pda(*toy.train("sieve", source=latin, target=latin)).json
    assert trained["source"] == "caf?" and "data:image/png" in pda("report", "--format", "html").out
    assert "not UTF-8" in pda("split", *toy.task(source=latin), "--out", "lists", code=1).err
    Path(latin, "red").rename(f"{latin}/{latin}")
    assert "not UTF-8. Rename it" in pda("split", *toy.task(source=latin), code=1).err


def test_predict_replaces_only_its_own_output(pda, toy):
    run_id = pda(*toy.train("sieve")).json["run_id"]
    Path("labels.csv").write_text(f"image,label\n{toy.target}/red/000.png,red\n")
    Path("link.csv").symlink_to("labels.csv")
    for read, out in (("labels.csv", "labels.csv"), ("labels.csv", "link.csv"), (toy.target, "labels.csv")):
        assert "Name a new CSV file" in pda("predict", run_id, read, "--out", out, code=2).err
    for _ in range(2):
        pda("predict", run_id, "labels.csv", "--out", "out.csv")
    pda("predict", run_id, "out.csv", "--out", "out.csv", code=2)
    pda("predict", run_id, "out.csv", "--out", put(Path("mine.csv"), b"path,predicted,confidence,unknown,ok\n"), code=2)
    assert len(rows(pda("predict", run_id, "out.csv").out)) == 1 and "label" in Path("labels.csv").read_text()


def test_a_read_only_home_works_uncached(pda, toy, home, monkeypatch):
    first, packed = pda(*toy.train("sieve", "--runs", "first")).json, shutil.make_archive("photos", "zip", toy.target)
    shutil.rmtree(home)

    def guarded(real):
        def call(path, *arguments, **options):
            if str(path).startswith(str(home)):
                raise OSError(errno.EROFS, "Read-only file system")
            return real(path, *arguments, **options)

        return call

    monkeypatch.setattr(os, "mkdir", guarded(os.mkdir))  # root may write anywhere, so a mode would prove nothing
    assert predictions(pda(*toy.train("sieve")).json["run_dir"]) == predictions(first["run_dir"])
    assert len(rows(pda("predict", first["run_dir"], packed).out)) == 36 and not home.exists()


def test_an_option_given_twice_is_refused_or_both_are_used(pda, toy):
    assert "--source is given 2 times" in pda("split", *toy.task(), "--source", "other", code=2).err
    assert "--runs is given 2 times" in pda(*toy.train(), "--runs", "a", "--runs=b", code=2).err
    for seed, runs in enumerate("ab"):
        pda(*toy.train("sieve", "--seed", seed, "--runs", runs))
    assert len(rows(pda("report", "--runs", "a", "--runs", "b", "--runs", "a", "--format", "csv").out)) == 2
