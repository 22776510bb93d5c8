"""BA3US (Liang, Wang, Hu, He and Feng, ECCV 2020).

PADA's class weights, plus two ideas: early on, lend the target some source images so that the label spaces match;
and flatten the probabilities of the wrong classes on the source.
"""

import math

import torch
from pydantic import Field
from torch import Tensor

from pda_cli.methods.base import Batch, Terms
from pda_cli.methods.losses import domain_errors, entropy, weighted_cross_entropy, weighted_mean
from pda_cli.methods.pada import Pada, PadaSettings
from pda_cli.methods.settings import LossWeight, Share


def complement_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Minus the normalised entropy among the wrong classes, weighted towards the images that are least certain."""
    classes = logits.shape[1]
    is_label = labels[:, None] == torch.arange(classes, device=labels.device)
    flatness = entropy(logits.masked_fill(is_label, -1e4)) / math.log(max(2, classes - 1))
    doubt = logits.detach().softmax(1).masked_fill(is_label, 0).sum(1)
    return -weighted_mean(flatness, weights * (doubt + 1e-7))


class Ba3usSettings(PadaSettings):
    entropy_weight: LossWeight = Field(0.1, description="the weight of the target's entropy")
    complement_weight: LossWeight = Field(1.0, description="the weight of the term that flattens the wrong classes")
    lent_share: Share = Field(0.25, description="source images shown as target at the start, as a share of the batch")


class Ba3us(Pada):
    settings: Ba3usSettings

    def losses(self, batch: Batch) -> Terms:
        both, source, target = self.outputs(batch)
        settings, n = self.settings, batch.n_source
        gamma = self.gamma[batch.labels]

        # The lent images are the batch's first source rows, and a mask shrinks their number: shapes stay fixed.
        most = int(settings.lent_share * n)
        lent = torch.arange(most, device=gamma.device) < (most * (1 - batch.progress)).floor()
        rows = torch.cat([both.embedding, source.embedding[:most]])
        # As in the authors' code, the certainty weights carry a reversed gradient too.
        certainty = 1 + torch.exp(-self.reversed(entropy(both.logits), batch))
        from_source, from_target = certainty[:n] * gamma, certainty[n:]
        from_lent = from_source[:most] * lent
        scale = (1 + lent.sum() / n) / (from_source.sum() + from_lent.sum()).detach().clamp_min(1e-12)
        weights = torch.cat([scale * from_source, from_target / from_target.sum().detach(), scale * from_lent])
        errors = domain_errors(self.discriminator(self.reversed(rows, batch)), n)
        return {
            "source": weighted_cross_entropy(source.logits, batch.labels, gamma),
            "entropy": settings.entropy_weight * entropy(target.logits).mean(),
            "domain": settings.adversarial_weight * (weights * errors).sum() / weights.sum().detach(),
            "complement": settings.complement_weight * complement_loss(source.logits, batch.labels, gamma),
        }
