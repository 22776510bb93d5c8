"""Example Transfer Networks (Cao, You, Long, Wang and Yang, CVPR 2019).

An auxiliary classifier has a leaky softmax, a_k = exp(z_k) / (K + Σ_j exp(z_j)). What it does not leak, d = Σ_k a_k,
is trained as the probability of the source, and source images are weighted by 1 − d.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pda_cli.methods.base import Batch, Terms
from pda_cli.methods.iwan import IwanSettings
from pda_cli.methods.losses import domain_loss, entropy, importance, weighted_cross_entropy
from pda_cli.methods.revgrad import RevGrad


def one_vs_rest(logits: Tensor, labels: Tensor) -> Tensor:
    """BCE of the leaky softmax against the labels, summed over the classes."""
    leak = torch.full_like(logits[:, :1], math.log(logits.shape[1]))
    log_a = torch.cat([logits, leak], 1).log_softmax(1)[:, :-1]
    log_not_a = torch.log1p(-log_a.exp().clamp(max=1 - 1e-6))
    is_label = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return -torch.where(is_label, log_a, log_not_a).sum(1).mean()


class Etn(RevGrad):
    settings: IwanSettings

    def setup(self) -> None:
        super().setup()
        self.auxiliary = self.build_discriminator(self.problem.classes)

    def losses(self, batch: Batch) -> Terms:
        both, source, target = self.outputs(batch)
        n = batch.n_source
        auxiliary = self.auxiliary(both.embedding.detach())
        is_source = auxiliary.logsumexp(1) - math.log(self.problem.classes)  # the logit of d
        weights = importance(F.sigmoid(-is_source[:n]))
        # The authors add the two domains' means, which is twice the mean over both.
        return {
            "source": weighted_cross_entropy(source.logits, batch.labels, weights),
            "entropy": self.settings.entropy_weight * entropy(target.logits).mean(),
            "domain": 2 * self.adversarial(both.embedding, batch, weights),
            "auxiliary_domain": 2 * self.settings.auxiliary_weight * domain_loss(is_source, n),
            "auxiliary_class": one_vs_rest(auxiliary[:n], batch.labels),
        }
