"""Stepwise Adaptive Feature Norm (Xu, Li, Yang and Lin, ICCV 2019): keep lengthening both domains' embeddings."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pda_cli.methods.base import Batch, Method, Problem, Terms, linear_encoder
from pda_cli.methods.losses import entropy
from pda_cli.methods.settings import LossWeight, Positive, Settings
from pda_cli.methods.solvers.optimisers import Groups
from pda_cli.models.layers import Dropout, initialised
from pda_cli.models.network import Head


def norm_loss(embedding: Tensor, stride: float) -> Tensor:
    """Asks each row to be `stride` longer than it is. The value never changes; only the gradient matters."""
    length = torch.linalg.vector_norm(embedding, dim=1)
    return (length - length.detach() - stride).square().mean()


class NormKeepingDropout(Dropout):
    """Ordinary dropout keeps the mean; this keeps the expected squared length."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.cutoff / 256) ** 0.5 if self.training else x


class SafnSettings(Settings):
    separate_passes: bool = Field(True, description="batch-normalise each domain by its own statistics")
    norm_stride: Positive = Field(1.0, description="Δr, how much longer each embedding is asked to be")
    norm_weight: LossWeight = Field(0.05, description="the weight of each domain's norm term")
    entropy_weight: LossWeight = Field(0.1, description="the weight of the target's entropy")


class Safn(Method):
    settings: SafnSettings
    plain_head = False
    ignores = {"any": {"extra_lr"}}

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        encoder, width = linear_encoder(settings, problem, deviation=0.01)
        encoder.extend([nn.BatchNorm1d(width), nn.ReLU(), NormKeepingDropout(0.5)])
        return Head(encoder, initialised(nn.Linear(width, problem.classes), settings.layer_init), width)

    def parameter_groups(self) -> Groups:
        backbone, *rest = super().parameter_groups()
        return [backbone | {"momentum": 0.0, "nesterov": False}, *rest]  # as the authors' SGD has it

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        stride = self.settings.norm_stride
        norms = norm_loss(source.embedding, stride) + norm_loss(target.embedding, stride)
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "norm": self.settings.norm_weight * norms,
            "entropy": self.settings.entropy_weight * entropy(target.logits).mean(),
        }
