"""Scores for choosing a checkpoint that need no target labels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pda_cli.methods.losses import entropy

MOST_ROWS = 2048  # SND and DEV's domain classifier read at most this many images; digest order makes it a fair sample
FIT_ROWS = 128  # few, since a fine-tuned run pays a forward pass for each


def evenly(count: int, most: int) -> slice:
    return slice(None, None, -(-count // most))


def snd(probabilities: Tensor, temperature: float = 0.05) -> float | None:
    """Soft neighbourhood density (Saito et al. 2021). Higher wins."""
    points = F.normalize(probabilities[evenly(len(probabilities), MOST_ROWS)], dim=1)
    if len(points) < 2:
        return None
    return entropy((points @ points.T / temperature).fill_diagonal_(-1e4)).mean().item()


def source_fit(logits: Tensor, labels: Tensor) -> float:
    """The mean probability of the right class on training images, from 0 at chance to 1."""
    right, chance = logits.softmax(1).gather(1, labels[:, None]).mean().item(), 1 / logits.shape[1]
    return max(0.0, (right - chance) / (1 - chance)) if chance < 1 else 1.0


def dev_risk(weights: np.ndarray, errors: np.ndarray) -> float:
    """Importance-weighted error, with the weights as a control variate (You et al. 2019). Lower wins."""
    weighted = weights * errors
    variance = weights.var()
    eta = -np.mean((weighted - weighted.mean()) * (weights - weights.mean())) / variance if variance > 1e-12 else 0.0
    return float(weighted.mean() + eta * (weights.mean() - 1))


def density_ratio(source: Tensor, target: Tensor, held_out: Tensor) -> np.ndarray:
    """p_target / p_source at each held-out embedding, from a logistic domain classifier."""
    from sklearn.linear_model import LogisticRegression

    sides = [F.normalize(side[evenly(len(side), MOST_ROWS)], dim=1).cpu() for side in (source, target)]
    is_target = np.repeat([0, 1], [len(side) for side in sides])
    # With the domains weighted equally, the odds are the ratio itself.
    classifier = LogisticRegression(class_weight="balanced", max_iter=1000).fit(
        torch.cat(sides).double().numpy(), is_target
    )
    return np.exp(classifier.decision_function(F.normalize(held_out, dim=1).cpu().double().numpy()))
