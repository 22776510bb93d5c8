"""Residual Transfer Networks (Long, Zhu, Wang and Jordan, NeurIPS 2016).

The network's own classifier is the target's. The source's is that one plus a small residual.
"""

import torch.nn.functional as F
from pydantic import Field
from torch import nn

from pda_cli.methods.base import Batch, Method, Problem, Terms
from pda_cli.methods.dan import DanSettings, both_domains
from pda_cli.methods.losses import entropy, mmd, ramp
from pda_cli.methods.settings import LossWeight, Positive, Settings
from pda_cli.models.network import Head


class RtnSettings(DanSettings):
    entropy_weight: LossWeight = Field(0.1, description="the weight of the target's entropy")
    ramp: Positive = Field(0.5, description="the share of the run over which the entropy term rises")


class Rtn(Method):
    settings: RtnSettings
    revision = 2

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        head = super().build_head(settings, problem)
        if settings.bottleneck:
            head.encoder = nn.Sequential(head.encoder, nn.ReLU())
        return head

    def setup(self) -> None:
        classes = self.problem.classes
        self.residual = nn.Sequential(
            nn.Linear(classes, classes, bias=False), nn.ReLU(), nn.Linear(classes, classes, bias=False)
        )
        for weight in self.residual.parameters():
            nn.init.normal_(weight, std=0.01)

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        settings = self.settings
        (h, n), (z, _) = both_domains(source.embedding, target.embedding), both_domains(source.logits, target.logits)
        # (h ⊗ z) · (h' ⊗ z') = (h · h')(z · z'), so the outer products are never built.
        gram = (h @ h.T) * (z @ z.T)
        return {
            "source": F.cross_entropy(source.logits + self.residual(source.logits), batch.labels),
            "entropy": settings.entropy_weight * ramp(batch.progress, settings.ramp) * entropy(target.logits).mean(),
            "mmd": settings.mmd_weight * mmd(gram, n),
        }
