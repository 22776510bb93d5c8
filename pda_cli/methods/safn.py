"""Stepwise Adaptive Feature Norm (Xu, Li, Yang and Lin, ICCV 2019): keep lengthening both domains' embeddings."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from pda_cli.methods.base import Batch, Method, Problem, Terms, linear_encoder
from pda_cli.methods.losses import entropy
from pda_cli.methods.settings import Settings, Weight
from pda_cli.models.layers import Dropout
from pda_cli.models.network import Head


def norm_loss(embedding: Tensor) -> Tensor:
    """Asks each row to be one unit longer than it is. The value is always 1; only the gradient matters."""
    length = torch.linalg.vector_norm(embedding, dim=1)
    return (length - length.detach() - 1).square().mean()


class NormKeepingDropout(Dropout):
    """Ordinary dropout keeps the mean; this keeps the expected squared length."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * (1 - self.cutoff / 256) ** 0.5 if self.training else x


class SafnSettings(Settings):
    norm_weight: Weight = Field(0.05, description="the weight of each domain's norm term")
    entropy_weight: Weight = Field(0.1, description="the weight of the target's entropy")


class Safn(Method):
    settings: SafnSettings
    plain_head = False

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        encoder, width = linear_encoder(settings, problem)
        encoder.extend([nn.BatchNorm1d(width), nn.ReLU(), NormKeepingDropout(0.5)])
        return Head(encoder, nn.Linear(width, problem.classes), width)

    def losses(self, batch: Batch) -> Terms:
        # A pass for each domain, as in the authors' code, so each is normalised by its own batch statistics.
        source, target = self.network(batch.inputs[: batch.n_source]), self.network(batch.inputs[batch.n_source :])
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "norm": self.settings.norm_weight * (norm_loss(source.embedding) + norm_loss(target.embedding)),
            "entropy": self.settings.entropy_weight * entropy(target.logits).mean(),
        }
