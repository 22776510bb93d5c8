"""Nearest neighbours by inner product, in blocks, so that memory grows with n and not n²."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 2**24  # similarities held at once
EXACT_UP_TO = 16_384  # points
PROBES = 12  # of about √n cells


def nearest_rows(queries: Tensor, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each query, the similarities and indices of its `count` nearest keys, nearest first."""
    blocks = [(rows @ keys.T).topk(min(count, len(keys))) for rows in queries.split(max(1, BLOCK // len(keys)))]
    return torch.cat([block.values for block in blocks]), torch.cat([block.indices for block in blocks])


def nearest_within(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`nearest_rows` of unit vectors among themselves. Very many search only the cells nearest to each, in n^1.5."""
    if len(points) <= EXACT_UP_TO:
        return nearest_rows(points, points, count)
    centres, sample = points[:: math.isqrt(len(points))], points[:: max(1, math.isqrt(len(points)) // 48)]
    for _ in range(4):  # k-means
        centres = F.normalize(centres.index_add(0, nearest_rows(sample, centres, 1)[1][:, 0], sample))
    probes = nearest_rows(points, centres, PROBES)[1]
    cosines, index = points.new_full((probes.numel(), count), -2), probes.new_zeros(probes.numel(), count)
    visits = probes.flatten().argsort().split(probes.flatten().bincount().tolist())
    for slots in visits:
        if len(members := slots[slots % probes.shape[1] == 0] // probes.shape[1]):  # those whose nearest cell it is
            values, places = nearest_rows(points[slots // probes.shape[1]], points[members], count)
            cosines[slots, : values.shape[1]], index[slots, : values.shape[1]] = values, members[places]
    best = cosines.view(len(points), -1).topk(count)
    return best.values, index.view(len(points), -1).gather(1, best.indices)


def nearest_others(points: Tensor, count: int, some: Tensor | None = None) -> Tensor:
    """Indices of the `count` nearest others of each unit vector, or of `some` of them.

    With too few points, the farthest is repeated.
    """
    found = (nearest_within(points, count + 1) if some is None else nearest_rows(points[some], points, count + 1))[1]
    return found[:, torch.arange(1, count + 1, device=found.device).clamp(max=found.shape[1] - 1)]
