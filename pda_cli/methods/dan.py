"""Deep Adaptation Networks (Long, Cao, Wang and Jordan, ICML 2015): match the domains' last two layers by MMD."""

import torch.nn.functional as F
from pydantic import Field

from pda_cli.methods.base import Batch, Method, Terms
from pda_cli.methods.losses import mmd
from pda_cli.methods.settings import Settings, Weight


class DanSettings(Settings):
    mmd_weight: Weight = Field(1.0, description="the weight of each MMD term")


class Dan(Method):
    settings: DanSettings

    def losses(self, batch: Batch) -> Terms:
        both, source, _ = self.outputs(batch)
        weight = self.settings.mmd_weight
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "mmd_embedding": weight * mmd(both.embedding @ both.embedding.T, batch.n_source),
            "mmd_logits": weight * mmd(both.logits @ both.logits.T, batch.n_source),
        }
