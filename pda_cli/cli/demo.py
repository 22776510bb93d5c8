from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import print_beliefs
from pda_cli.console import say
from pda_cli.files import cache_home

METHODS = ("source-only", "revgrad", "san")


def demo(
    steps: o.Steps = None,
    device: o.Device = None,
    runs: Annotated[
        Path | None, typer.Option(help="The folder of runs. Default: the demo's own, in the cache.")
    ] = None,
) -> None:
    """The whole job with no download: printed digits (10 classes) → handwritten digits (5 of them)."""
    from pda_cli.cli.report import print_tables
    from pda_cli.data.digits import write_digits
    from pda_cli.data.splits import Task
    from pda_cli.engine.planning.plan import Planner
    from pda_cli.engine.planning.request import Request
    from pda_cli.engine.training.runner import Runner
    from pda_cli.report.tables import build_tables

    runs = runs or cache_home() / "demo" / "runs"
    printed, handwritten = write_digits(cache_home() / "demo" / "digits")
    say("Learning from printed digits 0 to 9, to label handwritten digits 0 to 4 with none of their labels.")
    task, planner = Task(str(printed), str(handwritten), "5"), Planner(device)
    settings = {"steps": steps} if steps else {}
    runner = Runner(runs)
    done = [
        runner.execute(planner.plan(Request(name, task, "small-cnn", tune="full", overrides=settings)))
        for name in METHODS
    ]
    print_tables(build_tables(done))
    print_beliefs(done[-1].predictions().summary(), doubts=False)
    print(f"\nFor its figures: pda report --runs {runs} --format html --out demo.html")
    print("For real photographs: pda download office31")
