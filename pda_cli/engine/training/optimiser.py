"""Fused SGD with momentum, which leaves idle discriminators alone and catches them up exactly when next used."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim.sgd import sgd

from pda_cli.engine.device import Device
from pda_cli.methods.base import Method
from pda_cli.models.discriminators import StackedLinear

DECAY_POWER = 0.75


def lr_factor(progress: float, decay: float) -> float:
    return (1 + decay * progress) ** -DECAY_POWER


class Backlog:
    """The steps that each layer of a stack has missed.

    With no gradient, a step maps (weight, momentum) by a 2 × 2 matrix, so any number of steps is one such matrix.
    """

    def __init__(self, stack: StackedLinear, momentum: Tensor) -> None:
        self.stack, self.momentum = stack, momentum
        self.missed = np.tile(np.eye(2), (len(momentum), 1, 1))
        stack.catch_up = self.catch_up

    def catch_up(self, layers: list[int]) -> None:
        weights = self.stack.weight.detach()
        for k, ((a, b), (c, d)) in zip(layers, self.missed[layers].tolist(), strict=True):
            if (a, b, c, d) != (1, 0, 0, 1):
                weight, momentum = weights[k], self.momentum[k]
                decay = c * weight
                weight.mul_(a).add_(momentum, alpha=b)
                torch.add(decay, momentum, alpha=d, out=momentum)
        self.missed[layers] = np.eye(2)

    def miss(self, step: np.ndarray) -> None:
        """Record one step for every layer that took no part in it."""
        self.missed = step @ self.missed
        self.missed[list(self.stack.used)] = np.eye(2)
        self.stack.used.clear()


class Optimiser:
    def __init__(self, method: Method, device: Device) -> None:
        self.settings = settings = method.settings
        self.parameters = {name: p for name, p in method.named_parameters() if p.requires_grad}
        self.momenta = {name: torch.zeros_like(p) for name, p in self.parameters.items()}
        self.groups: dict[float, list[str]] = {}
        for name in self.parameters:
            in_backbone, in_network = name.startswith("network.backbone."), name.startswith("network.")
            multiple = settings.backbone_lr if in_backbone else 1.0 if in_network else settings.extra_lr
            self.groups.setdefault(multiple, []).append(name)
        self.backlogs = {
            f"{name}.weight": Backlog(module, self.momenta[f"{name}.weight"])
            for name, module in method.named_modules()
            if isinstance(module, StackedLinear) and not method.problem.static
        }
        # float16 gradients underflow unless the loss is scaled. The scale stays on the device.
        scaled = device.precision == "float16" and not method.problem.frozen
        self.scale = torch.full((), 2.0**12, device=device.place) if scaled else None

    def step(self, loss: Tensor, progress: float) -> None:
        (loss if self.scale is None else loss * self.scale).backward()
        settings = self.settings
        lr = settings.lr * lr_factor(progress, settings.lr_decay)
        groups = {multiple: list(self._updates(names)) for multiple, names in self.groups.items()}
        overflow = None
        if self.scale is not None:
            norm = torch.nn.utils.get_total_norm([grad for updates in groups.values() for _, grad, _ in updates])
            overflow = (~norm.isfinite()).float()
        update = partial(
            sgd,
            fused=True,
            grad_scale=self.scale,
            found_inf=overflow,
            weight_decay=settings.weight_decay,
            momentum=settings.momentum,
            dampening=0.0,
            nesterov=settings.nesterov and settings.momentum > 0,
            maximize=False,
        )
        for multiple, updates in groups.items():
            if updates:
                with torch.no_grad():
                    update(*map(list, zip(*updates, strict=True)), lr=multiple * lr)  # type: ignore[arg-type]
        if self.scale is not None and overflow is not None:
            # An overflow skips the step and halves the scale; 2,000 good steps double it.
            self.scale.mul_(torch.where(overflow > 0, 0.5, 2 ** (1 / 2000))).clamp_(2.0**-8, 2.0**24)
        for backlog in self.backlogs.values():
            if backlog.stack.weight.grad is None:
                backlog.miss(self._idle_step(settings.extra_lr * lr))
        for parameter in self.parameters.values():
            parameter.grad = None

    def _updates(self, names: list[str]) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for name in names:
            parameter, momentum = self.parameters[name], self.momenta[name]
            if parameter.grad is not None:
                yield parameter, parameter.grad, momentum
            elif name in self.backlogs:
                used = self.backlogs[name].stack.used
                yield from ((part, part.grad, momentum[k]) for k, part in used.items() if part.grad is not None)

    def _idle_step(self, lr: float) -> np.ndarray:
        decay, mu = self.settings.weight_decay, self.settings.momentum
        gradient, momentum = np.array([decay, 0]), np.array([decay, mu])  # each as a mix of (weight, momentum)
        change = gradient + mu * momentum if self.settings.nesterov else momentum
        return np.array([np.array([1, 0]) - lr * change, momentum])

    def restart(self) -> None:
        """Forget the momentum, as a new stage does."""
        for backlog in self.backlogs.values():
            backlog.catch_up(list(range(len(backlog.missed))))
        for momentum in self.momenta.values():
            momentum.zero_()

    def state(self) -> dict[str, Tensor]:
        """Views of the live state: copying into them restores it."""
        state = {f"momentum.{name}": momentum for name, momentum in self.momenta.items()}
        state |= {f"missed.{name}": torch.from_numpy(backlog.missed) for name, backlog in self.backlogs.items()}
        return state if self.scale is None else state | {"scale": self.scale}
