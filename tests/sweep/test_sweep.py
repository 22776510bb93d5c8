"""Sweeps, plug-ins and the examples."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from helpers import COMMAND, ROOT, rows, same_weights, wait_for

from pda_cli import api
from pda_cli.engine.planning.plan import Planner
from pda_cli.methods.losses import entropy
from pda_cli.sweep import local
from pda_cli.sweep.grid import load_grid

SMALL = [
    "--backbone",
    "small-cnn",
    "--tune",
    "head",
    "--device",
    "cpu",
    "--set",
    "image_size=16",
    "--set",
    "batch_size=16",
]
FAULTY = """
import os
from pda_cli.methods.source_only import SourceOnly
class Raises(SourceOnly):
    def losses(self, batch):
        raise ValueError("my bug")
class Dies(SourceOnly):
    def losses(self, batch):
        os._exit(9)
"""
# Slurm takes seconds to deliver an order, so a run must not be able to finish before the test lets it.
HELD = """
import os, time
from pda_cli.methods.san import San
class Held(San):
    def after_step(self, batch):
        if os.path.exists("hold"):
            time.sleep(0.5)
"""


def reported(pda, runs="runs"):
    return rows(pda("report", "--format", "csv", "--runs", runs).out)


def test_a_sweep_covers_its_grid_and_repeats_do_nothing(pda, toy):
    command = [
        "sweep",
        *toy.task(),
        *SMALL,
        "--methods",
        "source-only,san",
        "--seeds",
        "0,1",
        "--steps",
        5,
        "--workers",
        1,
    ]
    command += ["--set", "entropy_weight=0.1", "--set", "entropy_weight=0.3"]
    assert "6 runs, 0 finished, 6 to do; tune head" in pda(*command, "--dry-run").out and not Path("runs").exists()
    first = pda(*command)
    assert "[6/6, 0:00:00 left]" in first.err and "entropy_weight=0.3" in first.out
    again = pda(*command)
    assert again.out == first.out and "0 to do" in again.err
    single = toy.train("san", "--seed", 1, "--set", "entropy_weight=0.1", steps=5)
    assert "finished before" in pda(*single).err  # `train` makes the same runs


def test_workers_survive_failures_and_match_a_single_process(pda, toy):
    Path("faulty.py").write_text(FAULTY)
    methods = "faulty.py:Dies,san,faulty.py:Raises,shot,sieve"
    failed = pda("sweep", *toy.task(), *SMALL, "--methods", methods, "--steps", 20, "--workers", 2, code=1)
    assert "2 of 5 runs failed" in failed.err and "ValueError: my bug" in failed.err and "exit code 9" in failed.err
    assert "0/1" in failed.out
    for method in ("san", "shot", "sieve"):
        alone = pda(*toy.train(method, "--runs", "alone")).json
        assert same_weights(alone["run_dir"], Path("runs", alone["run_id"]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_a_sweep_stops_its_workers_on_checkpoints(toy, number):
    command = ["sweep", *toy.task(), *SMALL, "--methods", "dan,san", "--steps", 10**6, "--workers", 2]
    with subprocess.Popen([*COMMAND, *map(str, command)], stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            wait_for(lambda: sum(path.stat().st_size > 0 for path in Path().glob("runs/*/metrics.jsonl")) > 1, process)
            workers = psutil.Process(process.pid).children()
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 1)[1])
    assert len(list(Path().glob("runs/*/checkpoint.safetensors"))) == 2


def test_a_sweep_uses_every_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    planner = Planner(torch.device("cuda"))
    assert local.worker_devices([None] * 9, planner, None, None) == ["cuda:0", "cuda:1", "cuda:2"]
    assert local.worker_devices([None] * 9, planner, "cuda:1", 2) == ["cuda:1", "cuda:1"]


def test_mistakes_are_found_before_any_run(pda, toy):
    shutil.copytree(toy.target / "red", "broken/rouge")
    assert "'rouge'" in pda("sweep", "--tasks", f"{toy.source}:{toy.target},{toy.source}:broken", *SMALL, code=1).err
    assert "nearest is 'sharpness'" in pda("sweep", *toy.task(), *SMALL, "--set", "sharpnes=1", code=2).err
    assert "for sharpness" in pda("sweep", *toy.task(), *SMALL, "--set", "sharpness=-1", code=2).err
    assert "pda download office31" in pda("sweep", "paper", code=1).err
    assert "Say what to run" in pda("sweep", code=2).err
    assert "not a task of" in pda("sweep", "--benchmark", "office31", "--tasks", "art:clipart", code=2).err
    assert not Path("runs").exists()


def test_presets():
    paper = load_grid("paper")
    assert (len(paper.task_list()), len(paper.methods), paper.backbone) == (11, 8, "alexnet")
    assert len(paper.updated({"benchmarks": "office31", "backbone": "resnet50"}).task_list()) == 6
    assert [task.target_classes for task in load_grid("class-count").task_list()] == [
        "31",
        "30",
        "25",
        "20",
        "15",
        "10",
    ]
    assert len(load_grid("officehome").task_list()) == 12
    assert load_grid(str(ROOT / "examples/sweep.toml")).methods[2] == f"{ROOT}/examples/my_method.py:Confusion"


@pytest.mark.parametrize(
    "text",
    [
        'tasks = ["amazon:webcam"]\nmethods = ["san", "dan"]\n'
        "split_seeds = [1, 2]\ntarget_classes = [5]\n[set]\nsteps = [9]",
        '\ufeffTask = "amazon : webcam"\r\n\r\nMETHODS = "san, dan"\r\n'
        'split-seeds = "1,2"\r\ntarget-classes = 5\r\nsteps = 9\r\n',
    ],
)
def test_sweep_files_as_people_type_them(text):
    Path("s.toml").write_bytes(text.encode())
    grid = load_grid("s.toml")
    assert (grid.methods, grid.set) == (["san", "dan"], {"steps": [9]})
    assert [(t.source, t.target, t.target_classes, t.split_seed) for t in grid.task_list()] == [
        ("amazon", "webcam", "5", n) for n in (1, 2)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("methdos = []", "nearest is 'methods'"), ("seeds = [0", "not valid TOML"), ("seeds = [-1]", "whole numbers")]
    + [("methods = []", "one or more"), ('tasks = ["amazon"]', "SOURCE:TARGET"), ("backbone = 3", "must be a str")]
    + [(f'benchmark = "office31"\nseeds = {list(range(9999))}', "over the limit")],
    ids=range(7),
)
def test_bad_sweep_files_name_the_cause(pda, text, message):
    Path("s.toml").write_text(text)
    assert message in pda("sweep", "s.toml", code=2).err


def test_a_plugin_trains_sweeps_and_reports_and_an_edit_makes_a_new_run(pda, toy):
    plugin = Path(shutil.copy(ROOT / "examples/my_method.py", "my_method.py"))
    first = pda(*toy.train("my_method.py:Confusion", steps=40)).json
    assert first["accuracy"] > 90 and first["method"] == "my_method.py:Confusion"
    before = plugin.stat()
    plugin.write_text(plugin.read_text().replace("ramp(batch.progress, 1.0)", "ramp(batch.progress, 0.1)"))
    os.utime(plugin, ns=(before.st_atime_ns, before.st_mtime_ns))  # same size and date, which fools bytecode caches
    pda("sweep", *toy.task(), *SMALL, "--methods", "my_method.py:Confusion", "--steps", 40)
    (second,) = {row["run_dir"] for row in reported(pda) if row["run_id"] != first["run_id"]}
    assert not same_weights(first["run_dir"], second)
    assert pda("report").out.count("code=") == 2  # the versions never pool
    plugin.unlink()
    assert pda("evaluate", first["run_id"], "--json").json["accuracy"] == first["accuracy"]


def test_a_run_folder_never_runs_a_plugins_code_unasked(pda, toy):
    Path("own.py").write_text(
        "from torch import nn\nfrom pda_cli.methods.source_only import SourceOnly\n"
        "from pda_cli.models.network import Head\n"
        "class Own(SourceOnly):\n    @classmethod\n    def build_head(cls, settings, problem):\n"
        "        return Head(nn.Tanh(), nn.Linear(problem.width, problem.classes), problem.width)\n"
    )
    trained = pda(*toy.train("own.py:Own")).json
    assert "--method" in pda("evaluate", trained["run_id"], code=2).err
    assert (
        pda("evaluate", trained["run_id"], "--method", "own.py:Own", "--json").json["accuracy"] == trained["accuracy"]
    )
    assert "no subclass" in pda(*toy.train("own.py:Other"), code=2).err
    Path("own.py").write_text("def (")
    assert "SyntaxError" in pda(*toy.train("own.py:Own"), code=1).err


@pytest.mark.parametrize(("method", "tune"), [("san", "head"), ("sieve", "head"), ("shot", "full")])
def test_the_python_interface_agrees_with_itself(toy, method, tune):
    from PIL import Image

    run = api.train(
        method,
        toy.source,
        toy.target,
        target_classes=["red", "blue"],
        backbone="small-cnn",
        tune=tune,
        steps=20,
        device="cpu",
    )
    assert api.evaluate(run.id)["accuracy"] == run.accuracy == api.results().accuracy[0]
    own = rows((run.path / "predictions.csv").read_text())
    labels, model = api.predict(run, toy.target / "red"), api.load_model(run.path)
    assert labels.confidence.tolist() == pytest.approx([float(row["confidence"]) for row in own[12:]], abs=1e-4)
    with torch.no_grad():
        logits = model(torch.stack([model.preprocess(Image.open(row["path"])) for row in own]))
    assert [model.classes[index] for index in logits.argmax(1)] == [row["predicted"] for row in own]
    assert entropy(logits).mean() == pytest.approx(run.result.evaluations[-1]["entropy"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"), [("label_photos.py", "Least certain"), ("compare_methods.py", "source-only  100.0")]
)
def test_examples_run(toy, monkeypatch, capsys, name, expected):
    monkeypatch.setattr(sys, "argv", [name, str(toy.source), str(toy.target), "small-cnn"])
    runpy.run_path(str(ROOT / "examples" / name))
    assert expected in capsys.readouterr().out


def test_the_interface_takes_class_names_whole(toy):
    shutil.copytree(toy.source, "shop")
    shutil.copytree(toy.target, "photos")
    for folder in ("shop", "photos"):
        Path(folder, "red").rename(Path(folder, "nuts, bolts"))
        Path(folder, "blue").rename(Path(folder, "2"))
    run = api.train("sieve", "shop", "photos", target_classes=["nuts, bolts", "2"], backbone="small-cnn", device="cpu")
    assert sorted(run.record.target_classes) == ["2", "nuts, bolts"]
    for choice, name in ((["2"], "2"), (["nuts, bolts"], "nuts, bolts"), ("nuts, bolts", "nuts, bolts")):
        assert list(api.evaluate(run, target_classes=choice)["per_class"]) == [name]


def test_the_demo_keeps_its_runs_apart(pda, home):
    out = pda("demo", "--steps", 5, "--device", "cpu").out
    assert "printed 10 → handwritten 5" in out and not Path("runs").exists()
    assert len(reported(pda, home / "cache/demo/runs")) == 3


@pytest.mark.slurm
def test_slurm_gives_the_same_table_as_a_local_sweep(pda, toy):
    command = [
        "sweep",
        *toy.task(),
        *SMALL,
        "--methods",
        "source-only,san,shot,sieve",
        "--seeds",
        "0,1,2,3,4",
        "--steps",
        20,
    ]
    there = pda(*command, "--slurm", "test", "--sbatch", "time=10", "--runs", "there")
    assert "2 task(s)" in there.err and there.out == pda(*command, "--workers", 1).out
    assert all(same_weights(row["run_dir"], Path("there", row["run_id"])) for row in reported(pda))
    assert "no partition" in pda(*command, "--slurm", "absent", code=1).err


@pytest.mark.slurm
@pytest.mark.parametrize("order", ["warn", "requeue", "cancel"])
def test_a_preempted_slurm_job_is_requeued_and_resumes(pda, toy, monkeypatch, order):
    monkeypatch.setenv("PDA_CHECKPOINT_SECONDS", "0.2")
    Path("held.py").write_text(HELD)
    Path("hold").touch()

    def logged(kind):
        return "".join(path.read_text() for path in Path("runs/.slurm").glob(f"*.{kind}"))

    command = ["sweep", *toy.task(), *SMALL, "--methods", "held.py:Held", "--steps", 600]
    with subprocess.Popen(
        [*COMMAND, *map(str, command), "--slurm", "test"], stderr=subprocess.PIPE, text=True
    ) as process:
        wait_for(lambda: list(Path().glob("runs/*/checkpoint.safetensors")), process)
        job = next(Path("runs/.slurm").glob("*_submitted.pkl")).name.removesuffix("_submitted.pkl")
        orders = {
            "warn": ["scancel", "--signal=USR2"],
            "requeue": ["scontrol", "requeue"],
            "cancel": ["scancel"],
        }
        subprocess.run([*orders[order], job], check=True)
        if order != "cancel":
            wait_for(lambda: logged("out").count("Starting with") == 2, process)
            Path("hold").unlink()
        errors = process.communicate(timeout=280)[1]
    if order == "cancel":
        assert process.returncode == 1 and "1 of 1 runs failed" in errors
        return
    assert process.returncode == 0, errors
    assert logged("out").count("Starting with") == 2 and "Resuming from step" in logged("err")
    alone = pda(*toy.train("held.py:Held", "--runs", "alone", steps=600)).json
    assert same_weights(alone["run_dir"], Path("runs", alone["run_id"]))
