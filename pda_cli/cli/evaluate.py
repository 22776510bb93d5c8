from typing import Annotated, Any

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import print_accuracy, print_beliefs, print_json, print_table, say_warnings


def evaluate(
    run: o.RunName,
    on: Annotated[str | None, typer.Option(help="Another domain or path. Default: the run's own target.")] = None,
    target_classes: Annotated[
        str | None,
        typer.Option(help="A count or names. Default: the run's target classes; for a path, all."),
    ] = None,
    unlabelled: o.Unlabelled = False,
    open_set: o.OpenSet = False,
    root: o.Root = None,
    method: o.Plugin = None,
    weights: o.Weights = None,
    device: o.Device = None,
    runs: o.Runs = o.RUNS,
    json: o.Json = False,
) -> None:
    """Reload a run's model and score it: overall, by class, and its main confusions."""
    from pda_cli import api

    choice: dict[str, Any] = {"target_classes": target_classes, "unlabelled": unlabelled, "open_set": open_set}
    summary = api.evaluate(run, on, **choice, root=root, device=device, method=method, weights=weights, runs=runs)
    say_warnings(summary["warnings"])
    if json:
        return print_json(summary)
    print_accuracy(summary)
    if summary["accuracy"] is None:
        return print_beliefs(summary, doubts=True)
    print()
    rows = [[name, str(row["n"]), f"{row['accuracy']:.1f}"] for name, row in summary["per_class"].items()]
    print_table(["Class", "Images", "Accuracy"], rows, numbers_from=1)
    if summary["confusions"]:
        print("\nMain confusions:")
        rows = [[row["label"], row["predicted"], str(row["n"])] for row in summary["confusions"]]
        print_table(["Class", "Taken for", "Images"], rows, numbers_from=2)
