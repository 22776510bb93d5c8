"""The Python interface: the same runs as the command line makes. docs/python.md describes it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from pda_cli.console import say
from pda_cli.data.splits import Task
from pda_cli.errors import PdaError
from pda_cli.report.frame import COLUMNS, long_frame
from pda_cli.runs.folder import Run, find_run, read_runs
from pda_cli.runs.selection import rule_named

if TYPE_CHECKING:
    from pda_cli.engine.labelling.inference import Classifier

__all__ = ["PdaError", "Run", "evaluate", "load_model", "predict", "results", "train"]
Place = str | PathLike[str]


def train(
    method: str,
    source: Place,
    target: Place,
    *,
    target_classes: int | Sequence[str] | None = None,
    split_seed: int | None = None,
    unlabelled: bool = False,
    open_set: bool = False,
    root: Place | None = None,
    backbone: str | None = None,
    weights: Place | None = None,
    tune: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    recipe: str | None = None,
    device: str | None = None,
    force: bool = False,
    runs: Place = "runs",
) -> Run:
    """As `pda train`. A `Path` is always a folder or a file, and never a domain's name."""
    from pda_cli.engine.planning.plan import Planner
    from pda_cli.engine.planning.resolve import Request
    from pda_cli.engine.training.runner import execute

    task = Task(
        _domain(source), _domain(target), _classes(target_classes), split_seed, unlabelled, _path(root), open_set
    )
    overrides = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    request = Request(method, task, backbone, _path(weights), tune, seed, overrides, recipe)
    return execute(Planner(device).plan(request), Path(runs), force)


def evaluate(
    run: Run | Place,
    on: Place | None = None,
    *,
    target_classes: int | Sequence[str] | None = None,
    open_set: bool = False,
    device: str | None = None,
    method: str | None = None,
    runs: Place = "runs",
) -> dict[str, Any]:
    """What `pda evaluate --json` prints."""
    from pda_cli.engine.labelling.inference import label_images, other_target, own_target

    found = _run(run, runs)
    images = (
        own_target(found)
        if on is None
        else other_target(found, _domain(on), _classes(target_classes), open_set=open_set)
    )
    return found.summary() | label_images(found, images, device, method).summary()


def predict(
    run: Run | Place, path: Place, *, device: str | None = None, method: str | None = None, runs: Place = "runs"
) -> pd.DataFrame:
    """`path`, `predicted`, `confidence` and `unknown` for each image."""
    from pda_cli.engine.labelling.inference import label_images, unlabelled_images

    return pd.DataFrame(label_images(_run(run, runs), unlabelled_images(_domain(path)), device, method).columns())


def load_model(
    run: Run | Place, *, method: str | None = None, weights: Place | None = None, runs: Place = "runs"
) -> "Classifier":
    """An `nn.Module` in evaluation mode on the CPU, with `preprocess` and `classes`."""
    from pda_cli.engine.labelling.inference import load_classifier

    return load_classifier(_run(run, runs), method, _path(weights))


def results(runs: Place = "runs", select: str = "last") -> pd.DataFrame:
    """A row for each run, with the columns of `pda report --format csv`."""
    found, faults = read_runs(Path(runs))
    for fault in faults:
        say(fault)
    return long_frame(found, rule_named(select))[COLUMNS]


def _domain(place: Place) -> str:
    return place if isinstance(place, str) else str(Path(place).absolute())


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)


def _classes(choice: int | Sequence[str] | None) -> str | None:
    return None if choice is None else ",".join(choice) + "," if isinstance(choice, list | tuple) else str(choice)


def _run(run: Run | Place, runs: Place) -> Run:
    return run if isinstance(run, Run) else find_run(Path(run), Path(runs))
