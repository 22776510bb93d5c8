"""Sieve as a method. On frozen features it is the fit alone. With full tuning, the fit's labels tune the network."""

import psutil
import torch
from pydantic import Field
from torch import Tensor

from pda_cli.errors import PdaError
from pda_cli.methods.base import Batch, Domains, Method, Problem, Stage, Terms
from pda_cli.methods.losses import weighted_cross_entropy
from pda_cli.methods.settings import STEPPING, LossWeight, Settings
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.models.network import Head

PAIR_BYTES = 64  # for each image and class, at the fit's peak


class SieveSettings(Settings):
    names: bool = Field(True, description="with an image-text backbone, use the class names too")
    pseudo_weight: LossWeight = Field(
        1.0, description="with full tuning, the weight of cross-entropy to the fit's labels"
    )


class Sieve(Method):
    settings: SieveSettings
    revision = 3
    plain_head = False
    ignores = {"head": STEPPING | {"pseudo_weight"}, "full": {"extra_lr"}}
    pseudo_labels: Tensor
    confidence: Tensor
    shares: Tensor

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        return SieveHead(problem) if problem.frozen else super().build_head(settings, problem)

    def setup(self) -> None:
        n, classes = self.problem.n_target, self.problem.classes
        if (needed := PAIR_BYTES * n * classes) > psutil.virtual_memory().total:
            raise PdaError(
                f"Sieve needs about {needed / 2**30:,.0f} GiB of memory for {n:,} images and {classes:,} classes. "
                "Train on a part of the target, and label the rest with `pda predict`."
            )
        self.register_buffer("pseudo_labels", torch.zeros(self.problem.n_target, dtype=torch.long))
        self.register_buffer("confidence", torch.zeros(self.problem.n_target))
        self.register_buffer("shares", torch.zeros(self.problem.classes))

    def stages(self) -> list[Stage]:
        return [Stage("fit", 0) if self.problem.frozen else Stage("tune", self.settings.steps)]

    def begin(self, stage: Stage, domains: Domains) -> None:
        source, target = domains.source("features")[0].cpu(), domains.target("features")[0].cpu()
        head = self.network.head if isinstance(self.network.head, SieveHead) else SieveHead(self.problem)
        chances = head.fit(source, domains.source_labels.cpu(), target, domains.names if self.settings.names else None)
        confidence, labels = chances.max(1)
        self.pseudo_labels.copy_(labels)
        self.confidence.copy_(confidence.exp())
        self.shares.copy_(chances.softmax(1).mean(0))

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
