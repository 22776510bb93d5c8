from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import print_json
from pda_cli.console import say


def split(
    source: o.Source,
    target: o.Target,
    target_classes: o.TargetClasses = None,
    split_seed: o.SplitSeed = None,
    unlabelled: o.Unlabelled = False,
    open_set: o.OpenSet = False,
    root: o.Root = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Write list files and a manifest here.")] = None,
    json: o.Json = False,
) -> None:
    """Show a task's images and classes, and optionally write them as list files."""
    from pda_cli.data.splits import Task, make_split, write_split

    made = make_split(Task(source, target, target_classes, split_seed, unlabelled, root, open_set))
    if out:
        say("Wrote " + ", ".join(map(str, write_split(made, out))))
    if json:
        return print_json(made.summary())
    print(f"Benchmark: {made.benchmark}")
    print(f"Source: {made.source_name}, {len(made.source):,} images of {len(made.classes)} classes")
    labels = (
        f"of {len(made.target_classes)} classes: {', '.join(made.target_classes)}"
        if made.target_classes or made.stranger_classes
        else "with no labels"
    )
    print(f"Target: {made.target_name}, {len(made.target):,} images {labels}")
    if made.stranger_classes:
        print(f"And of {len(made.stranger_classes)} that the source lacks: {', '.join(made.stranger_classes)}")
