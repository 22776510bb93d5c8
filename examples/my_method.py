"""A method of your own: minimum class confusion (Jin, Wang, Long and Wang, ECCV 2020), in a plain form.

pda train --method examples/my_method.py:Confusion --source amazon --target webcam
"""

from typing import Annotated

import torch.nn.functional as F
from pydantic import Field

from pda_cli.methods.base import Batch, Method, Terms
from pda_cli.methods.losses import ramp
from pda_cli.methods.ranges import Range
from pda_cli.methods.settings import Settings


class ConfusionSettings(Settings):
    confusion_weight: Annotated[float, Range(0.05, 2)] = Field(0.5, ge=0, description="the confusion term's weight")
    temperature: Annotated[float, Range(1, 4)] = Field(2.5, gt=0, description="softens the target's probabilities")


class Confusion(Method):
    title = "MCC"
    settings: ConfusionSettings  # so that --set confusion_weight=1 works, and --trials draws from the ranges

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        p = (target.logits / self.settings.temperature).softmax(1)
        together = p.T @ p  # how often two classes share an image's probability
        confusion = (together.sum() - together.diagonal().sum()) / len(p)
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "confusion": self.settings.confusion_weight * ramp(batch.progress, 1.0) * confusion,
        }
