"""Run folders written by hand, so that no test of a report has to train."""

import gzip
import itertools
import json
from pathlib import Path

import numpy as np

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.runs.folder import read_runs

TASKS = BENCHMARKS["office31"].tasks
AW, DW = "A 31 → W 10", "D 31 → W 10"
RECIPE = {"lr": 0.01, "entropy_weight": 0.1, "flip": True, "discriminator": [64, 64]}
_serial = itertools.count()


def add(method, accuracy, task="amazon:webcam", classes=10, folder="runs", **changes):
    """Write a run folder. `accuracy` is a number, a list of evaluations, or None for a failure."""
    name = f"run-{next(_serial):06}"
    source, target = task.split(":")
    record = {
        **{"format": 2, "id": name, "created": name, "method": method, "tune": "head", "seed": 0, "split_seed": None},
        **{"benchmark": "office31", "source": source, "target": target, "subset": "standard", "data": "d"},
        **{"source_classes": [f"c{k}" for k in range(31)], "target_classes": [f"c{k}" for k in range(classes)]},
        **{"n_source": 9, "n_target": 9, "code": "c", "precision": "float32", "device": "cpu", "world_size": 1},
        **{"overrides": {}, "settings": RECIPE | changes.get("overrides", {})},
        "backbone": {"name": "resnet50", "digest": "abcdef12", "weights_file": None},
    }
    evaluations = accuracy if isinstance(accuracy, list) else [{"step": 9, "accuracy": accuracy}]
    result = {"result.json": {"seconds": 1, "evaluations": evaluations}}
    ending = {"failure.json": {"error": "x"}} if accuracy is None else result
    Path(folder, name).mkdir(parents=True)
    for file, content in {"run.json": record | changes, "images.json.gz": 0, "predictions.csv": 0, **ending}.items():
        Path(folder, name, file).write_text(json.dumps(content))
    return Path(folder, name)


def add_trial(method, trial, accuracy, task="amazon:webcam", fixed=None, **changes):
    """Trial k draws lr = k."""
    drawn = {"lr": float(trial)} if trial else {}
    return add(method, accuracy, task, trial=trial, drawn=list(drawn), overrides=(fixed or {}) | drawn, **changes)


def add_outputs(path, labels, predicted, weights=None):
    """The target's labels, and by step the predictions. Both are indices of classes."""
    names = [f"c{k}" for k in labels]
    side = {"paths": names, "labels": names}
    (path / "images.json.gz").write_bytes(gzip.compress(json.dumps({"source": side, "target": side}).encode()))
    (path / "evaluations").mkdir()
    for step, guesses in predicted.items():
        arrays = {"confidence": np.ones(len(labels)), "class_weights": np.ones(31) if weights is None else weights}
        np.savez(path / f"evaluations/{step:08}.npz", predicted=guesses, **arrays)
    points = np.random.default_rng(0).normal(size=(2, len(labels), 3))
    np.savez(path / "embeddings.npz", source=points[0], target=points[1])


def history(*points, keys=("step", "accuracy", "entropy", "snd")):
    """Evaluations of a network that has fitted the source, unless `keys` say otherwise."""
    return [{"source_fit": 1.0} | dict(zip(keys, point, strict=True)) for point in points]


def runs():
    found, faults = read_runs(Path("runs"))
    assert not faults
    return found


def shown(pda, *options):
    """The Markdown report's tables, in order: {title: {row: {column: cell}}}, with the notes under None."""
    tables = {}
    for part in pda("report", "--format", "markdown", *options).out.replace("\\", "").split("### ")[1:]:
        title, body, *notes = part.strip().split("\n\n")
        header, _, *lines = (line[2:-2].split(" | ") for line in body.splitlines())
        rows = {label.strip("*"): dict(zip(header[1:], cells, strict=True)) for label, *cells in lines}
        tables[title] = rows | {None: " ".join(notes)}
    return tables


def first(pda, *options):
    return next(iter(shown(pda, *options).values()))


def column(table, name):
    return {label: cells[name] for label, cells in table.items() if label and "published" not in label}
