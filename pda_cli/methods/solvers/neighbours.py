"""Nearest neighbours by inner product, in blocks, so that memory grows with n and not n²."""

import torch
from torch import Tensor

BLOCK = 2**24  # similarities held at once


def nearest_rows(queries: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each query, the similarities and indices of its `count` nearest keys, nearest first."""
    blocks = [(rows @ keys.T).topk(min(count, len(keys))) for rows in queries.split(max(1, BLOCK // len(keys)))]
    return torch.cat([block.values for block in blocks]), torch.cat([block.indices for block in blocks])


def nearest_others(points: Tensor, count: int, some: Tensor | None = None) -> Tensor:
    """Indices of the `count` nearest others of each unit vector, or of `some` of them.

    With too few points, the farthest is repeated.
    """
    found = nearest_rows(points if some is None else points[some], points, count + 1)[1]
    return found[:, torch.arange(1, count + 1, device=found.device).clamp(max=found.shape[1] - 1)]
