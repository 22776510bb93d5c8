"""Sieve, this project's method. On frozen features it is a closed-form fit, with no training steps.

With full tuning, the labels of that fit then fine-tune the network.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pda_cli.methods.base import Batch, Domains, Method, Problem, Stage, Terms
from pda_cli.methods.losses import weighted_cross_entropy
from pda_cli.methods.neighbours import nearest_rows
from pda_cli.methods.settings import Settings, Weight
from pda_cli.methods.sieve_fit import FitSettings, fit, principal_axes, project
from pda_cli.models.network import Head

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
        return F.normalize(project(features, self.mean, self.axes) @ self.whitening - self.centre, dim=1)


class Memory(nn.Module):
    """Labels one image at a time, from the class prototypes and the remembered target images near it."""

    prototypes: Tensor
    log_prior: Tensor
    points: Tensor
    reach: Tensor
    likely: Tensor
    likelihoods: Tensor

    def __init__(self, settings: FitSettings, problem: Problem, width: int) -> None:
        super().__init__()
        self.settings = settings
        n, classes, kept = problem.n_target, problem.classes, min(problem.classes, KEPT_CLASSES)
        shapes = {"prototypes": [classes, width], "log_prior": [classes], "points": [n, width], "reach": [n]}
        for name, shape in (shapes | {"likelihoods": [n, kept]}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("likely", torch.zeros(n, kept, dtype=torch.long))

    def forward(self, points: Tensor) -> Tensor:
        settings = self.settings
        own = (points @ self.prototypes.T / settings.temperature + self.log_prior).softmax(1)
        cosines, index = nearest_rows(points, self.points, settings.neighbours)
        # A remembered image votes only if this one would have been among its neighbours.
        weights = torch.exp(settings.closeness * (cosines - cosines[:, :1])) * (cosines >= self.reach[index])
        weights = settings.smoothing * weights / weights.sum(1, keepdim=True).clamp_min(1)
        # An image that took part in the fit keeps the fit's answer.
        weights = torch.where(
            cosines[:, :1] > SAME_IMAGE, (torch.arange(index.shape[1], device=index.device) == 0).float(), weights
        )
        votes = (weights[..., None] * self.likelihoods[index]).flatten(1)
        mixed = ((1 - weights.sum(1, keepdim=True)) * own).scatter_add(1, self.likely[index].flatten(1), votes)
        return mixed.clamp_min(1e-12).log()


class SieveSettings(FitSettings):
    pseudo_weight: Weight = Field(1.0, description="with full tuning, the weight of cross-entropy to the fit's labels")


class Sieve(Method):
    settings: SieveSettings
    plain_head = False
    pseudo_labels: Tensor
    confidence: Tensor
    shares: Tensor

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        assert isinstance(settings, SieveSettings)
        return _closed_form_head(settings, problem) if problem.frozen else super().build_head(settings, problem)

    def setup(self) -> None:
        self.register_buffer("pseudo_labels", torch.zeros(self.problem.n_target, dtype=torch.long))
        self.register_buffer("confidence", torch.zeros(self.problem.n_target))
        self.register_buffer("shares", torch.zeros(self.problem.classes))

    def stages(self) -> list[Stage]:
        return [Stage("fit", 0) if self.problem.frozen else Stage("tune", self.settings.steps)]

    def begin(self, stage: Stage, domains: Domains) -> None:
        sides = [domains.source("features")[0].cpu(), domains.target("features")[0].cpu()]
        mean, axes = principal_axes(sides, _width(self.settings, self.problem))
        source, target = (project(side, mean, axes) for side in sides)
        found = fit(source, domains.source_labels.cpu(), target, self.problem.classes, self.settings)
        likelihoods, likely = found.probabilities.topk(min(self.problem.classes, KEPT_CLASSES))
        self.pseudo_labels.copy_(likely[:, 0])
        self.confidence.copy_(likelihoods[:, 0])
        self.shares.copy_(found.probabilities.mean(0))
        if self.problem.frozen:
            values = found._asdict() | {"mean": mean, "axes": axes, "likely": likely, "likelihoods": likelihoods}
            for name, buffer in self.network.head.named_buffers():
                buffer.copy_(values[name.rpartition(".")[2]])

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        # Classes that the target lacks keep a little weight, so that the model can still name them.
        class_weights = (self.shares / self.shares.square().sum()).clamp(0.05, 1)
        index = batch.target_index
        pseudo = weighted_cross_entropy(target.logits, self.pseudo_labels[index], self.confidence[index])
        return {
            "source": weighted_cross_entropy(source.logits, batch.labels, class_weights[batch.labels]),
            "pseudo": self.settings.pseudo_weight * pseudo,
        }

    def class_weights(self) -> Tensor:
        return self.shares


def _width(settings: FitSettings, problem: Problem) -> int:
    return min(problem.width, max(settings.components, min(problem.classes, 512)))


def _closed_form_head(settings: FitSettings, problem: Problem) -> Head:
    width = _width(settings, problem)
    return Head(Embedder(problem.width, width), Memory(settings, problem, width), width)
