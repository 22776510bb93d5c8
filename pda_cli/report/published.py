"""Figures that others have published. They stand beside measurements, and never in place of one."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


@cache
def _rows() -> list[dict[str, Any]]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))["row"]


def published_rows(benchmark: str, backbone: str) -> list[dict[str, Any]]:
    """Each has `method`, `source`, `rule`, and `accuracy` by "source>target" or "average"."""
    return [row for row in _rows() if (row["benchmark"], row["backbone"]) == (benchmark, backbone)]
