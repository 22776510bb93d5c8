"""Adversarial Reweighting with α-Power Maximisation (Gu, Yu, Yang, Sun and Xu, IJCV 2024).

AR, with Σ_k p_k^α in place of the entropy, agreement with neighbours, and a classifier that starts from PCA.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pda_cli.methods.ar import Reweighting, ReweightingSettings
from pda_cli.methods.base import Batch, Domains, Stage, Terms, from_all_ranks
from pda_cli.methods.settings import Weight
from pda_cli.methods.solvers.neighbours import nearest_others

FIRST_HOP, SECOND_HOP = 4, 3


def pca_classifier(source: Tensor, labels: Tensor, target: Tensor, classes: int) -> Tensor:
    """Each class's weights: the target's principal components, mixed by how often each is that class's strongest."""
    mean = target.mean(0)
    components = torch.linalg.eigh(((target - mean).T @ (target - mean)).cpu())[1].T.flip(0)[:classes].to(target.device)
    components *= components.gather(1, components.abs().argmax(1, keepdim=True)).sign()  # as scikit-learn signs them
    strongest = ((source - mean) @ components.T).argmax(1)
    counts = (labels * len(components) + strongest).bincount(minlength=classes * len(components)).view(classes, -1)
    return F.normalize(counts.to(components.dtype) @ components, dim=1)


class ArpmSettings(ReweightingSettings):
    power: float = Field(6.0, ge=1, description="α")
    power_weight: Weight = Field(1.0, description="the weight of the α-power term")
    neighbour_weight: Weight = Field(0.1, description="the weight of agreement with each neighbour's neighbour")


class Arpm(Reweighting):
    settings: ArpmSettings
    bank: Tensor  # each target image's latest probabilities
    neighbours: Tensor

    def setup(self) -> None:
        super().setup()
        self.register_buffer("bank", torch.zeros(self.problem.n_target, self.problem.classes))
        self.register_buffer("neighbours", torch.zeros(self.problem.n_target, FIRST_HOP * SECOND_HOP, dtype=torch.long))

    def begin(self, stage: Stage, domains: Domains) -> None:
        (source,), (target,) = domains.source("embedding"), domains.target("embedding")
        classifier = self.network.head.classifier
        assert isinstance(classifier, nn.Linear)
        classifier.weight.copy_(pca_classifier(source, domains.source_labels, target, self.problem.classes))

    def refresh(self, progress: float, domains: Domains) -> None:
        super().refresh(progress, domains)
        if progress == 0 or not self.problem.frozen:
            features, logits = domains.target("features", "logits")
            near = nearest_others(F.normalize(features, dim=1), FIRST_HOP)
            self.neighbours.copy_(near[near][..., :SECOND_HOP].flatten(1))
            self.bank.copy_(logits.softmax(1))

    def target_terms(self, logits: Tensor, batch: Batch) -> Terms:
        p = logits.softmax(1)
        self.bank[from_all_ranks(batch.target_index)] = from_all_ranks(p)
        around = self.bank[self.neighbours[batch.target_index]].sum(1)
        return {
            "power": -self.settings.power_weight * p.pow(self.settings.power).sum(1).mean(),
            "neighbours": -self.settings.neighbour_weight * (p * around).sum(1).mean(),
        }
