"""Importance Weighted Adversarial Nets (Zhang, Ding, Li and Ogunbona, CVPR 2018), as Transfer-Learning-Library has it.

A first discriminator only watches. Source images that it cannot tell from the target get more weight in the second.
"""

import torch.nn.functional as F
from pydantic import Field

from pda_cli.methods.base import Batch, Terms
from pda_cli.methods.losses import domain_loss, entropy, importance
from pda_cli.methods.revgrad import RevGrad
from pda_cli.methods.settings import AdversarialSettings, LossWeight, Weight


class IwanSettings(AdversarialSettings):
    entropy_weight: LossWeight = Field(0.1, description="the weight of the target's entropy")
    auxiliary_weight: Weight = Field(4.5, description="the weight of the domain loss that sets the source's weights")


class Iwan(RevGrad):
    settings: IwanSettings

    def setup(self) -> None:
        super().setup()
        self.watcher = self.build_discriminator()

    def losses(self, batch: Batch) -> Terms:
        both, source, target = self.outputs(batch)
        is_source = self.watcher(both.embedding.detach())[:, 0]
        weights = importance((-is_source[: batch.n_source]).sigmoid())
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "entropy": self.settings.entropy_weight * entropy(target.logits).mean(),
            "domain": self.adversarial(both.embedding, batch, weights),
            "auxiliary_domain": self.settings.auxiliary_weight * domain_loss(is_source, batch.n_source),
        }
