"""Adversarial Reweighting with α-Power Maximisation (Gu, Yu, Yang, Sun and Xu, IJCV 2024).

AR, with Σ_k p_k^α in place of the entropy, agreement with neighbours, and a classifier that starts from PCA.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pda_cli.methods.ar import Reweighting, ReweightingSettings
from pda_cli.methods.base import Batch, Domains, Stage, Terms, from_all_ranks
from pda_cli.methods.settings import LossWeight
from pda_cli.methods.solvers.neighbours import nearest_others
from pda_cli.models.network import Output

FIRST_HOP, SECOND_HOP = 4, 3


def pca_classifier(source: Tensor, labels: Tensor, target: Tensor, classes: int) -> Tensor:
    """Each class's weights: the target's principal components, mixed by how often each is that class's strongest."""
    mean = target.mean(0)
    components = torch.linalg.eigh(((target - mean).T @ (target - mean)).cpu())[1].T.flip(0)[:classes].to(target.device)
    components *= components.gather(1, components.abs().argmax(1, keepdim=True)).sign()  # as scikit-learn signs them
    strongest = ((source - mean) @ components.T).argmax(1)
    counts = (labels * len(components) + strongest).bincount(minlength=classes * len(components)).view(classes, -1)
    return F.normalize(counts.to(components.dtype), p=1, dim=1) @ components


def remember(store: Tensor, index: Tensor, rows: Tensor) -> None:
    """An image that is in the batch twice keeps its last row. On a GPU, two different writes to one place race."""
    index, rows = from_all_ranks(index), from_all_ranks(rows)
    last = (index[:, None] == index).cumsum(1).argmax(1)
    store[index] = rows[last]


class ArpmSettings(ReweightingSettings):
    power: float = Field(6.0, ge=1, description="α")
    power_weight: LossWeight = Field(1.0, description="the weight of the α-power term")
    neighbour_weight: LossWeight = Field(0.1, description="the weight of agreement with each neighbour's neighbour")


class Arpm(Reweighting):
    settings: ArpmSettings
    bank: Tensor  # each target image's latest probabilities
    neighbours: Tensor  # of frozen features, which never move
    points: Tensor  # or else each target image's latest features

    @classmethod
    def recipe_for(cls, classes: int, frozen: bool) -> dict[str, Any]:
        """The authors' radius is the least at which the softmax can be as sure as they ask."""
        doubt = 1e-3 if classes < 25 else 1e-4 if classes < 75 else 1e-5 if classes < 150 else 1e-6
        radius = (classes - 1) / classes * math.log((classes - 1) * (1 - doubt) / doubt)
        return {} if frozen else super().recipe_for(classes, frozen) | {"radius": round(radius, 2)}

    def setup(self) -> None:
        super().setup()
        n = self.problem.n_target
        self.register_buffer("bank", torch.zeros(n, self.problem.classes))
        if self.problem.frozen:
            self.register_buffer("neighbours", torch.zeros(n, FIRST_HOP * SECOND_HOP, dtype=torch.long))
        else:
            self.register_buffer("points", torch.zeros(n, self.problem.width))

    def begin(self, stage: Stage, domains: Domains) -> None:
        if self.problem.started:
            return
        (source, labels), (target,) = self.sampled_source(domains), domains.target("embedding")
        classifier = self.network.head.classifier
        assert isinstance(classifier, nn.Linear)
        weights = pca_classifier(source, labels, target, self.problem.classes)
        # The rows' lengths change only how fast they turn, and the head recipe was chosen for length 1.
        classifier.weight.copy_(F.normalize(weights, dim=1) if self.problem.frozen else weights)

    def refresh(self, progress: float, domains: Domains) -> None:
        super().refresh(progress, domains)
        if progress == 0:
            features, logits = domains.target("features", "logits")
            self.bank.copy_(logits.softmax(1))
            if self.problem.frozen:
                near = nearest_others(F.normalize(features, dim=1), FIRST_HOP)
                self.neighbours.copy_(near[near][..., :SECOND_HOP].flatten(1))
            else:
                self.points.copy_(F.normalize(features, dim=1))

    def second_neighbours(self, features: Tensor, index: Tensor) -> Tensor:
        if self.problem.frozen:
            return self.neighbours[index]
        remember(self.points, index, F.normalize(features, dim=1))
        near = nearest_others(self.points, FIRST_HOP, index)
        return nearest_others(self.points, SECOND_HOP, near.flatten()).view(len(index), -1)

    def target_terms(self, target: Output, batch: Batch) -> Terms:
        p = target.logits.softmax(1)
        remember(self.bank, batch.target_index, p)
        around = self.bank[self.second_neighbours(target.features, batch.target_index)].sum(1)
        return {
            "power": -self.settings.power_weight * p.pow(self.settings.power).sum(1).mean(),
            "neighbours": -self.settings.neighbour_weight * (p * around).sum(1).mean(),
        }
