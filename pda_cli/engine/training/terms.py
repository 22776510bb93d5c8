"""Keeping a run's loss terms, and noticing the first that is not finite, with no wait for the device."""

import math

import torch
from torch import Tensor

from pda_cli.engine.device import Device
from pda_cli.errors import DivergedError
from pda_cli.methods.base import Terms


class Watch:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.names: tuple[str, ...] = ()
        self.values = torch.empty(0)  # the latest terms
        # For each set of terms that `losses` has returned, the progress at which each was first not finite.
        # The first matters, because a step later every term is NaN.
        self.failures: dict[tuple[str, ...], Tensor] = {}

    def total(self, terms: Terms, progress: Tensor) -> Tensor:
        values = torch.stack(list(terms.values()))
        self.names, self.values = tuple(terms), values.detach()
        if (failures := self.failures.get(self.names)) is None:
            failures = self.failures[self.names] = torch.full((len(terms),), math.inf, device=values.device)
        torch.where(self.values.abs() < math.inf, failures, failures.minimum(progress), out=failures)
        return values.sum()

    def read(self, step: int) -> dict[str, float]:
        """The latest terms. It waits for the device, and raises if any term has failed in any process."""
        times = [pair for names, when in self.failures.items() for pair in zip(when.tolist(), names, strict=True)]
        first = min((when for when, _ in times), default=math.inf)
        if self.device.on_any_rank(torch.tensor(first < math.inf)):
            names = " and ".join(repr(name) for when, name in times if when == first < math.inf)
            raise DivergedError(
                f"The loss term {names or 'of another process'} became non-finite by step {step}. "
                "Lower the learning rate (--set lr=...) or that term's weight."
            )
        return dict(zip(self.names, self.values.tolist(), strict=True))
