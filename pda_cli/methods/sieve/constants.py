"""Sieve's constants. `make sieve-fit` writes the file; benchmarks/sieve/fit.py says what each one means."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

Constants = Mapping[str, Tensor]

FILE = Path(__file__).with_name("constants.json")
CONSTANTS = json.loads(FILE.read_bytes())


def fitted_constants() -> Constants:
    return {name: torch.tensor(value) for name, value in CONSTANTS.items()}
