from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import print_accuracy, print_beliefs, print_json, say_warnings
from pda_cli.errors import UsageError
from pda_cli.methods.lookup.registry import DEFAULT_METHOD, method_name


def train(
    source: o.Source,
    target: o.Target,
    method: Annotated[str, typer.Option(help="A method from `pda list`, or FILE.py:Class.")] = DEFAULT_METHOD,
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
    device: o.Device = None,
    force: o.Force = False,
    runs: o.Runs = o.RUNS,
    json: o.Json = False,
) -> None:
    """Train one method on one task. Repeating the command resumes the run, or prints its result."""
    method_name(method)  # a mistyped name is answered before torch loads
    settings = o.parse_overrides(overrides, steps)
    if repeated := [key for key, values in settings.items() if len(values) > 1]:
        raise UsageError(f"{repeated[0]} is given several values. Give one, or use `pda sweep` to try each.")

    from pda_cli.data.splits import Task
    from pda_cli.engine.planning.plan import Planner
    from pda_cli.engine.planning.resolve import Request
    from pda_cli.engine.training.runner import execute
    from pda_cli.runs.folder import PREDICTIONS, REVIEW

    task = Task(source, target, target_classes, split_seed, unlabelled, root, open_set)
    values = {key: values[0] for key, values in settings.items()}
    plan = Planner(device).plan(Request(method, task, backbone, weights, tune and tune.value, seed, values, recipe))
    run = execute(plan, runs, force)
    if plan.device.rank:
        return
    summary = run.summary() | run.predictions().summary()
    say_warnings(summary["warnings"])
    if json:
        return print_json(summary)
    print(
        f"{summary['method']}, {summary['source']} → {summary['target']}, {summary['backbone']}, tune {summary['tune']}"
    )
    print_accuracy(summary)
    print_beliefs(summary, doubts=summary["benchmark"] == "custom" or summary["accuracy"] is None)
    print(f"\nRun: {run.path}\nPredictions: {run.path / PREDICTIONS}")
    if (run.path / REVIEW).exists():
        print(f"Thumbnails: {run.path / REVIEW}")
