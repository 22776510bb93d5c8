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
        self.latest: Terms = {}
        # For each set of terms that `losses` has returned, the progress at which each was first not finite.
        # The first matters, because a step later every term is NaN.
        self.failures: dict[tuple[str, ...], Tensor] = {}

    def total(self, terms: Terms, progress: Tensor) -> Tensor:
        values = torch.stack(list(terms.values()))
        if (failures := self.failures.get(tuple(terms))) is None:
            failures = self.failures[tuple(terms)] = torch.full((len(terms),), math.inf, device=values.device)
        torch.where(values.detach().isfinite(), failures, failures.minimum(progress), out=failures)
        self.latest = dict(zip(terms, values.detach().unbind(), strict=True))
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
        return {name: value.item() for name, value in self.latest.items()}
