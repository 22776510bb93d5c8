"""JUMBOT (Fatras, Séjourné, Courty and Flamary, ICML 2021): unbalanced transport between the two batches.

Moving source image i to target image j costs η1 · ‖f_i − f_j‖² − η2 · log p_j[y_i].
"""

from typing import Annotated

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from pda_cli.methods.base import Batch, Method, Terms, from_all_ranks, whole_batch
from pda_cli.methods.ranges import Around
from pda_cli.methods.settings import LossWeight, Positive, Settings, Weight
from pda_cli.methods.solvers.transport import transport_plan


class TransportSettings(Settings):
    feature_cost: Weight = Field(0.003, description="η1, the weight of distance in the cost")
    label_cost: Weight = Field(0.75, description="η2, the weight of cross-entropy in the cost")
    transport_weight: LossWeight = Field(10.0, description="η3, the weight of the transport term")
    epsilon: Positive = Field(0.01, description="the entropic regularisation of the plan")


class TransportMethod(Method):
    settings: TransportSettings
    replayable = False  # the plan is solved on the host
    ignores = {"any": {"extra_lr"}}

    def plan(self, cost: Tensor, progress: Tensor) -> Tensor:
        raise NotImplementedError

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        settings, a, b = self.settings, whole_batch(source.embedding), whole_batch(target.embedding)
        distance = a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T
        log_p = whole_batch(target.logits).log_softmax(1).T[from_all_ranks(batch.labels)]
        cost = settings.feature_cost * distance - settings.label_cost * log_p
        return {
            "source": F.cross_entropy(source.logits, batch.labels),
            "transport": settings.transport_weight * (self.plan(cost.detach(), batch.progress) * cost).sum(),
        }


class JumbotSettings(TransportSettings):
    tau: Annotated[Positive, Around(4)] = Field(0.06, description="the penalty on mass that is made or lost")


class Jumbot(TransportMethod):
    settings: JumbotSettings

    def plan(self, cost: Tensor, progress: Tensor) -> Tensor:
        return transport_plan(cost, self.settings.epsilon, self.settings.tau, None)
