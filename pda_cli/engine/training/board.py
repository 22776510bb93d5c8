"""A run's metrics as TensorBoard's event files."""

import importlib.util
import json
import shutil
from pathlib import Path
from typing import Any

from pda_cli.errors import UsageError, unknown
from pda_cli.runs.folder import METRICS

TENSORBOARD = "tensorboard"


def check_log(log: str | None) -> None:
    if log and log.lower() != TENSORBOARD:
        raise unknown("log", log, [TENSORBOARD])
    if log and not importlib.util.find_spec(TENSORBOARD):
        raise UsageError("--log tensorboard needs TensorBoard: pip install tensorboard")


class Board:
    """It starts afresh from the metrics so far, so that a resumed run shows each step once."""

    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        shutil.rmtree(folder / TENSORBOARD, ignore_errors=True)
        self.writer = SummaryWriter(folder / TENSORBOARD, flush_secs=5)
        for line in (folder / METRICS).read_bytes().splitlines():
            self.add(json.loads(line))

    def add(self, line: dict[str, Any]) -> None:
        for kind in line.keys() - {"step"}:
            for name, value in line[kind].items():
                if value is not None:
                    self.writer.add_scalar(f"{kind}/{name}", value, line["step"])

    def close(self) -> None:
        self.writer.close()
