"""The options with which `report` and `runs` find their runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pda_cli.cli import options as o
from pda_cli.console import say
from pda_cli.errors import PdaError, UsageError

if TYPE_CHECKING:
    from pda_cli.runs.folder import Run


def _filter(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Filters (lists go between commas)")


Benchmarks = Annotated[str | None, _filter(help="Only these benchmarks.")]
Backbones = Annotated[str | None, _filter(help="Only these backbones.")]
Tunes = Annotated[str | None, _filter(help="Only head, or only full.")]
Methods = Annotated[str | None, _filter("--methods", "--method", help="Only these methods. Tables keep their order.")]
Tasks = Annotated[str | None, _filter("--tasks", "--task", help="Only these: SOURCE:TARGET, or SOURCE:TARGET:CLASSES.")]
Seeds = Annotated[str | None, _filter("--seeds", "--seed", help="Only these seeds.")]
SplitSeeds = Annotated[str | None, _filter("--split-seeds", "--split-seed", help="Only these class draws.")]
Status = Annotated[str | None, _filter(help="finished, unfinished or failed.")]
Code = Annotated[str | None, _filter(help="A version of each method: latest, older, or a hash from a row's label.")]
Where = Annotated[
    list[str] | None, _filter(metavar="KEY=VALUE", help="Only runs with this setting. Repeat a key for either value.")
]
Folders = Annotated[
    list[Path] | None, typer.Option(file_okay=False, help="A folder of runs; repeat it for several. Default: runs.")
]


def read_folders(given: list[Path] | None) -> "tuple[list[Run], list[str]]":
    """Every run in them, and a message for each damaged one."""
    from pda_cli.runs.folder import read_runs

    folders = list({folder.resolve(): folder for folder in given or [o.RUNS]}.values())
    if absent := [folder for folder in folders if len(folders) > 1 and not folder.is_dir()]:
        raise UsageError(f"The folder of runs {absent[0]} does not exist.")
    read = [read_runs(folder) for folder in folders]
    runs, faults = [run for some, _ in read for run in some], [fault for _, some in read for fault in some]
    for fault in faults:
        say(fault)
    if not runs:
        where = ", ".join(map(str, folders))
        raise PdaError(f"There are no runs in {where}. Make one with `pda train`, or name their folder with --runs.")
    return runs, faults
