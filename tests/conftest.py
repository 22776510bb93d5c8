import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from helpers import draw_domain
from hypothesis import settings

from pda_cli.cli.app import run

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")  # float32 on every processor, unless a test asks for half
os.environ["OMP_NUM_THREADS"] = "1"  # for child processes too, so that their floats match this one's


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("real") and not os.environ.get("PDA_TEST_OFFICE31"):
        pytest.skip("PDA_TEST_OFFICE31 does not name a copy of Office-31")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has its own data, caches and working folder."""
    monkeypatch.setenv("PDA_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def pda(capsys):
    """Run a command as a user would type it, and check its exit code."""

    def call(*arguments, code=0):
        capsys.readouterr()
        result = Result(run([str(argument) for argument in arguments]), *capsys.readouterr())
        assert result.code == code, result.err
        assert "Traceback" not in result.err
        return result

    return call


@dataclass
class Toy:
    source: Path
    target: Path

    def task(self, target=None, source=None):
        return ["--source", source or self.source, "--target", target or self.target]

    def train(self, method="san", *more, steps=20, tune="head", target=None, source=None, device="cpu"):
        usual = {"--method": method, "--source": source or self.source, "--target": target or self.target}
        usual |= {"--backbone": "small-cnn", "--tune": tune, "--device": device, "--steps": steps}
        options = [part for pair in usual.items() if pair[0] not in more for part in pair]
        return ["train", *options, "--set", "image_size=16", "--set", "batch_size=16", "--json", *more]


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Five colours in the source, and three of them, darker and noisier, in the target. Never modify it."""
    folder = tmp_path_factory.mktemp("toy")
    draw_domain(folder / "shop", ["red", "green", "blue", "yellow", "cyan"], 12, seed=0)
    draw_domain(folder / "photos", ["red", "green", "blue"], 12, seed=1, light=0.85, noise=40)
    return Toy(folder / "shop", folder / "photos")
