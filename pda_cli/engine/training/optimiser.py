"""A stage's optimiser, with its schedule and its loss scaling."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from pda_cli.engine.device import Device
from pda_cli.methods.base import Method
from pda_cli.methods.settings import OptimiserSettings
from pda_cli.methods.solvers.optimisers import Groups

DECAY_POWER = 0.75


def lr_factor(step: int, steps: int, settings: OptimiserSettings) -> float:
    """The schedule, times a straight rise over the warm-up."""
    progress = step / steps
    falling = {
        "inverse": (1 + settings.lr_decay * progress) ** -DECAY_POWER,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "linear": 1 - progress,
        "constant": 1,
    }
    return falling[settings.lr_schedule] * min(1, (step + 1) / max(1, settings.lr_warmup * steps))


class Optimiser:
    def __init__(self, method: Method, groups: Groups, device: Device, replayed: bool = False) -> None:
        self.settings = method.settings
        self.inner = method.build_optimiser([dict(group) for group in groups])
        self.parameters = [p for group in self.inner.param_groups for p in group["params"]]
        self.rates = [group["lr"] for group in self.inner.param_groups]
        # Only a fused optimiser skips a step whose gradients overflowed without asking the host.
        self.replayed = replayed and all(group.get("fused") for group in self.inner.param_groups)
        for group in self.inner.param_groups if self.replayed else ():  # a graph reads its rates from the device
            group.update(lr=torch.zeros((), device=device.place), capturable=True)
        # float16 gradients underflow unless the loss is scaled.
        scaled = device.precision == "float16" and not method.problem.frozen
        self.scaler = torch.amp.GradScaler(device.type, init_scale=2.0**12, enabled=scaled)

    def schedule(self, step: int, steps: int) -> None:
        factor = lr_factor(step, steps, self.settings)
        for group, rate in zip(self.inner.param_groups, self.rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * factor)
            else:
                group["lr"] = rate * factor

    def step(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()
        if self.settings.clip:
            self.scaler.unscale_(self.inner)
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        self.scaler.step(self.inner)
        self.scaler.update()
        for parameter in self.parameters:  # `zero_grad` spends longer in its wrappers than in this
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        owners = self.inner.state_dict()["state"]
        state = {f"{owner}.{name}": value for owner, values in owners.items() for name, value in values.items()}
        scaling = self.scaler.state_dict()
        return state | {f"scaler.{name}": torch.tensor(value, dtype=torch.float64) for name, value in scaling.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        owners: dict[Any, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            text, _, name = key.partition(".")
            owner = int(text) if text.isdecimal() else text
            if isinstance(owner, int) and value.shape == self.parameters[owner].shape:
                value = torch.empty_like(self.parameters[owner]).copy_(value)  # fused kernels need its layout
            owners[owner][name] = value
        if scaling := {name: value.item() for name, value in owners.pop("scaler", {}).items()}:
            counts = {name: int(scaling[name]) for name in ("growth_interval", "_growth_tracker")}
            self.scaler.load_state_dict(scaling | counts)
        self.inner.load_state_dict(self.inner.state_dict() | {"state": dict(owners)})
