"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pda_cli.data.names import setting_key
from pda_cli.errors import UsageError


class Tune(StrEnum):
    full = "full"
    head = "head"


Source = Annotated[
    str, typer.Option(help="A domain's name, a folder of class folders, an archive, a list file or a feature file.")
]
Target = Annotated[str, typer.Option(help="As --source, or a flat folder with no labels.")]
Benchmark = Annotated[
    str | None,
    typer.Option(help="Your own benchmark's folder or TOML file. --source and --target then name its domains."),
]
TargetClasses = Annotated[
    str | None, typer.Option(help="A count, or names between commas. Default: the standard classes; for a path, all.")
]
SplitSeed = Annotated[int | None, typer.Option(min=0, help="Draw the target's classes at random with this seed.")]
Unlabelled = Annotated[bool, typer.Option("--unlabelled", help="The target's folders or labels are not classes.")]
OpenSet = Annotated[
    bool, typer.Option("--open-set", help="The target may hold classes that the source lacks. Adds H-score and AUROC.")
]
Root = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="Where a list file's images are, if not where it says."),
]
Backbone = Annotated[
    str | None,
    typer.Option(
        help="resnet50, clip, dinov2, alexnet, a timm name or an open_clip hf-hub: name; A+B joins frozen ones. "
        "Default: resnet50 for a benchmark, clip-b16+dinov2-b for your own data (clip+dinov2 is quicker)."
    ),
]
Weights = Annotated[Path | None, typer.Option(help="A local file of the backbone's weights.")]
TuneMode = Annotated[
    Tune | None,
    typer.Option(
        case_sensitive=False,
        help="Fine-tune everything, or freeze the backbone. Default: full for a benchmark on CUDA, else head.",
    ),
]
Steps = Annotated[int | None, typer.Option(min=1, help="Training steps. Default: the recipe's.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; `pda list METHOD` shows them."),
]
Recipe = Annotated[str | None, typer.Option(help="Use this benchmark's recipe in place of the task's own.")]
FromRun = Annotated[
    str | None, typer.Option(metavar="RUN", help="Start from this run's model. --source then defaults to its source.")
]
Log = Annotated[
    str | None, typer.Option(help="tensorboard: also write the metrics as event files in the run's folder.")
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: the best one here.")]
Force = Annotated[bool, typer.Option("--force", help="Train again, keeping the old result until the new one is whole.")]
Runs = Annotated[Path, typer.Option(file_okay=False, help="The folder of runs.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or id.")]
Plugin = Annotated[str | None, typer.Option("--method", help="FILE.py:Class, if a plug-in built this run's network.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
RUNS = Path("runs")


def parse_overrides(pairs: list[str] | None, steps: int | None) -> dict[str, list[str]]:
    """Each setting's values, in the order given."""
    values: dict[str, list[str]] = {}
    for pair in [*(pairs or []), *([f"steps={steps}"] if steps else [])]:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes KEY=VALUE, not {pair!r}.")
        values.setdefault(setting_key(key), []).append(value.strip())
    return {key: list(dict.fromkeys(given)) for key, given in values.items()}
