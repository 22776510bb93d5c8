"""Deep Adaptation Networks (Long, Cao, Wang and Jordan, ICML 2015): match the domains' last two layers by MMD."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from pda_cli.methods.base import Batch, Method, Terms, whole_batch
from pda_cli.methods.losses import mmd
from pda_cli.methods.settings import LossWeight, Settings


def both_domains(source: Tensor, target: Tensor) -> tuple[Tensor, int]:
    """The whole batch's rows, the source's first, and how many are the source's."""
    source = whole_batch(source)
    return torch.cat([source, whole_batch(target)]), len(source)


class DanSettings(Settings):
    mmd_weight: LossWeight = Field(1.0, description="the weight of each MMD term")


class Dan(Method):
    settings: DanSettings
    revision = 2
    ignores = {"any": {"extra_lr"}}

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        terms = {"source": F.cross_entropy(source.logits, batch.labels)}
        for layer in ("embedding", "logits"):
            rows, n = both_domains(getattr(source, layer), getattr(target, layer))
            terms[f"mmd_{layer}"] = self.settings.mmd_weight * mmd(rows @ rows.T, n)
        return terms
