from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import print_json, say_warnings
from pda_cli.console import say


def split(
    source: o.Source,
    target: o.Target,
    benchmark: o.Benchmark = None,
    target_classes: o.TargetClasses = None,
    split_seed: o.SplitSeed = None,
    unlabelled: o.Unlabelled = False,
    open_set: o.OpenSet = False,
    root: o.Root = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Write list files and a manifest here.")] = None,
    json: o.Json = False,
) -> None:
    """Show what is read for a task, and optionally write it as list files."""
    from pda_cli.data.benchmarks import own_benchmark
    from pda_cli.data.description import side_lines, warnings
    from pda_cli.data.splits import Task, make_split
    from pda_cli.data.written import write_split

    own = own_benchmark(benchmark, source, target)
    made = make_split(Task(source, target, target_classes, split_seed, unlabelled, root, open_set, own))
    if out:
        say("Wrote " + ", ".join(map(str, write_split(made, out))))
    if json:
        print_json(made.summary() | {"read": made.read})
    else:
        print(f"Benchmark: {made.benchmark}", *side_lines("source", made.read["source"]), sep="\n")
        print(*side_lines("target", made.read["target"]), sep="\n")
        if made.target_classes:
            print(f"  Classes: {', '.join(made.target_classes)}")
        if made.stranger_classes:
            print(f"  And {len(made.stranger_classes)} that the source lacks: {', '.join(made.stranger_classes)}")
    say_warnings(warnings(made.read))
