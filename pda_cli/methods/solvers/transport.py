"""Entropic optimal transport between two uniform batches.

The matrices are a batch wide, so NumPy's small overhead per call beats a device, and float64 holds exp(−cost / ε).
"""

import numpy as np
import torch
from torch import Tensor

MAX_ITERATIONS = 1000
TOLERANCE = 1e-6
MISPLACED = 0.01  # the share of a partial plan's mass that may be off: far less than a batch's own noise
_TINY = 1e-290


def unbalanced_plan(cost: np.ndarray, epsilon: float, tau: float) -> np.ndarray:
    """Marginals are held by a KL penalty of weight `tau` (Chizat, Peyré, Schmitzer and Vialard 2018)."""
    kernel = np.exp(-np.minimum(cost / epsilon, 600))
    a, b = 1 / cost.shape[0], 1 / cost.shape[1]
    power = tau / (tau + epsilon)
    u, v = np.ones(cost.shape[0]), np.ones(cost.shape[1])
    # Each half-step contracts log u and log v by `power`, which fixes how many are needed.
    for _ in range(min(MAX_ITERATIONS, int(np.log(TOLERANCE / 100) / (2 * np.log(power))) + 1)):
        u = (a / (kernel @ v + _TINY)) ** power
        v = (b / (u @ kernel + _TINY)) ** power
    return u[:, None] * kernel * v


def _capped(totals: np.ndarray, mass: float) -> tuple[float, np.ndarray]:
    """The scale s, and factors up to 1, for which s · factors · totals sums to `mass` with no entry over 1/n."""
    n = len(totals)
    # If the j smallest stay under the cap, they share what the capped ones leave. The true j gives the largest scale.
    left = mass - np.arange(n - 1, -1, -1) / n
    scale = (left / np.sort(totals).cumsum()).max()
    return scale, np.minimum(1, 1 / (n * scale * totals))


def partial_plan(cost: np.ndarray, epsilon: float, mass: float) -> np.ndarray:
    """Moves `mass` in all, and no more than its share from or to any point (Benamou et al. 2015).

    Each half-step meets one side's caps and the total together, which converges far sooner than meeting them in turn.
    """
    kernel = np.exp(-np.minimum((cost - cost.min()) / epsilon, 300))
    _, u = _capped(kernel.sum(1) + _TINY, mass)
    for _ in range(MAX_ITERATIONS):
        scale, v = _capped(u @ kernel + _TINY, mass)
        totals = kernel @ v + _TINY
        next_scale, next_u = _capped(totals, mass)
        if not np.abs(scale * u - next_scale * next_u) @ totals > MISPLACED * mass:  # also stops on NaN
            break
        u = next_u
    return scale * u[:, None] * kernel * v


# As an operator, the solver is one opaque node to torch.compile.
@torch.library.custom_op("pda::transport_plan", mutates_args=())
def transport_plan(cost: Tensor, epsilon: float, tau: float, mass: Tensor | None) -> Tensor:
    """Partial if `mass` is given, and else unbalanced. This is the one place where a step reads from the device."""
    matrix = cost.cpu().double().numpy()
    plan = unbalanced_plan(matrix, epsilon, tau) if mass is None else partial_plan(matrix, epsilon, mass.item())
    return torch.empty_like(cost).copy_(torch.from_numpy(plan))


transport_plan.register_fake(lambda cost, epsilon, tau, mass: torch.empty_like(cost))
