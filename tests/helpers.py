import csv
import io
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageColor
from safetensors.torch import load_file

from pda_cli.methods.base import Batch, Problem
from pda_cli.methods.lookup.registry import METHODS, find_method

COMMAND = [sys.executable, "-m", "pda_cli"]
ROOT = Path(__file__).parents[1]
TRAINED = [name for name in METHODS if name != "zero-shot"]  # the methods that any backbone serves


def draw_domain(folder, colours, count, seed, light=1.0, noise=25):
    rng = np.random.default_rng(seed)
    for colour in colours:
        (folder / colour).mkdir(parents=True)
        for index in range(count):
            pixels = light * np.array(ImageColor.getrgb(colour)) + rng.normal(0, noise, (20, 24, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / colour / f"{index:03}.png")


def image_bytes(number=0):
    """A tiny image that differs with `number`."""
    out = io.BytesIO()
    Image.new("RGB", (4, 4), tuple(number.to_bytes(3))).save(out, "BMP")
    return out.getvalue()


def put(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(image_bytes() if content is None else content)
    return path


def run_process(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def wait_for(condition, process, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def predictions(run_dir):
    return rows((Path(run_dir) / "predictions.csv").read_text())


def record(run_dir):
    return json.loads((Path(run_dir) / "run.json").read_text())


def same_weights(a, b):
    first, second = (load_file(Path(folder) / "model.safetensors") for folder in (a, b))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def small_method(name, static=True, backbone=None, width=7, **overrides):
    """A float64 method over 5 classes, with dropout off so that its losses are functions of the batch."""
    torch.manual_seed(0)
    cls = find_method(name).cls
    values = {"bottleneck": 6, "discriminator": [8, 4], "critic": [8], "critic_steps": 3} | overrides
    settings = cls.settings_type()(
        **{key: value for key, value in values.items() if key in cls.settings_type().model_fields}
    )
    problem = Problem(width, classes=5, n_source=30, n_target=20, frozen=backbone is None, static=static)
    return cls(cls.build_network(backbone, settings, problem), settings, problem).double().eval()


def small_batch(stage="adapt", n_source=8, n_target=8, progress=0.4):
    generator = torch.Generator().manual_seed(1)
    inputs = 2 * torch.randn(n_source + n_target, 7, generator=generator, dtype=torch.float64)
    labels = torch.randint(5, (n_source,), generator=generator)
    return Batch(inputs, labels, torch.arange(n_source), torch.arange(n_target), torch.tensor(progress).double(), stage)
