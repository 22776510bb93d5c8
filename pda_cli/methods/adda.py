"""Adversarial Discriminative Domain Adaptation (Tzeng, Hoffman, Saenko and Darrell, CVPR 2017).

First train on the source. Then keep a frozen copy as the source's encoder, and train the network's own encoder
until a discriminator takes its target embeddings for source ones. The classifier stays fixed.
"""

import copy
from typing import Self

import torch
import torch.nn.functional as F
from pydantic import Field

from pda_cli.methods.base import Batch, Domains, Method, Stage, Terms
from pda_cli.methods.losses import domain_loss
from pda_cli.methods.settings import LossWeight, Sizes, TwoStageSettings
from pda_cli.models.layers import mlp
from pda_cli.models.network import without_training


class AddaSettings(TwoStageSettings):
    discriminator: Sizes = Field([1024, 1024], description="the discriminator's hidden layers")
    adversarial_weight: LossWeight = Field(0.1, description="the weight of the target encoder's loss")


class Adda(Method):
    settings: AddaSettings
    ignores = {"any": {"separate_passes"}}
    adapting_settings = {"discriminator", "adversarial_weight", "extra_lr"}

    def setup(self) -> None:
        self.discriminator = mlp(self.network.head.width, self.settings.discriminator, init=self.settings.layer_init)
        self.source_network = copy.deepcopy(self.network).requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # Its batch statistics are frozen too. Dropout stays as the target's, or its noise would give the domain away.
        for module in self.source_network.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def stages(self) -> list[Stage]:
        first, second = self.settings.stage_steps(self.problem.started)
        return [Stage("source", first, target=False), Stage("adapt", second)]

    def begin(self, stage: Stage, domains: Domains) -> None:
        if stage.name == "adapt":
            self.source_network.load_state_dict(self.network.state_dict())

    def losses(self, batch: Batch) -> Terms:
        if batch.stage == "source":
            return {"source": F.cross_entropy(self.network(batch.inputs).logits, batch.labels)}
        n = batch.n_source
        source = self.source_network(batch.inputs[:n]).embedding
        target = self.network(batch.inputs[n:]).embedding
        fooled = without_training(self.discriminator, target)
        return {
            "discriminator": domain_loss(self.discriminator(torch.cat([source, target.detach()])), n),
            "encoder": self.settings.adversarial_weight * domain_loss(fooled, len(target)),  # flipped labels
        }
