"""Deep, float, odd and damaged images."""

import io
import shutil
import struct
from pathlib import Path
from unittest import mock

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from helpers import ROOT, predictions, put, rows
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pda_cli import api
from pda_cli.data.catalogue import BENCHMARKS, Benchmark
from pda_cli.data.decoding import to_bytes
from pda_cli.data.pixels import decode

RAMP = np.linspace(0, 255, 32 * 32).round().reshape(32, 32).astype(np.uint8)
COLOUR = np.stack([RAMP, RAMP.T, RAMP[::-1] // 2], 2)
DEPTHS = {
    "8 bits in 16": lambda v: v.astype("uint16"),
    "10 bits": lambda v: v.astype("uint16") * 4,
    "12 bits": lambda v: v.astype("uint16") * 16,
    "14 bits": lambda v: v.astype("uint16") * 64,
    "16 bits": lambda v: v.astype("uint16") * 257,
    "32 bits": lambda v: v.astype("int32") * 1000,
    "signed": lambda v: v.astype("int16") * 8 - 1000,
    "a narrow band": lambda v: v.astype("uint16") + 30000,
    "floats to 1": lambda v: v / np.float32(255),
    "floats just over 1": lambda v: v / np.float32(250),
    "floats to 255": lambda v: v.astype("float32"),
    "tiny floats": lambda v: v * np.float32(1e-6),
    "standardised doubles": lambda v: (v - 120.0) / 60,
}


@pytest.mark.parametrize("values", [RAMP, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("depth", DEPTHS)
def test_deep_images_look_as_their_8_bit_forms_do(depth, values):
    Image.fromarray(values).save("plain.png")
    deep = DEPTHS[depth](values)
    tifffile.imwrite("deep.tif", deep, compression="lzw", photometric="rgb" if deep.ndim == 3 else None)
    if deep.dtype == np.uint16:
        put(Path("deep.png"), imagecodecs.png_encode(deep))
    for name in Path().glob("deep.*"):
        assert np.abs(decode(str(name), 32).astype(int) - decode("plain.png", 32)).max() <= 2


TWELVE = COLOUR.astype("uint16") * 16


def tiff(values, **options):
    return lambda name: tifffile.imwrite(name, values, **options)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (tiff(np.dstack([TWELVE, TWELVE[..., 0]]), photometric="rgb", extrasamples=["unspecified"]), COLOUR),
        (tiff(TWELVE.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), COLOUR),
        (tiff(np.dstack([4080 - TWELVE, 0 * RAMP]), photometric="separated"), COLOUR),
        (tiff(RAMP.astype(">f4"), compression="zlib"), RAMP),
        (tiff(RAMP.astype("uint32") * 2**24), RAMP),
        (tiff((RAMP.astype(int) - 128).astype("int8")), RAMP),
        (tiff(4080 - TWELVE[..., 0], photometric="miniswhite"), RAMP),
        (lambda name: put(name, imagecodecs.png_encode(np.dstack([COLOUR, 255 + 0 * RAMP]).astype("uint16"))), COLOUR),
        (lambda name: put(name, imagecodecs.jpeg2k_encode(TWELVE, reversible=True)), COLOUR),
        (lambda name: put(name, b"P6 32 32 65535\n" + TWELVE.astype(">u2").tobytes()), COLOUR),
    ],
    ids=["infrared", "planar", "cmyk", "big-endian", "uint32", "int8", "white is 0", "alpha", "jpeg 2000", "ppm"],
)
def test_deep_images_in_other_layouts(write, expected):
    write(Path("image"))
    assert np.abs(decode("image", 32).astype(int) - np.atleast_3d(expected)).max() <= 2


def test_hot_pixels_and_missing_values_do_not_set_the_scale():
    values = np.tile(RAMP, (4, 4)).astype("float32") * 16
    values[0, :4] = 65535, np.nan, -np.inf, -3.4e38
    assert np.abs(to_bytes(values)[1:].astype(int) - np.tile(RAMP, (4, 4))[1:]).max() <= 1


@given(st.floats(1e-9, 1e9), st.sampled_from([0, -1, 10]))
def test_no_scale_or_offset_makes_an_image_flat(scale, offset):
    assert np.ptp(to_bytes((RAMP / 255 + offset) * scale)) > 60


def test_heic_is_read_upright_whatever_its_name():
    decoded = decode(str(shutil.copy(ROOT / "tests/fixtures/turned.heic", "photo.jpg")), 8)
    assert decoded[:3].min() > 240 and decoded[5:].max() < 15


def test_damaged_metadata_loses_no_picture():
    image, jpeg = Image.fromarray(COLOUR), io.BytesIO()
    image.save(jpeg, "JPEG")
    tags = struct.pack("<IHHHI4sHHI4s", 8, 2, 0x112, 3, 1, b"\6", 0x11A, 2, 3, b"72") + bytes(4)  # text for a number
    segment = b"Exif\0\0II*\0" + tags
    put(Path("tag.jpg"), b"\xff\xd8\xff\xe1" + struct.pack(">H", len(segment) + 2) + segment + jpeg.getvalue()[2:])
    image.save("exif.png", exif=b"Exif\0\0" + b"X" * 12)
    image.save("xmp.jpg", xmp=b"<x>caf\xe9</x>")
    for name, expected in (("tag.jpg", np.rot90(COLOUR, -1)), ("exif.png", COLOUR), ("xmp.jpg", COLOUR)):
        assert np.abs(decode(name, 32).astype(int) - expected).mean() < 5


@pytest.mark.parametrize("tune", ["head", "full"])
def test_bad_files_are_named_and_keep_their_rows(pda, toy, tune):
    clean = pda(*toy.train(tune=tune)).json
    shutil.copytree(toy.source, "shop")
    shutil.copytree(toy.target, "photos")
    bad = {"shop/red/cut.png": (toy.source / "red/000.png").read_bytes()[:200], "shop/lost/only.jpg": b"no"}
    bad |= {"photos/red/empty.jpg": b"", "photos/blue/empty.jpg": b"", "photos/blue/x.heic": b"ftyp"}
    for name, content in bad.items():
        put(Path(name), content)
    Path("shop/blue/gone.png").symlink_to("nowhere.png")
    trained = pda(*toy.train(source="shop", target="photos", tune=tune))
    assert all(name in trained.err for name in [*bad, "gone.png"]) and len(trained.json["unreadable"]) == 3
    assert (trained.json["accuracy"], trained.json["n_target"]) == (clean["accuracy"], 36)

    predicted = pda("predict", trained.json["run_id"], "photos")
    for table in (predictions(trained.json["run_dir"]), rows(predicted.out)):
        lost = [(Path(row["path"]).name, row["predicted"], row["unknown"]) for row in table if row["error"]]
        assert len(table) == 39 and lost == [(name, "", "true") for name in ("empty.jpg", "x.heic", "empty.jpg")]
    assert "x.heic" in predicted.err and len(pda("evaluate", trained.json["run_id"], "--json").json["unreadable"]) == 3
    assert "Nothing in x can be read" in pda("predict", trained.json["run_id"], "photos/blue/x.heic", code=1).err


def edge_marks(folder, count):
    """Wide pictures that differ only in their last twentieth."""
    rng = np.random.default_rng(count)
    for name in ("red", "blue"):
        for index in range(count):
            image = Image.fromarray(rng.integers(100, 130, (40, 120, 3), dtype=np.uint8))
            image.paste(name, (114, 0, 120, 40))
            Path(folder, name).mkdir(parents=True, exist_ok=True)
            image.save(f"{folder}/{name}/{index}.png")


def test_own_images_are_seen_whole(pda, toy):
    edge_marks("wide", 12)
    edge_marks("new", 9)
    assert pda(*toy.train("sieve", source="wide", target="new")).json["accuracy"] == 100
    model = api.load_model(pda(*toy.train(source="wide", target="new", tune="full", steps=2)).json["run_id"])
    red, blue = (model.preprocess(Image.open(f"new/{name}/0.png")) for name in ("red", "blue"))
    assert (red - blue)[0, :, -1].min() > 1


def test_a_benchmarks_run_crops_its_own_images_and_no_others(pda, toy, monkeypatch):
    from pda_cli.engine.feeding.augment import Augment

    monkeypatch.setitem(BENCHMARKS, "custom", Benchmark("custom", "As if built in", [], {}))
    run_dir = pda(*toy.train("source-only")).json["run_dir"]
    shutil.copytree(toy.target, "mixed")
    edge_marks("mixed/wide", 1)
    sides, centre = [], Augment.centre
    monkeypatch.setattr(Augment, "centre", lambda self, pixels: sides.append(pixels.shape[1]) or centre(self, pixels))
    labelled = [row for row in rows(pda("predict", run_dir, "mixed").out) if "wide" not in row["path"]]
    assert sides == [16]  # not 18, from which 16 would be cropped
    confidence = [
        torch.tensor([float(row["confidence"]) for row in table]) for table in (labelled, predictions(run_dir))
    ]
    torch.testing.assert_close(*confidence, atol=1e-4, rtol=0)


@pytest.mark.parametrize("suffix", ["jpg", "bmp"])
def test_a_large_photo_is_decoded_once_and_gives_the_same_features_as_from_its_file(pda, monkeypatch, home, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # on its side
    Path("photos").mkdir()
    Image.fromarray(COLOUR).resize((2301, 2100)).save(f"photos/a.{suffix}", exif=exif)
    reads = mock.Mock(wraps=decode)
    monkeypatch.setattr("pda_cli.data.pixels.decode", reads)
    pda("features", "photos", "--backbone", "small-cnn", "--out", "first.npz")
    assert not reads.called
    shutil.rmtree(home / "cache/features")
    pda("features", "photos", "--backbone", "small-cnn", "--out", "second.npz")
    assert reads.called and np.array_equal(*(np.load(f"{name}.npz")["features"] for name in ("first", "second")))
