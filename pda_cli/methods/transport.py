"""Entropic optimal transport between two uniform batches.

The matrices are a batch wide, so NumPy's small overhead per call beats a device, and float64 holds exp(−cost / ε).
"""

import numpy as np
import torch
from torch import Tensor

MAX_ITERATIONS = 1000
TOLERANCE = 1e-6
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


def partial_plan(cost: np.ndarray, epsilon: float, mass: float) -> np.ndarray:
    """Moves `mass` in all, and no more than its share from or to any point (Benamou et al. 2015)."""
    kernel = np.exp(-np.minimum((cost - cost.min()) / epsilon, 600))
    a, b = 1 / cost.shape[0], 1 / cost.shape[1]
    u, v = np.ones(cost.shape[0]), np.ones(cost.shape[1])
    scale = mass / kernel.sum()
    for _ in range(MAX_ITERATIONS):
        u = np.minimum(1, a / (scale * (kernel @ v) + _TINY))
        columns = u @ kernel
        v = np.minimum(1, b / (scale * columns + _TINY))
        previous, scale = scale, mass / (columns @ v)
        if not abs(scale / previous - 1) > TOLERANCE:  # also stops on NaN, which the loss then shows
            break
    return scale * u[:, None] * kernel * v


# As an operator, the solver is one opaque node to torch.compile, and stays outside CUDA graphs.
@torch.library.custom_op("pda::transport_plan", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def transport_plan(cost: Tensor, epsilon: float, tau: float, mass: Tensor | None) -> Tensor:
    """Partial if `mass` is given, and else unbalanced. This is the one place where a step reads from the device."""
    matrix = cost.cpu().double().numpy()
    plan = unbalanced_plan(matrix, epsilon, tau) if mass is None else partial_plan(matrix, epsilon, mass.item())
    return torch.empty_like(cost).copy_(torch.from_numpy(plan))


transport_plan.register_fake(lambda cost, epsilon, tau, mass: torch.empty_like(cost))
