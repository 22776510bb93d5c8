from pathlib import Path
from typing import Annotated

import typer

from pda_cli.data.catalogue import DATASETS, datasets_named


def download(
    name: Annotated[str, typer.Argument(help=f"A data set ({', '.join(DATASETS)}) or a benchmark.")],
    origin: Annotated[
        list[Path] | None, typer.Option("--from", help="Import this archive or folder instead. Repeat it for several.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the copy on disk, once the new one is whole.")
    ] = False,
) -> None:
    """Download a data set, or import your own copy of it."""
    from pda_cli.data.install import install_all

    for dataset, changed in install_all(datasets_named(name), [path.expanduser() for path in origin or []], force):
        state = "is ready in" if changed else "is already in"
        print(f"{dataset.title} {state} {dataset.folder}. Domains: {', '.join(dataset.domains)}.")
        print(f"Credit: {dataset.credit}. Terms: {dataset.terms} ({dataset.page}).")
