"""The control for fine-tuned methods: no adapting loss, but batch norm sees the target as it does in theirs."""

import torch.nn.functional as F

from pda_cli.methods.base import Stage
from pda_cli.methods.source_only import SourceOnly


class Control(SourceOnly):
    replayable = True

    def stages(self):
        return [Stage("source", self.settings.steps)]

    def losses(self, batch):
        _, source, _ = self.outputs(batch)
        return {"source": F.cross_entropy(source.logits, batch.labels)}
