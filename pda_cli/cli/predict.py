import io
from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.cli.output import say_warnings
from pda_cli.console import say
from pda_cli.errors import UsageError

HEADERS = [b"", *(b"path,predicted,confidence" + rest for rest in (b"\n", b",unknown\n", b",unknown,error\n"))]


def predict(
    run: o.RunName,
    path: Annotated[
        str,
        typer.Argument(help="An image, a folder of images at any depth, an archive, a list file or a feature file."),
    ],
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
    from pda_cli.data.matrices import MATRIX_SUFFIXES
    from pda_cli.files import write_text
    from pda_cli.runs.folder import find_run, refuse_run_file, refuse_run_folder

    found = find_run(run, runs)
    if out:
        refuse_run_file(out)
        _refuse_other_file(out, Path(path))
    if sort_into:
        refuse_run_folder(sort_into)
        sorting.check_destination(sort_into, path)
        if path.lower().endswith(MATRIX_SUFFIXES):
            raise UsageError("--sort-into copies images, and a feature file has none.")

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


def _refuse_other_file(out: Path, read: Path) -> None:
    """Only earlier predictions may be replaced, and not if they are the input."""
    from pda_cli.data.folders import named_as_image

    replaceable = not named_as_image(out.name)
    if out.exists():
        with out.open("rb") if out.is_file() else io.BytesIO(b"a device") as file:
            start = file.readline(100)
        replaceable &= start in HEADERS and not (read.exists() and out.samefile(read))
    if not replaceable:
        raise UsageError(
            f"--out {out} would take the place of an image, the input or another file. Name a new CSV file."
        )
