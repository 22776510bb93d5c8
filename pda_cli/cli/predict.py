from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import say_warnings
from pda_cli.console import say
from pda_cli.errors import UsageError


def predict(
    run: o.RunName,
    path: Annotated[str, typer.Argument(help="An image, a folder of images at any depth, or a list file.")],
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the CSV here instead of to stdout.")] = None,
    sort_into: Annotated[
        Path | None, typer.Option(file_okay=False, help="Also copy each image into a folder of its class here.")
    ] = None,
    root: o.Root = None,
    method: o.Plugin = None,
    weights: o.Weights = None,
    device: o.Device = None,
    runs: o.Runs = o.RUNS,
) -> None:
    """Label new images with a run's model, as CSV."""
    from pda_cli import api
    from pda_cli.data import sorting
    from pda_cli.data.folders import is_image
    from pda_cli.files import write_text
    from pda_cli.runs.folder import find_run, refuse_run_file, refuse_run_folder

    found = find_run(run, runs)
    if out:
        refuse_run_file(out)
        if is_image(out.name) or out.resolve() == Path(path).resolve():
            raise UsageError(f"--out {out} would take the place of an image or of the input. Name a new CSV file.")
    if sort_into:
        refuse_run_folder(sort_into)
        sorting.check_destination(sort_into, path)

    predictions = api.label(found, path, root=root, device=device, method=method, weights=weights)
    if out:
        write_text(out, predictions.csv())
    else:
        print(predictions.csv(), end="")
    where = f" in {out}" if out else ""
    flagged = int(predictions.unknown.sum())
    say(f"Labelled {len(predictions.paths):,} image(s){where}, and flagged {flagged:,} as unknown.")
    say_warnings(predictions.warnings())
    if sort_into:
        pairs = zip(predictions.predicted, predictions.unknown, strict=True)
        labels = [None if unknown else predictions.classes[k] for k, unknown in pairs]
        copied = sorting.sort_into(sort_into, predictions.paths, labels, predictions.classes)
        there = f"; {len(labels) - copied:,} were there already" if copied < len(labels) else ""
        say(f"Copied {copied:,} image(s) into {sort_into}{there}.")
