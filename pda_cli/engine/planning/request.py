"""What the user asked for, and the command that asks for it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.data.splits import Task
from pda_cli.errors import UsageError, unknown


@dataclass(frozen=True)
class Request:
    method: str | type  # a name, FILE.py:Class, or a subclass of Method
    task: Task
    backbone: str | None = None
    weights: Path | None = None
    tune: str | None = None
    seed: int = 0
    overrides: Mapping[str, Any] = field(default_factory=dict)
    recipe: str | None = None  # a benchmark whose recipe to use in place of the task's own
    from_run: Path | None = None  # the folder of a finished run whose model to start from
    trial: int = 0  # of a search; the first is the recipe

    def __post_init__(self) -> None:
        if self.tune not in (None, "full", "head"):
            raise unknown("tuning mode", self.tune or "", ("full", "head"))
        if self.recipe not in (None, CUSTOM, *BENCHMARKS):
            raise unknown("recipe", self.recipe or "", (*BENCHMARKS, CUSTOM))
        if self.seed < 0:
            raise UsageError(f"A seed cannot be negative: {self.seed}.")
        if not self.task.source and not self.from_run:
            raise UsageError("Give --source, or --from-run to take an earlier run's.")

    def command(self, device: str) -> str:
        """As a shell would take it, from the folder where it was given."""
        values = {**vars(self.task), **vars(self), "device": device}
        values["benchmark"] = self.task.benchmark and self.task.benchmark.path
        words = ["pda", "train"]
        for key in ("method", *vars(self.task), "backbone", "weights", "tune", "seed", "recipe", "from_run", "device"):
            if values[key] is not None and values[key] is not False and values[key] != "":
                words += [f"--{key.replace('_', '-')}", *([] if values[key] is True else [_typed(values[key])])]
        for key, value in self.overrides.items():
            words += ["--set", f"{key}={_typed(value)}"]
        return f"cd {shlex.quote(str(Path.cwd()))}\n{shlex.join(words)}\n"


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
