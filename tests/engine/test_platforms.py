"""Machines that the tests cannot have, with their differences simulated."""

import ctypes
import os
import subprocess
import warnings
from pathlib import Path

import pytest
import torch
from helpers import COMMAND, small_batch, small_method
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode

from pda_cli import api
from pda_cli.data.splits import Task
from pda_cli.engine.device import Device, find_device
from pda_cli.engine.feeding import inputs
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.engine.training import drive
from pda_cli.engine.training.runner import Runner
from pda_cli.errors import PdaError
from pda_cli.methods import ar
from pda_cli.models import backbones
from pda_cli.sweep import slurm
from pda_cli.sweep.grid import Grid
from pda_cli.sweep.jobs import plan_jobs


@pytest.mark.parametrize(("kind", "layout"), [("mps", torch.contiguous_format), ("cuda", torch.channels_last)])
def test_apple_gets_no_channels_last(monkeypatch, kind, layout):
    monkeypatch.setattr(Device, "type", kind)
    assert Device(torch.device("cpu")).adopt(torch.nn.Conv2d(3, 4, 3)).weight.is_contiguous(memory_format=layout)


def test_mmd_needs_no_operation_that_mps_lacks():
    class NoLogspace(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            assert "logspace" not in str(operation)
            return operation(*arguments, **options or {})

    expected = small_method("dan").losses(small_batch())["mmd_logits"]
    with NoLogspace():
        assert small_method("dan").losses(small_batch())["mmd_logits"] == expected != 0


@pytest.mark.parametrize(
    "pair",
    [("C:/a", "D:/b"), ("C:\\a", "D:\\b c"), ("amazon", "D:/b"), ("C:/a", "webcam"), ("a", "/data/b"), ("a", "b")],
)
def test_a_task_may_have_drive_letters(pair):
    for separator in (":", " : ", "->"):
        (task,) = Grid(tasks=[separator.join(pair)]).task_list()
        assert (task.source, task.target) == pair


@pytest.fixture
def v100(monkeypatch):
    facts = {"is_available": True, "device_count": 1, "get_device_capability": (7, 0), "get_device_name": "V100"}
    for name, value in (facts | {"get_arch_list": ["sm_75", "sm_90a", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)


def test_a_gpu_that_the_wheel_has_no_kernels_for_is_passed_over_or_refused(v100, monkeypatch, capsys):
    assert find_device(None).type == "cpu" and "V100 is sm_70" in capsys.readouterr().err
    with pytest.raises(PdaError, match="sm_75 or later"):
        find_device("cuda")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_60", "sm_90"])
    assert find_device(None).type == "cuda"


def test_memory_in_torchs_cache_counts_as_free(monkeypatch):
    for name, value in {"mem_get_info": (10, 200), "memory_reserved": 120, "memory_allocated": 30}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert inputs._room(Device(torch.device("cuda"))) == 0.4 * 100


def test_a_login_node_finds_the_runs_that_older_gpus_finished(toy, monkeypatch):
    grid = Grid(tasks=[f"{toy.source}:{toy.target}"], methods=["san"], backbone="small-cnn")
    with monkeypatch.context() as node:
        node.setattr(torch.cuda, "is_available", lambda: True)
        node.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
        plan = Planner(torch.device("cuda")).plan(Request("san", Task(str(toy.source), str(toy.target)), "small-cnn"))
    Path("runs", plan.id).mkdir(parents=True)
    Path("runs", plan.id, "result.json").touch()
    (job,) = plan_jobs(grid, Planner(torch.device("cuda")), Runner(Path("runs")), remote=True)
    assert plan.record.precision == "float16" and job.finished and job.id == plan.id


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90", 90),
        ("1:30", 2),
        ("2:00:00", 120),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("1-00:00:01", 1441),
        ("UNLIMITED", 0),
    ],
)
def test_slurms_time_limits(text, minutes):
    assert slurm.minutes(text) == minutes


def test_a_large_model_is_checkpointed_less_often():
    class Trainer:
        method = torch.nn.Linear(2048, 128_000, device="meta")  # as large as SAN's discriminators on ImageNet

    assert 200 < drive.checkpoint_interval(Trainer) < 600


def test_reweighting_samples_a_large_source(pda, toy, monkeypatch):
    sizes, scores = [], ar.critic_scores
    monkeypatch.setattr(ar, "SAMPLED_BATCHES", 2)
    monkeypatch.setattr(ar, "critic_scores", lambda source, *rest: sizes.append(len(source)) or scores(source, *rest))
    assert pda(*toy.train("arpm", "--set", "critic_steps=5", "--set", "rho=0.2", steps=40)).json["accuracy"] > 90
    assert set(sizes) == {32}  # of 60


def test_a_dry_run_needs_no_weights(pda, toy, monkeypatch):
    monkeypatch.setattr(backbones, "_pretrained", lambda *arguments: pytest.fail("weights were asked for"))
    assert "2 runs, 0 finished" in pda("sweep", *toy.task(), "--methods", "san,zero-shot", "--dry-run").out
    assert "Unknown backbone" in pda("sweep", *toy.task(), "--backbone", "resnet5O", "--dry-run", code=2).err


def test_a_library_call_leaves_the_process_as_it_was(toy, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda *arguments: pytest.fail("the allocator was tuned"))
    api.train("sieve", toy.source, toy.target, backbone="small-cnn", device="cpu")
    assert not any("DecompressionBomb" in str(rule) for rule in warnings.filters)


def test_resampled_position_embeddings_load_on_another_processor(pda, toy):
    import timm

    save_file(timm.create_model("test_vit").state_dict(), "w.safetensors")
    options = ["--backbone", "test_vit", "--weights", "w.safetensors", "--set", "image_size=112", "--device", "cpu"]
    run_id = pda("train", *toy.task(), *options, "--json").json["run_id"]
    other = os.environ | {"ATEN_CPU_CAPABILITY": "default", "PDA_HOME": "other"}
    done = subprocess.run([*COMMAND, "predict", run_id, toy.target / "red/000.png"], env=other, capture_output=True)
    assert done.returncode == 0, done.stderr
