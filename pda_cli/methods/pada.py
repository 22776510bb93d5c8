"""Partial Adversarial Domain Adaptation (Cao, Ma, Long and Wang, ECCV 2018).

RevGrad, with each source class weighted by how much of the target's probability it gets.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from pda_cli.methods.base import Batch, Domains, Stage, Terms
from pda_cli.methods.losses import weighted_cross_entropy
from pda_cli.methods.ranges import Around
from pda_cli.methods.revgrad import RevGrad
from pda_cli.methods.settings import AdversarialSettings, Count, Positive


class PadaSettings(AdversarialSettings):
    refreshes: Count = Field(10, description="how many times in the run the class weights are set")
    sharpness: Annotated[Positive, Around(3)] = Field(
        1.0, description="class weights come from softmax(sharpness · logits)"
    )


class Pada(RevGrad):
    settings: PadaSettings
    gamma: Tensor  # class weights, of mean 1

    def setup(self) -> None:
        super().setup()
        self.register_buffer("gamma", torch.ones(self.problem.classes))

    def stages(self) -> list[Stage]:
        return [Stage("adapt", self.settings.steps, refreshes=self.settings.refreshes)]

    def refresh(self, progress: float, domains: Domains) -> None:
        if progress > 0:  # an untrained classifier knows nothing of the target
            (logits,) = domains.target("logits")
            shares = (self.settings.sharpness * logits).softmax(1).mean(0)
            self.gamma.copy_(shares / shares.mean())

    def losses(self, batch: Batch) -> Terms:
        both, source, _ = self.outputs(batch)
        weights = self.gamma[batch.labels]
        return {
            "source": weighted_cross_entropy(source.logits, batch.labels, weights),
            "domain": self.adversarial(both.embedding, batch, weights / weights.max().clamp_min(1e-12)),
        }

    def class_weights(self) -> Tensor:
        return self.gamma
