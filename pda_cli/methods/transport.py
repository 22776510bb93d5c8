"""Entropic optimal transport between two uniform batches.

The matrices are a batch wide, so NumPy's small overhead per call beats a device, and float64 holds exp(−cost / ε).
"""

import numpy as np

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
