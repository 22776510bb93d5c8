"""The optimiser that the settings name, and the one that SAN's routed discriminators need."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.sgd import sgd

from pda_cli.methods.settings import OptimiserSettings
from pda_cli.models.discriminators import StackedLinear

Groups = list[dict[str, Any]]
SGD_OPTIONS = "lr", "momentum", "weight_decay", "dampening", "nesterov", "maximize"


def named_optimiser(groups: Groups, settings: OptimiserSettings) -> torch.optim.Optimizer:
    if settings.optimizer == "sgd":
        return Sgd(groups, settings)
    # As is usual with AdamW, biases and norms' scales do not decay.
    matrices = [group | {"params": [p for p in group["params"] if p.ndim > 1]} for group in groups]
    vectors = [group | {"params": [p for p in group["params"] if p.ndim < 2], "weight_decay": 0.0} for group in groups]
    return torch.optim.AdamW(
        matrices + vectors, settings.lr, (settings.momentum, 0.999), weight_decay=settings.weight_decay, fused=True
    )


class Sgd(torch.optim.SGD):
    def __init__(self, groups: Groups, settings: OptimiserSettings) -> None:
        nesterov = settings.nesterov and settings.momentum > 0
        super().__init__(
            groups, settings.lr, settings.momentum, weight_decay=settings.weight_decay, nesterov=nesterov, fused=True
        )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        # The fused kernel fails if a group's parameters get their first gradients at different steps.
        for parameter in param_group["params"] if param_group["momentum"] else ():
            self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """As torch's, with each weight's axes in the order of its memory. A CPU would otherwise copy its gradient."""
        scale, overflow = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)  # GradScaler's
        for group in self.param_groups:
            moved = [p for p in group["params"] if p.grad is not None]
            sgd(
                [_as_stored(p, p) for p in moved],
                [_as_stored(p.grad, p) for p in moved],
                [_as_stored(self.state[p]["momentum_buffer"], p) for p in moved if group["momentum"]],
                fused=True,
                grad_scale=scale,
                found_inf=overflow,
                **{name: group[name] for name in SGD_OPTIONS},
            )


def _as_stored(tensor: Tensor, weight: Tensor) -> Tensor:
    return tensor if weight.is_contiguous() else tensor.permute(sorted(range(weight.ndim), key=weight.stride)[::-1])


class LazySgd(Sgd):
    """Leaves the idle layers of a stack alone, and catches each up exactly when it is next used.

    With no gradient, a step maps (weight, momentum) by a 2 × 2 matrix, so any number of steps is one such matrix.
    """

    def __init__(self, groups: Groups, settings: OptimiserSettings, stacks: list[StackedLinear]) -> None:
        self.slices: dict[str, list[Tensor]] = {}
        self.homes: dict[str, int] = {}  # each stack's group
        groups = [dict(group) for group in groups]
        for number, stack in enumerate(stacks):
            name, layers = f"stack {number}", list(range(len(stack.weight)))
            if stack.lend:  # an earlier stage's optimiser may still owe steps
                stack.lend(layers)
            for index, group in enumerate(groups):
                if len(others := [p for p in group["params"] if p is not stack.weight]) < len(group["params"]):
                    self.slices[name] = [stack.weight.data[k].requires_grad_() for k in layers]
                    group["params"], self.homes[name] = others + self.slices[name], index
                    stack.lend = partial(self.lend, name)
        super().__init__(groups, settings)
        for name, slices in self.slices.items():
            self.state[name] = {"missed": torch.eye(2, dtype=torch.float64).repeat(len(slices), 1, 1)}  # type: ignore[index]
        self.register_step_post_hook(lambda *_: self._record_step())

    def _missed(self, name: str) -> np.ndarray:
        return self.state[name]["missed"].numpy()  # type: ignore[index]

    def lend(self, name: str, layers: list[int]) -> list[Tensor]:
        missed, weights = self._missed(name), [self.slices[name][k] for k in layers]
        for weight, ((a, b), (c, d)) in zip(weights, missed[layers].tolist(), strict=True):
            if (a, b, c, d) != (1, 0, 0, 1):
                values, momentum = weight.data, self.state[weight].get("momentum_buffer")
                if momentum is None:
                    values.mul_(a)
                    continue
                decay = c * values
                values.mul_(a).add_(momentum, alpha=b)
                torch.add(decay, momentum, alpha=d, out=momentum)
        missed[layers] = np.eye(2)
        return weights

    def _record_step(self) -> None:
        for name, slices in self.slices.items():
            group, missed = self.param_groups[self.homes[name]], self._missed(name)
            decay, mu = group["weight_decay"], group["momentum"]
            gradient, momentum = np.array([decay, 0]), np.array([decay, mu])  # each as a mix of (weight, momentum)
            change = gradient + mu * momentum if group["nesterov"] else momentum
            missed[:] = np.array([np.array([1, 0]) - group["lr"] * change, momentum]) @ missed
            missed[[k for k, weight in enumerate(slices) if weight.grad is not None]] = np.eye(2)
