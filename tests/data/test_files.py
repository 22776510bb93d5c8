"""Folders, list files and images as people really have them."""

import os
import shutil
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from helpers import predictions, put, same_weights
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pda_cli.data import decoding, digests
from pda_cli.data.names import name_key
from pda_cli.data.pixels import decode
from pda_cli.errors import PdaError
from pda_cli.files import csv_text, file_digest

ORANGE = (200, 120, 40)


@pytest.mark.parametrize(
    ("name", "mode", "form"),
    [("a.JPG", "RGB", "JPEG"), ("a.png", "RGB", "PNG"), ("a.webp", "RGB", "WEBP"), ("a.bmp", "RGB", "BMP")]
    + [("a.TIFF", "RGB", "TIFF"), ("a.gif", "P", "GIF"), ("p.png", "P", "PNG"), ("a.jpg", "CMYK", "JPEG")]
    + [("a.png", "RGBA", "PNG"), ("png.JPEG", "RGB", "PNG")],
)
def test_formats_decode_to_the_same_colour(name, mode, form):
    Image.new("RGB", (18, 18), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE).save(name, form)
    decoded = decode(name, 32)
    assert decoded.shape == (32, 32, 3) and np.abs(decoded.astype(int) - ORANGE).max() <= 5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("8.png", np.uint8(100)),
        ("16.png", np.uint16(25700)),
        ("16.tif", np.uint16(25700)),
        ("f.tif", np.float32(100 / 255)),
    ],
)
def test_greyscale_of_any_depth_keeps_its_brightness(name, value):
    Image.fromarray(np.full((9, 9), value)).save(name)
    assert (decode(name, 8) == 100).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_becomes_white(mode):
    Image.new(mode, (9, 9)).save("a.png", **({"transparency": 0} if mode == "P" else {}))
    assert (decode("a.png", 8) == 255).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(name):
    image = Image.new("RGB", (64, 32))
    image.paste("white", (0, 0, 32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6  # turn a quarter clockwise, which brings the left half to the top
    image.save(name, exif=exif)
    decoded = decode(name, 8)
    assert decoded[:3].min() > 240 and decoded[5:].max() < 15


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets the product's filter
def test_the_largest_benchmark_image_decodes_and_one_over_the_limit_is_refused():
    Image.new("RGB", (6500, 4900), ORANGE).save("big.jpg")
    assert np.abs(decode("big.jpg", 256).astype(int) - ORANGE).max() <= 3
    Image.new("1", (12000, 11000)).save("huge.png")
    with pytest.raises(PdaError, match="over the limit"):
        decode("huge.png", 256)


def test_clutter_is_neither_image_nor_class_and_links_are_followed(pda, toy):
    clean = pda("split", *toy.task(), "--json").json
    Path("shop").mkdir()
    for folder in toy.source.iterdir():
        shutil.copytree(folder, f"shop/{folder.name}") if folder.name == "red" else Path(
            "shop", folder.name
        ).symlink_to(folder)
    for name in (
        ".DS_Store",
        "red/._000.png",
        "__MACOSX/red/a.png",
        "red/Thumbs.db",
        ".ipynb_checkpoints/a.png",
        "notes.txt",
        "docs/a.txt",
    ):
        put(Path("shop", name), None if name.endswith(".png") else b"text")
    put(Path("shop/red/.ipynb_checkpoints/000-checkpoint.png"))
    Path("shop/red/loop").symlink_to("..")
    Path("shop/empty").mkdir()
    messy = pda("split", *toy.task(source="shop"), "--json")
    passed = messy.json["read"]["source"]["passed_over"]
    assert messy.json | {"read": 0} == clean | {"read": 0}
    assert len(passed["hidden"]) == 5 and passed["a folder with no images"] == [
        os.path.abspath(f"shop/{name}") for name in ("docs", "empty")
    ]


def test_names_in_any_script_and_spelling_join(pda, toy):
    names = {
        "red": ("Café au lait", unicodedata.normalize("NFD", "CAFÉ-AU_LAIT")),
        "green": ("緑 茶", "緑茶"),
        "blue": ("=1+1", "=1+1"),
    }
    for colour, (in_source, in_target) in names.items():
        shutil.copytree(toy.source / colour, Path("mes données", in_source))
        shutil.copytree(toy.target / colour, Path("фото", in_target))
    trained = pda(*toy.train("sieve", source="mes données", target="фото")).json
    assert trained["accuracy"] == 100
    assert {row["predicted"] for row in predictions(trained["run_dir"])} == {"Café au lait", "緑 茶", "'=1+1"}


def test_folders_that_differ_only_in_case_stay_two_classes(pda):
    for path in ("letters/A/1.png", "letters/a/1.png", "scans/a/1.png"):
        put(Path(path))
    made = pda("split", "--source", "letters", "--target", "scans", "--json").json
    assert (made["source_classes"], made["target_classes"]) == (["A", "a"], ["a"])


def test_folder_mistakes_name_the_cause(pda, toy):
    put(Path("typo/grean/1.png"))
    put(Path("typo/red/1.png"))
    assert "'grean' (the nearest is 'green')" in pda("split", *toy.task("typo"), code=1).err
    assert pda("split", *toy.task("typo"), "--target-classes", "red", "--json").json["n_target"] == 1
    put(Path("typo/loose.png"))
    assert "--unlabelled" in pda("split", *toy.task("typo"), code=1).err
    assert pda("split", *toy.task("typo"), "--unlabelled", "--json").json["n_target"] == 3
    Path("empty").mkdir()
    assert "holds no images" in pda("split", *toy.task("empty"), code=1).err
    assert "at least two" in pda("split", *toy.task(source="typo/red"), code=1).err
    assert "no labels" in pda("split", *toy.task("typo/red"), "--target-classes", 1, code=2).err
    Path("product").mkdir()
    assert "./product" in pda("split", *toy.task("product"), code=2).err


def test_files_over_their_limits_are_refused(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FILE_BYTES", 5)
    with pytest.raises(PdaError, match="limit"):
        decode(str(put(Path("a.bmp"))), 8)


def test_a_strangers_absolute_paths_work_given_a_root(pda, toy):
    for name, folder in (("s.txt", toy.source), ("t.txt", toy.target)):
        classes = sorted(path.name for path in toy.source.iterdir())
        lines = [
            f"/data/them/{folder.name}/images/{p.parent.name}/{p.name} {classes.index(p.parent.name)}"
            for p in folder.rglob("*.png")
        ]
        Path(name).write_text("\n".join(lines))
    task = ["split", "--source", "s.txt", "--target", "t.txt", "--json"]
    assert "--root" in pda(*task, code=1).err
    made = pda(*task, "--root", toy.source.parent).json
    assert (made["n_source"], made["n_target"], made["target_classes"]) == (60, 36, ["blue", "green", "red"])
    assert "same files" in pda(*task, "--root", toy.source, code=1).err


def test_written_lists_give_the_same_run_and_edited_ones_do_not(pda, toy):
    chosen = ["--target-classes", 2, "--split-seed", 4]
    pda("split", *toy.task(), *chosen, "--out", "lists")
    assert Path("lists/source.txt").read_text().splitlines()[0] == f"{toy.source}/blue/000.png 0"
    direct = pda(*toy.train("san", *chosen)).json
    from_lists = toy.train("san", "--runs", "other", source="lists/source.txt", target="lists/target.txt")
    again = pda(*from_lists).json
    assert again["run_id"] == direct["run_id"] and same_weights(again["run_dir"], direct["run_dir"])
    pda("split", *toy.task(), "--out", "lists")  # its own files may be replaced
    Path("lists/target.txt").write_text(Path("lists/target.txt").read_text().partition("\n")[2])
    assert pda(*from_lists).json["target"] == "target"
    assert "not as `pda split` wrote it" in pda("split", *toy.task(), "--out", "lists", code=1).err


def test_remembered_digests_notice_a_change_that_keeps_size_and_date(monkeypatch):
    monkeypatch.setattr(digests, "REMEMBER_FROM", 0)
    monkeypatch.setattr(digests, "SETTLED_NS", -(10**9))
    path = put(Path("x/a/1.bmp").absolute(), b"one")
    assert digests.digest_files([str(path)]) == digests.digest_files([str(path)]) == [file_digest(path)]
    before, deadline = path.stat(), time.monotonic() + 10
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        assert time.monotonic() < deadline
        path.write_bytes(b"two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.digest_files([str(path)]) == [file_digest(path)]


@given(st.lists(st.text("abcé猫", min_size=1), min_size=1), st.sampled_from(" _-"), st.sampled_from(["", " ", "__"]))
def test_spelling_never_changes_a_names_key(words, one, other):
    assert name_key(one.join(words).upper()) == name_key(unicodedata.normalize("NFD", other.join(words)))


def test_csv_defuses_formulas_but_not_numbers():
    assert csv_text(["a"], [["=x()"], ["@x"], ["-1"], [-2.5], ["-1+2"]]).split() == [
        "a",
        "'=x()",
        "'@x",
        "-1",
        "-2.5",
        "'-1+2",
    ]
