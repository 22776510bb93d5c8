"""The GPU's step: on the meta device and the tracer where there is no GPU, and for real where there is."""

import itertools
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TRAINED, record, same_weights, small_batch, small_method
from safetensors.torch import load_file, save_file

from pda_cli.data.splits import Task
from pda_cli.engine import device
from pda_cli.engine.device import choose_precision
from pda_cli.engine.feeding.augment import Augment
from pda_cli.engine.feeding.inputs import Pixels
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.engine.training import loop
from pda_cli.engine.training.build import build_method
from pda_cli.engine.training.optimiser import Optimiser


@pytest.mark.parametrize("crop", ["fixed", "resized"])
@pytest.mark.parametrize("name", TRAINED)
def test_the_step_reads_nothing_back_and_mixes_no_devices(toy, monkeypatch, name, crop):
    """A meta tensor has no values, so any host read or stray CPU tensor in a step raises."""
    meta = torch.device("meta")
    settings = {"steps": 4, "batch_size": 8, "image_size": 16}
    plan = Planner(meta).plan(
        Request(name, Task(str(toy.source), str(toy.target)), "small-cnn", tune="full", overrides=settings)
    )
    assert plan.problem.static
    method = build_method(plan)
    # Periodic passes and logging are allowed to read.
    monkeypatch.setattr(loop.Trainer, "_pass", lambda *arguments: None)
    monkeypatch.setattr(loop.Trainer, "read_terms", lambda self: {})

    stepped = []

    def fused_sgd(*lists, grad_scale, found_inf, lr, **options):  # torch has no meta kernel for it
        assert all(t.is_meta for t in [*itertools.chain(*lists), grad_scale, found_inf] if t is not None)
        assert all(p.stride() == g.stride() == m.stride() for p, g, m in zip(*lists, strict=False))
        stepped.append(lr)

    monkeypatch.setattr(torch, "_fused_sgd_", fused_sgd)
    monkeypatch.setattr(sys.modules["torch.optim.sgd"], "_device_dtype_check_for_fused", lambda parameter: None)
    pixels = Pixels(
        torch.empty(96, 18, 18, 3, dtype=torch.uint8, device=meta),
        Augment(plan.backbone.views[0], meta, True, crop),
        plan.device,
    )
    trainer = loop.Trainer(method, pixels, np.arange(60) % 5, 0, plan.device)
    assert list(trainer.steps()) == [1, 2, 3, 4] and len(stepped) >= 4
    assert all(tensor.is_meta for tensor in trainer.state()["optimiser"].values())


@pytest.mark.parametrize("fused", [False, True])
def test_only_a_fused_optimiser_is_set_up_for_replay(fused):
    method = small_method("source-only")
    method.build_optimiser = lambda groups: torch.optim.SGD(groups, 0.1, fused=fused)
    optimiser = Optimiser(method, method.parameter_groups(), device.Device(torch.device("cpu")), replayed=True)
    assert optimiser.replayed == fused == torch.is_tensor(optimiser.inner.param_groups[0]["lr"])


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("name", TRAINED)
def test_every_built_in_optimiser_can_be_replayed(name, optimizer):
    method = small_method(name, optimizer=optimizer)
    assert Optimiser(method, method.parameter_groups(), device.Device(torch.device("cpu")), replayed=True).replayed


@pytest.mark.parametrize("name", TRAINED)
def test_the_step_traces_as_one_graph_and_never_recompiles(name):
    method = small_method(name, backbone=torch.nn.Linear(7, 7)).train()
    for stage in method.stages():
        torch.compiler.reset()
        graphs = []
        step = torch.compile(
            loop.Objective(method), fullgraph=True, backend=lambda graph, _, seen=graphs: seen.append(1) or graph
        )
        for progress in (0.1, 0.5, 0.9):
            sum(step(small_batch(stage.name, 8 * stage.source, 8 * stage.target, progress)).values()).backward()
        assert len(graphs) == 1


@pytest.mark.parametrize("method", ["san", "jumbot"])
def test_compiled_training_learns(pda, toy, monkeypatch, method):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda module: compile(module, backend="aot_eager"))  # needs no compiler
    assert pda(*toy.train(method, "--set", "compile=true", steps=40)).json["accuracy"] > 90


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_learns(pda, toy, precision):
    trained = pda(*toy.train("san", "--set", f"precision={precision}", tune="full", steps=40)).json
    assert trained["accuracy"] > 90 and record(trained["run_dir"])["precision"] == precision


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "float16"), ((8, 0), "bfloat16")])
def test_older_gpus_get_float16(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda place: capability)
    assert choose_precision(torch.device("cuda"), "auto") == precision


@pytest.mark.parametrize(
    ("features", "limit", "precision"),
    [({"avx512_bf16": True}, None, "bfloat16"), ({"amx_bf16": True}, "all", "bfloat16")]
    + [({"avx512_bf16": True}, "AVX2", "float32"), ({"avx512_f": True}, None, "float32")],
)
def test_a_processor_gets_bfloat16_only_where_it_is_native(monkeypatch, features, limit, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit or "DEFAULT")
    assert choose_precision(torch.device("cpu"), "auto", "resnet50") == precision


def test_a_run_made_in_bfloat16_keeps_its_answers_where_there_is_none(pda, toy, monkeypatch):
    import timm

    save_file(timm.create_model("test_resnet").state_dict(), "w.safetensors")
    command = toy.train("sieve", "--backbone", "test_resnet", "--weights", "w.safetensors")
    monkeypatch.setattr(device, "has_bfloat16", lambda place: True)
    trained = pda(*command).json
    monkeypatch.setattr(device, "has_bfloat16", lambda place: False)
    again = pda("evaluate", trained["run_id"], "--json")
    assert record(trained["run_dir"])["precision"] == "bfloat16" and "Computing" in again.err
    assert again.json["class_counts"] == trained["class_counts"] and again.json["accuracy"] == trained["accuracy"]


def test_two_processes_share_one_run_and_its_class_weights(pda, toy):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    worker = ROOT / "tests" / "ddp_worker.py"
    done = subprocess.run(
        [*launch, worker, *map(str, toy.train("METHOD", tune="full", steps=30))],
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"run_dir"') == 5  # only the first process prints
    for rank in range(2):  # a thread of Gloo's that outlives Python aborts the process now and then
        assert "gloo" not in Path(f"threads-{rank}.txt").read_text()
    for method in ("san", "adda", "arpm", "shot", "fixmatch"):
        first, second = (load_file(f"{method}-{rank}.safetensors") for rank in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        (run_dir,) = Path("runs").glob(f"{method}-*")
        assert record(run_dir)["world_size"] == 2
        assert pda("evaluate", run_dir, "--json").json["accuracy"] > 60
    assert load_file("san-0.safetensors")["target_mass"].sum() == pytest.approx(30 * 16)  # both halves of each batch


@pytest.mark.gpu
@pytest.mark.parametrize("tune", ["head", "full"])
@pytest.mark.parametrize("method", TRAINED)
def test_every_method_learns_on_a_gpu(pda, toy, method, tune):
    more = ["--set", "mmd_weight=0.1"] if method in ("dan", "rtn") else []
    more += ["--set", "rho=0.2"] if method in ("ar", "arpm") else []
    trained = pda(*toy.train(method, "--set", "lr=0.02", *more, tune=tune, steps=60, device="cuda")).json
    assert trained["accuracy"] >= 60
    assert pda("evaluate", trained["run_dir"], "--device", "cuda", "--json").json["accuracy"] == trained["accuracy"]


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["compile=true", "precision=float16"])
def test_gpu_options_learn(pda, toy, setting):
    assert pda(*toy.train("san", "--set", setting, tune="full", steps=60, device="cuda")).json["accuracy"] > 90


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["san", "revgrad", "dan", "rtn"])
def test_a_gpu_step_never_waits_for_the_device(toy, name):
    from pda_cli.engine.training.build import build_trainer, plan_inputs

    plan = Planner("cuda").plan(Request(name, Task(str(toy.source), str(toy.target)), "small-cnn", tune="full"))
    steps = build_trainer(plan, plan_inputs(plan)).steps()
    assert [next(steps) for _ in range(3)] == [1, 2, 3]  # the third is recorded
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert next(steps) == 4
    finally:
        torch.cuda.set_sync_debug_mode("default")


def gpu_trainer(toy, method, tune, **settings):
    from pda_cli.engine.training.build import build_trainer, plan_inputs

    settings = {"steps": 24, "batch_size": 16, "image_size": 16, "train_crop": "resized", "flip": True} | settings
    task = Task(str(toy.source), str(toy.target))
    plan = Planner("cuda").plan(Request(method, task, "small-cnn", tune=tune, overrides=settings))
    return build_trainer(plan, plan_inputs(plan))


@pytest.mark.gpu
@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("method", [name for name in TRAINED if name not in ("jumbot", "mpot")])
def test_replayed_steps_train_the_weights_that_plain_ones_do(toy, monkeypatch, method, optimizer):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    more = {"critic_steps": 5, "rho": 0.2} if method in ("ar", "arpm") else {}
    replayed, plain = (
        gpu_trainer(toy, method, "full", precision="float32", optimizer=optimizer, steps=10, **more) for _ in "ab"
    )
    assert replayed._replayed
    plain._replayed = False
    assert list(replayed.steps()) == list(plain.steps())
    torch.testing.assert_close(replayed.method.state_dict(), plain.method.state_dict(), atol=3e-3, rtol=1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("setting", ["optimizer=sgd", "optimizer=adamw", "precision=float16"])
def test_a_gpu_run_resumes(pda, toy, monkeypatch, setting):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    command = toy.train("san", "--set", setting, tune="full", device="cuda")
    unbroken, schedule = pda(*command, "--runs", "unbroken").json, Optimiser.schedule

    def interrupted(self, step, steps):
        schedule(self, step, steps)
        if step == 8:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Optimiser, "schedule", interrupted)
    pda(*command, code=1)
    resumed = pda(*command)
    assert "Resuming from step 9" in resumed.err and same_weights(unbroken["run_dir"], resumed.json["run_dir"])


def test_a_missing_gpu_is_named(pda, toy):
    assert "no device 'cuda:99'" in pda(*toy.train(device="cuda:99"), code=1).err
