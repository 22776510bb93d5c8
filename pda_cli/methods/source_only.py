"""No adaptation: the baseline that every method must beat."""

import torch.nn.functional as F

from pda_cli.methods.base import Batch, Method, Stage, Terms


class SourceOnly(Method):
    ignores = {"any": {"extra_lr", "full_trust", "separate_passes"}}

    def stages(self) -> list[Stage]:
        return [Stage("source", self.settings.steps, target=False)]

    def losses(self, batch: Batch) -> Terms:
        return {"source": F.cross_entropy(self.network(batch.inputs).logits, batch.labels)}
