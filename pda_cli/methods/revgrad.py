"""RevGrad, also called DANN (Ganin et al., JMLR 2016): one discriminator behind gradient reversal."""

import torch.nn.functional as F
from torch import Tensor, nn

from pda_cli.methods.base import Batch, Method, Terms
from pda_cli.methods.losses import domain_loss, ramp, reverse_gradient
from pda_cli.methods.settings import AdversarialSettings
from pda_cli.models.layers import mlp


class RevGrad(Method):
    settings: AdversarialSettings

    def setup(self) -> None:
        self.discriminator = self.build_discriminator()

    def build_discriminator(self, outputs: int = 1) -> nn.Module:
        settings, width = self.settings, self.network.head.width
        return mlp(width, settings.discriminator, outputs, init=settings.layer_init, norm=settings.discriminator_norm)

    def reversed(self, embedding: Tensor, batch: Batch) -> Tensor:
        return reverse_gradient(embedding, self.settings.reversal * ramp(batch.progress, self.settings.ramp))

    def adversarial(self, embedding: Tensor, batch: Batch, source_weights: Tensor | float = 1.0) -> Tensor:
        logits = self.discriminator(self.reversed(embedding, batch))
        return self.settings.adversarial_weight * domain_loss(logits, batch.n_source, source_weights)

    def losses(self, batch: Batch) -> Terms:
        both, source, _ = self.outputs(batch)
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "domain": self.adversarial(both.embedding, batch),
        }
