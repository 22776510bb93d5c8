from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.console import say
from pda_cli.errors import PdaError, UsageError


def features(
    domain: Annotated[str, typer.Argument(help="A domain's name, a folder, an archive or a list file.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The file to write: .npz or .mat.")],
    backbone: o.Backbone = None,
    weights: o.Weights = None,
    unlabelled: Annotated[bool, typer.Option("--unlabelled", help="Its folders or labels are not classes.")] = False,
    root: o.Root = None,
    device: o.Device = None,
) -> None:
    """Write a domain's features and labels as a matrix, which is a domain itself."""
    from pda_cli.data.matrices import read_matrix, write_matrix
    from pda_cli.runs.folder import refuse_run_folder

    if out.suffix.lower() not in (".npz", ".mat"):
        raise UsageError(f"--out must end in .npz or .mat, which {out} does not.")
    refuse_run_folder(out.parent)
    try:
        replaceable = not out.exists() or not out.stat().st_size or bool(read_matrix(out).backbone)
    except PdaError:
        replaceable = False
    if not replaceable:
        raise UsageError(f"{out} exists, and `pda features` did not write it. Name a new file.")

    from pda_cli.engine.labelling.export import domain_matrix

    matrix = domain_matrix(domain, not unlabelled, root, backbone, weights, device)
    write_matrix(matrix, out)
    say(f"Wrote {len(matrix.rows):,} × {matrix.rows.shape[1]:,} features to {out}.")
