from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import print_accuracy, print_beliefs, print_json, say_warnings
from pda_cli.console import is_silent
from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.errors import UsageError
from pda_cli.methods.lookup.registry import DEFAULT_METHOD


def train(
    target: o.Target,
    source: Annotated[
        str | None,
        typer.Option(help="A domain's name, a folder of class folders, an archive, a list file or a feature file."),
    ] = None,
    method: Annotated[str, typer.Option(help="A method from `pda list`, or FILE.py:Class.")] = DEFAULT_METHOD,
    benchmark: o.Benchmark = None,
    target_classes: o.TargetClasses = None,
    split_seed: o.SplitSeed = None,
    unlabelled: o.Unlabelled = False,
    open_set: o.OpenSet = False,
    root: o.Root = None,
    backbone: o.Backbone = None,
    weights: o.Weights = None,
    tune: o.TuneMode = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the weights, batches and augmentation.")] = 0,
    steps: o.Steps = None,
    overrides: o.Overrides = None,
    recipe: o.Recipe = None,
    from_run: o.FromRun = None,
    log: o.Log = None,
    device: o.Device = None,
    force: o.Force = False,
    runs: o.Runs = o.RUNS,
    json: o.Json = False,
) -> None:
    """Train one method on one task. Repeating the command resumes the run, or prints its result."""
    settings = o.parse_overrides(overrides, steps)
    if repeated := [key for key, values in settings.items() if len(values) > 1]:
        raise UsageError(f"{repeated[0]} is given several values. Give one, or use `pda sweep` to try each.")

    if not source and not from_run:
        raise UsageError("Missing option '--source'. Give it, or --from-run to take an earlier run's.")

    from pda_cli import api
    from pda_cli.runs.folder import PREDICTIONS, REVIEW

    run = api.train(
        method,
        source,
        target,
        benchmark=benchmark,
        target_classes=target_classes,
        split_seed=split_seed,
        unlabelled=unlabelled,
        open_set=open_set,
        root=root,
        backbone=backbone,
        weights=weights,
        tune=tune and tune.value,
        seed=seed,
        settings={key: values[0] for key, values in settings.items()},
        recipe=recipe,
        device=device,
        from_run=from_run,
        log=log,
        force=force,
        runs=runs,
    )
    if is_silent():  # under torchrun, the first process speaks for all
        return
    summary = run.summary() | run.predictions().summary()
    say_warnings(summary["warnings"])
    summary["warnings"] += run.record.warnings
    if json:
        return print_json(summary)
    print(
        f"{summary['method']}, {summary['source']} → {summary['target']}, {summary['backbone']}, tune {summary['tune']}"
    )
    print_accuracy(summary)
    print_beliefs(summary, doubts=summary["benchmark"] not in BENCHMARKS or summary["accuracy"] is None)
    print(f"\nRun: {run.path}\nPredictions: {run.path / PREDICTIONS}")
    if (run.path / REVIEW).exists():
        print(f"Thumbnails: {run.path / REVIEW}")
