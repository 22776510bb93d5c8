"""The run folder: the only thing that training and reporting share. docs/run-format.md describes its files."""

import csv
import gzip
import json
import os
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from pda_cli.errors import PdaError, UsageError, bullets
from pda_cli.files import file_digest, locked, read_json, replacing
from pda_cli.runs.record import FORMAT, Record, Result, read_record
from pda_cli.runs.scoring import Predictions

RECORD, RESULT, FAILURE = "run.json", "result.json", "failure.json"
IMAGES, METRICS, PREDICTIONS = "images.json.gz", "metrics.jsonl", "predictions.csv"
MODEL, CHECKPOINT, EMBEDDINGS = "model.safetensors", "checkpoint.safetensors", "embeddings.npz"
JUDGE, REVIEW = "judge.safetensors", "review.html"
COMMAND, PLUGIN = "command.txt", "plugin"


class DamagedRunError(PdaError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"The run {path} is damaged ({cause}). Delete it, or train it again with --force.")


@dataclass(frozen=True)
class Run:
    path: Path
    record: Record
    result: Result | None
    error: str | None

    @classmethod
    def read(cls, path: Path) -> "Run":
        try:
            names = set(os.listdir(path))
            stored = read_json(path / RECORD)
            if stored["format"] > FORMAT:
                raise PdaError(f"The run {path} has format {stored['format']}, from a newer pda. Upgrade to read it.")
            record = read_record(stored)
            result = _read_result(path, names) if RESULT in names else None
            error = read_json(path / FAILURE)["error"] if FAILURE in names else None
        except ValidationError as cause:
            file = RECORD if cause.title == Record.__name__ else RESULT
            raise DamagedRunError(path, f"bad {'.'.join(map(str, cause.errors()[0]['loc']))} in {file}") from cause
        except (OSError, ValueError, LookupError, TypeError) as cause:
            raise DamagedRunError(path, f"{type(cause).__name__}: {cause}") from cause
        return cls(path, record, result, error)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def status(self) -> str:
        return "finished" if self.result else "failed" if self.error else "unfinished"

    @property
    def accuracy(self) -> float | None:
        """Percent, at the last step. None if the run has not finished or its target has no labels."""
        return self.result.evaluations[-1]["accuracy"] if self.result else None

    def summary(self) -> dict[str, Any]:
        record = self.record
        return {
            "run_id": self.id,
            "run_dir": str(self.path.absolute()),
            "backbone": record.backbone.name,
            **{
                key: getattr(record, key)
                for key in ("method", "tune", "seed", "benchmark", "source", "target", "overrides")
            },
        }

    def whole_file(self, name: str) -> Path:
        """One of a finished run's files, checked against the digest that it was written with."""
        assert self.result
        with self._reading():
            if name in self.result.digests and file_digest(self.path / name) != self.result.digests[name]:
                raise ValueError(f"{name} has changed since it was written")
        return self.path / name

    def check_files(self) -> None:
        assert self.result
        for name in self.result.digests:
            self.whole_file(name)
        if not self.result.digests:  # format 1 has none
            with (
                self._reading(),
                (self.path / PREDICTIONS).open(encoding="utf-8", errors="replace", newline="") as file,
            ):
                if sum(1 for _ in csv.reader(file)) <= self.record.n_target:
                    raise ValueError(f"{PREDICTIONS} is cut short")

    def images(self) -> dict[str, dict[str, Any]]:
        """For each of source, holdout and target: its paths, digests and labels, in training's order."""
        with self._reading():
            return json.loads(gzip.decompress((self.path / IMAGES).read_bytes()))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with self._reading(), (self.path / name).open("rb") as file, np.load(file) as arrays:
            return dict(arrays)

    def evaluation(self, step: int | None = None) -> dict[str, np.ndarray]:
        """The predictions and class weights at an evaluation; by default the last."""
        assert self.result
        return self.arrays(evaluation_file(int(self.result.evaluations[-1]["step"] or 0) if step is None else step))

    def predictions(self) -> Predictions:
        """The last step's, on the run's own target."""
        target, last, classes = self.images()["target"], self.evaluation(), self.record.source_classes
        return Predictions(
            classes,
            target["paths"],
            last["predicted"],
            last["confidence"],
            target["labels"],
            last.get("strangeness"),
            last.get("unadapted"),
            target.get("unreadable", ()),
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as cause:  # gzip, zipfile, NumPy and json each have their own
            raise DamagedRunError(self.path, cause) from cause


def _read_result(path: Path, names: set[str]) -> Result:
    if missing := {IMAGES, PREDICTIONS} - names:
        raise ValueError(f"{min(missing)} is missing")
    result = Result.model_validate(read_json(path / RESULT))
    if not {"step", "accuracy"} <= result.evaluations[-1].keys():
        raise ValueError(f"{RESULT} lacks its last step or accuracy")
    return result


def evaluation_file(step: int) -> str:
    return f"evaluations/{step:08}.npz"


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def write_images(folder: Path, images: object) -> None:
    with replacing(folder / IMAGES) as temporary:
        temporary.write_bytes(gzip.compress(json.dumps(images).encode(), compresslevel=1, mtime=0))


def _folders(runs: Path) -> list[Path]:
    """Folders that hold any of a run's own files. A user's other folders are none of our business."""
    if not runs.is_dir():
        return []
    paths = [os.path.join(runs, name) for name in sorted(os.listdir(runs)) if not name.startswith(".")]
    return [
        Path(path)
        for path in paths
        if any(os.path.exists(os.path.join(path, name)) for name in (RECORD, RESULT, IMAGES))
    ]


def read_runs(runs: Path, ids: Container[str] | None = None) -> tuple[list[Run], list[str]]:
    """Every run that can be read, and a message for each that cannot."""
    found, faults = [], []
    for path in [runs] if (runs / RECORD).exists() else _folders(runs):
        if ids is not None and path.name not in ids:
            continue
        try:
            found.append(Run.read(path))
        except PdaError as error:
            faults.append(str(error))
    return found, faults


def find_run(text: str | Path, runs: Path) -> Run:
    """A finished run, by its folder, its id, or the start of the hash that ends its id."""
    text = str(text)
    matches = [path for path in (Path(text), runs / text) if (path / RECORD).exists()][:1]
    matches = matches or [path for path in _folders(runs) if text and path.name.rpartition("-")[2].startswith(text)]
    if len(matches) > 1:
        raise UsageError(f"{text!r} fits several runs:{bullets(path.name for path in matches[:10])}")
    if not matches:
        raise UsageError(
            f"{text!r} is neither a run folder nor an id in {runs}. `pda report --format csv` lists the ids."
        )
    run = Run.read(matches[0])
    if not run.result:
        raise PdaError(f"The run {run.id} is {run.status}. Repeat its `pda train` command to finish it.")
    return run


@contextmanager
def claim(runs: Path, run_id: str, force: bool) -> Iterator[Path]:
    """Lock a run, and yield the folder to work in.

    A forced run is made in a hidden folder, and takes the old one's place only when it is whole.
    """
    home, work = runs / run_id, runs / ".work"
    new, old = work / f"{run_id}.new", work / f"{run_id}.old"

    def promote() -> None:
        if (new / RESULT).exists():
            if home.exists():
                shutil.rmtree(old, ignore_errors=True)
                home.rename(old)
            new.rename(home)
        shutil.rmtree(old, ignore_errors=True)

    with locked(work / f"{run_id}.lock", f"the run {run_id}"):
        promote()  # in case the last process was killed part-way through it
        yield new if force and home.exists() else home
        promote()


def refuse_run_folder(folder: Path) -> None:
    if any((parent / RECORD).exists() for parent in [folder.resolve(), *folder.resolve().parents]):
        raise UsageError(f"{folder} is inside a run's folder, which is never changed. Choose another.")


def refuse_run_file(out: Path) -> None:
    if out.exists() and any((folder / RECORD).exists() for folder in out.resolve().parents[:2]):
        raise UsageError(f"{out} is inside a run's folder, whose files are never replaced. Choose another --out.")
