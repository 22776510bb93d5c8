"""Nothing is lost: after any interruption, repeating the command ends as an unbroken run does."""

import errno
import json
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import pytest
from helpers import ROOT, rows, same_weights, snapshot

from pda_cli.cli.app import run
from pda_cli.engine.training import journal, loop
from pda_cli.methods import base

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FIXMATCH = f"{ROOT}/examples/fixmatch.py:FixMatch"


def assert_same_run(a, b):
    assert same_weights(a, b)
    for name in ("metrics.jsonl", "predictions.csv"):
        assert (Path(a) / name).read_bytes() == (Path(b) / name).read_bytes()
    assert sorted(p.relative_to(a) for p in Path(a).rglob("*")) == sorted(p.relative_to(b) for p in Path(b).rglob("*"))


def start(arguments):
    """A forked process, so that twenty of them do not each import torch."""
    process = multiprocessing.get_context("fork").Process(target=lambda: os._exit(run(list(map(str, arguments)))))
    process.start()
    return process


def signal_at(monkeypatch, steps, number):
    step = loop.Trainer._step

    def signalling(self, *arguments):
        step(self, *arguments)
        if self.done + 1 in steps:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(loop.Trainer, "_step", signalling)


@pytest.mark.parametrize(
    ("method", "tune", "number"),
    [("san", "head", signal.SIGINT), ("adda", "full", signal.SIGTERM), ("shot", "head", signal.SIGINT)]
    + [(method, "full", signal.SIGINT) for method in ("pada", "arpm", "sieve", "mpot", FIXMATCH)],
)
def test_signals_stop_on_a_checkpoint(pda, toy, monkeypatch, method, tune, number):
    command = toy.train(method, *(["--set", "critic_steps=3"] if method == "arpm" else []), tune=tune)
    unbroken = pda(*command, "--runs", "unbroken").json
    stops = (3, 10, 11, 20)  # within a stage, at its end, just after, and at the last step
    signal_at(monkeypatch, stops, number)
    for _ in stops:
        assert "Repeat the command" in pda(*command, code=1).err
    resumed = pda(*command)
    assert "Resuming from step 20" in resumed.err
    assert_same_run(unbroken["run_dir"], resumed.json["run_dir"])


@pytest.mark.parametrize("method", ["san", "adda"])
def test_a_wide_bottleneck_resumes_and_predicts_as_it_trained(pda, toy, monkeypatch, method):
    monkeypatch.setattr(base, "WIDE", 1)
    test_signals_stop_on_a_checkpoint(pda, toy, monkeypatch, method, "head", signal.SIGINT)
    folder = next(Path("unbroken").glob(f"{method}-*"))
    pda("predict", folder, toy.target, "--out", "again.csv")
    labels = [
        {Path(row["path"]).name: row["predicted"] for row in rows(Path(file).read_text())}
        for file in ("again.csv", folder / "predictions.csv")
    ]
    assert labels[0] == labels[1]


@pytest.mark.parametrize(("method", "tune"), [("san", "head"), ("shot", "full"), (FIXMATCH, "full")])
def test_twenty_kills_at_random_moments_lose_nothing(pda, toy, monkeypatch, method, tune):
    monkeypatch.setenv("PDA_CHECKPOINT_SECONDS", "0.01")
    command = toy.train(method, tune=tune, steps={"san": 400, "shot": 200}.get(method, 60))
    began = time.monotonic()
    unbroken = pda(*command, "--runs", "unbroken").json
    length, rng, kills = time.monotonic() - began, random.Random(0), 0
    runs = "runs"
    for attempt in range(200):
        if Path(runs, unbroken["run_id"], "result.json").exists():
            runs = f"runs{attempt}"
        process = start([*command, "--runs", runs])
        process.join(rng.uniform(0, length / 5))
        process.kill()
        process.join()
        kills += process.exitcode == -signal.SIGKILL
        if kills == 20:
            break
    assert kills == 20
    for runs in Path().glob("runs*"):
        assert_same_run(unbroken["run_dir"], pda(*command, "--runs", runs).json["run_dir"])


def test_a_full_disk_at_any_write_loses_nothing(pda, toy, monkeypatch):
    monkeypatch.setenv("PDA_CHECKPOINT_SECONDS", "0")
    command = toy.train("adda", "--set", "evaluations=2", steps=4)
    unbroken = pda(*command, "--runs", "unbroken").json
    fsync, writes = os.fsync, []
    monkeypatch.setattr(os, "fsync", lambda file: writes.append(file))
    pda(*command, "--runs", "counted")
    for first_failure in range(len(writes)):
        calls = iter(range(1000))

        def full(file, calls=calls, first_failure=first_failure):
            if next(calls) >= first_failure:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", full)
        assert "disk is full" in pda(*command, "--runs", f"runs{first_failure}", code=1).err
        monkeypatch.setattr(os, "fsync", fsync)
        assert_same_run(unbroken["run_dir"], pda(*command, "--runs", f"runs{first_failure}").json["run_dir"])


def test_two_processes_on_one_run_and_one_cache(pda, toy, home):
    command = toy.train(steps=100)
    processes = [start(command), start(command), start([*command, "--seed", 1])]
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert len(list(home.glob("cache/features/*/*.npz"))) == 1
    alone = pda(*command, "--runs", "alone").json
    assert_same_run(alone["run_dir"], Path("runs", alone["run_id"]))


def test_force_keeps_the_old_result_until_the_new_one_is_whole(pda, toy, monkeypatch):
    run_dir = pda(*toy.train()).json["run_dir"]
    before = snapshot(run_dir)
    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "finish", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pda(*toy.train("san", "--force"))
    assert snapshot(run_dir) == before
    assert [row["status"] for row in rows(pda("report", "--format", "csv").out)] == ["finished"]
    pda(*toy.train("san", "--force"))
    assert snapshot(run_dir).keys() == before.keys() and snapshot(run_dir) != before


def test_a_kill_between_the_two_renames_of_force_is_mended(pda, toy):
    trained = pda(*toy.train()).json
    Path(trained["run_dir"]).rename(f"runs/.work/{trained['run_id']}.new")
    again = pda(*toy.train())
    assert again.json == trained and "finished before" in again.err


@pytest.mark.parametrize(
    ("name", "content"),
    [("result.json", "{"), ("result.json", "{}"), ("result.json", '{"seconds": 1, "evaluations": [{"accuracy": "x"}]}')]
    + [("run.json", '{"format": 2, "backbone": {}}'), ("run.json", '{"format": 1, "backbone": {}}')]
    + [("run.json", "[]"), ("run.json", None), ("predictions.csv", None)],
)
def test_a_damaged_run_is_named_and_the_rest_are_reported(pda, toy, name, content):
    good, bad = (pda(*toy.train("dan", "--seed", seed, steps=2)).json for seed in (0, 1))
    path = Path(bad["run_dir"], name)
    path.unlink() if content is None else path.write_text(content)
    report = pda("report", "--format", "csv")
    assert bad["run_id"] in report.err and [row["run_id"] for row in rows(report.out)] == [good["run_id"]]
    assert "--force" in pda(*toy.train("dan", "--seed", 1, steps=2), code=1).err
    assert pda(*toy.train("dan", "--seed", 1, "--force", steps=2)).json == bad


@pytest.mark.parametrize("name", ["model.safetensors", "judge.safetensors", "predictions.csv"])
def test_a_file_that_is_zeroed_or_cut_is_named(pda, toy, name):
    run_dir = pda(*toy.train(steps=2)).json["run_dir"]
    data = Path(run_dir, name).read_bytes()
    Path(run_dir, name).write_bytes(
        data[:200] if name.endswith("csv") else data[: len(data) // 2].ljust(len(data), b"\0")
    )
    assert f"damaged ({name} has changed" in pda(*toy.train(steps=2), code=1).err
    if not name.endswith("csv"):
        assert f"damaged ({name} has changed" in pda("predict", run_dir, toy.target, code=1).err


def test_half_precision_resumes_with_its_loss_scale(pda, toy, monkeypatch):
    command = toy.train("san", "--set", "precision=float16", tune="full", steps=6)
    unbroken = pda(*command, "--runs", "unbroken").json
    signal_at(monkeypatch, [3], signal.SIGINT)
    pda(*command, code=1)
    assert_same_run(unbroken["run_dir"], pda(*command).json["run_dir"])


def test_a_newer_format_is_refused_by_name(pda, toy):
    path = Path(pda(*toy.train(steps=2)).json["run_dir"], "run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    assert "newer pda" in pda("evaluate", path.parent, code=1).err
