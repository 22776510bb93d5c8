"""FixMatch (Sohn et al., NeurIPS 2020) across domains, with an averaged teacher and AdamW.

pda train --method examples/fixmatch.py:FixMatch --source amazon --target webcam --tune full
"""

import copy

import torch
import torch.nn.functional as F
from pydantic import Field
from torchvision.transforms import v2

from pda_cli.methods.base import ExtraView, Method
from pda_cli.methods.settings import Settings


class FixMatchSettings(Settings):
    optimizer: str = Field("adamw", pattern="^(sgd|adamw)$", description="sgd or adamw")
    threshold: float = Field(0.95, ge=0, le=1, description="how sure the teacher must be of a label")
    teacher_decay: float = Field(0.99, ge=0, lt=1, description="the share of its weights that the teacher keeps")


class FixMatch(Method):
    settings: FixMatchSettings

    @classmethod
    def extra_views(cls, settings):
        return {"strong": ExtraView(v2.Compose([v2.RandAugment(), v2.RandomErasing(p=1)]), domain="target")}

    def setup(self):
        self.teacher = copy.deepcopy(self.network).requires_grad_(False)

    def losses(self, batch):
        n = batch.n_source
        with torch.no_grad():
            sureness, labels = self.teacher(batch.inputs).logits[n:].softmax(1).max(1)
        logits = self.network(torch.cat([batch.inputs[:n], batch.views["strong"]])).logits
        errors = F.cross_entropy(logits[n:], labels, reduction="none")
        return {
            "source": F.cross_entropy(logits[:n], batch.labels),
            "consistency": (errors * (sureness >= self.settings.threshold)).mean(),
        }

    def after_step(self, batch):
        # The teacher's batch statistics are its own, gathered as it labels.
        for slow, fast in zip(self.teacher.parameters(), self.network.parameters(), strict=True):
            slow.lerp_(fast, 1 - self.settings.teacher_decay)

    def scored_network(self):
        return self.teacher
