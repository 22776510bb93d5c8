"""The frozen head that Sieve saved in runs of format 1. It is only ever loaded."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pda_cli.methods.solvers.neighbours import nearest_rows
from pda_cli.models.layers import Standardise
from pda_cli.models.network import Head, Network
from pda_cli.runs.record import Record

KEPT_CLASSES = 8  # of each remembered image's probabilities
SAME_IMAGE = 1 - 1e-5  # a cosine


class Embedder(nn.Module):
    mean: Tensor
    axes: Tensor
    whitening: Tensor
    centre: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        shapes = {"mean": [inputs], "axes": [inputs, width], "whitening": [width, width], "centre": [width]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor) -> Tensor:
        rooted = F.normalize(features.abs().sqrt().copysign(features), dim=1)
        return F.normalize(F.normalize((rooted - self.mean) @ self.axes, dim=1) @ self.whitening - self.centre, dim=1)


class Memory(nn.Module):
    """Labels an image from the class prototypes and the remembered target images near it."""

    prototypes: Tensor
    log_prior: Tensor
    points: Tensor
    reach: Tensor
    likely: Tensor
    likelihoods: Tensor

    def __init__(self, record: Record, width: int) -> None:
        super().__init__()
        self.settings = record.settings
        n, classes = record.n_target, len(record.source_classes)
        kept = min(classes, KEPT_CLASSES)
        shapes = {"prototypes": [classes, width], "log_prior": [classes], "points": [n, width], "reach": [n]}
        for name, shape in (shapes | {"likelihoods": [n, kept]}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("likely", torch.zeros(n, kept, dtype=torch.long))

    def forward(self, points: Tensor) -> Tensor:
        settings = self.settings
        own = (points @ self.prototypes.T / settings["temperature"] + self.log_prior).softmax(1)
        cosines, index = nearest_rows(points, self.points, settings["neighbours"])
        # A remembered image votes only if this one would have been among its neighbours.
        weights = torch.exp(settings["closeness"] * (cosines - cosines[:, :1])) * (cosines >= self.reach[index])
        weights = settings["smoothing"] * weights / weights.sum(1, keepdim=True).clamp_min(1)
        # An image that took part in the fit keeps the fit's answer.
        nearest = (torch.arange(index.shape[1], device=index.device) == 0).float()
        weights = torch.where(cosines[:, :1] > SAME_IMAGE, nearest, weights)
        votes = (weights[..., None] * self.likelihoods[index]).flatten(1)
        mixed = ((1 - weights.sum(1, keepdim=True)) * own).scatter_add(1, self.likely[index].flatten(1), votes)
        return mixed.clamp_min(1e-12).log()


def build_network(record: Record) -> Network:
    inputs, settings = record.backbone.width, record.settings
    width = min(inputs, max(settings["components"], min(len(record.source_classes), 512)))
    standardise = Standardise([inputs], settings["feature_norm"]) if settings["feature_norm"] else None
    return Network(None, standardise, Head(Embedder(inputs, width), Memory(record, width), width))
