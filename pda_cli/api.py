"""The Python interface: the same runs as the command line makes. docs/python.md describes it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pda_cli.console import say
from pda_cli.data.benchmarks import own_benchmark
from pda_cli.data.domains import Given, domain_name
from pda_cli.data.matrices import from_arrays
from pda_cli.data.splits import Task
from pda_cli.errors import PdaError
from pda_cli.methods.lookup.registry import method_name
from pda_cli.runs.folder import Run, find_run, read_runs

if TYPE_CHECKING:
    import pandas as pd

    from pda_cli.engine.labelling.saved import Classifier
    from pda_cli.runs.scoring import Predictions

__all__ = ["PdaError", "Run", "evaluate", "load_model", "predict", "results", "train"]
Place = str | PathLike[str]
Data = Any  # a domain's name, a path, an array of features, or a pair of that and labels
Classes = int | str | Sequence[str] | None


def train(
    method: str | type,
    source: Data,
    target: Data,
    *,
    benchmark: Place | None = None,
    target_classes: Classes = None,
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
    from_run: Run | Place | None = None,
    log: str | None = None,
    force: bool = False,
    runs: Place = "runs",
) -> Run:
    """As `pda train`. A `Path` is always a folder or a file, and never a domain's name."""
    if isinstance(method, str):
        method_name(method)  # a mistyped name is answered before torch loads
    earlier = None if from_run is None else _run(from_run, runs).path.absolute()

    from pda_cli.engine.planning.plan import Planner
    from pda_cli.engine.planning.request import Request
    from pda_cli.engine.training.runner import Runner

    domains = "" if source is None else _domain(source, "source"), _domain(target)
    own = own_benchmark(None if benchmark is None else str(_domain(benchmark)), *domains)
    task = Task(*domains, _classes(target_classes), split_seed, unlabelled, _path(root), open_set, own)
    overrides = {**(settings or {}), **({} if steps is None else {"steps": steps})}
    request = Request(method, task, backbone, _path(weights), tune, seed, overrides, recipe, earlier)
    return Runner(Path(runs), force, log).execute(Planner(device).plan(request))


def evaluate(
    run: Run | Place,
    on: Data = None,
    *,
    target_classes: Classes = None,
    unlabelled: bool = False,
    open_set: bool = False,
    root: Place | None = None,
    device: str | None = None,
    method: str | type | None = None,
    weights: Place | None = None,
    runs: Place = "runs",
) -> dict[str, Any]:
    """What `pda evaluate --json` prints."""
    found, classes = _run(run, runs), _classes(target_classes)

    from pda_cli.engine.labelling.inference import label_images, other_target, own_target

    given = None if on is None else _domain(on)
    if given is None:
        images = own_target(found, classes, unlabelled)
    else:
        images = other_target(found, given, classes, unlabelled, _path(root), open_set)
    scored = label_images(found, images, device, method, _path(weights), own=bool(given and not domain_name(given)))
    return found.summary() | {"on": str(on) if isinstance(given, str) else None} | scored.summary()


def label(
    run: Run | Place,
    path: Data,
    *,
    root: Place | None = None,
    device: str | None = None,
    method: str | type | None = None,
    weights: Place | None = None,
    runs: Place = "runs",
) -> "Predictions":
    """What `predict` and `pda predict` share."""
    found = _run(run, runs)

    from pda_cli.engine.labelling.inference import label_images, unlabelled_images

    given = _domain(path)
    images = unlabelled_images(given, _path(root))
    return label_images(found, images, device, method, _path(weights), own=not domain_name(given))


def predict(run: Run | Place, path: Data, **options: Any) -> "pd.DataFrame":
    """`path`, `predicted`, `confidence` and `unknown` for each image. The options are those of `label`."""
    import pandas as pd

    return pd.DataFrame(label(run, path, **options).columns())


def load_model(
    run: Run | Place, *, method: str | type | None = None, weights: Place | None = None, runs: Place = "runs"
) -> "Classifier":
    """An `nn.Module` in evaluation mode on the CPU, with `preprocess` and `classes`."""
    from pda_cli.engine.labelling.saved import load_classifier

    return load_classifier(_run(run, runs), method, _path(weights))


def results(runs: Place = "runs", select: str = "last") -> "pd.DataFrame":
    """A row for each run, with the columns of `pda report --format csv`."""
    from pda_cli.report.frame import long_frame
    from pda_cli.runs.selection import rule_named, with_one_shot

    found, faults = read_runs(Path(runs))
    for fault in faults:
        say(fault)
    rule = rule_named(select)
    return long_frame(with_one_shot(found) if rule == "one-shot" else found, rule)


def _domain(data: Data, name: str = "target") -> Given:
    if isinstance(data, str | PathLike):
        return data if isinstance(data, str) else str(Path(data).absolute())
    return from_arrays(name, *data) if isinstance(data, tuple) and len(data) == 2 else from_arrays(name, data)


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)


def _classes(choice: Classes) -> str | tuple[str, ...] | None:
    return (
        None if choice is None else tuple(map(str, choice)) if isinstance(choice, list | tuple | set) else str(choice)
    )


def _run(run: Run | Place, runs: Place) -> Run:
    return run if isinstance(run, Run) else find_run(Path(run), Path(runs))
