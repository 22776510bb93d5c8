"""Adversarial Reweighting (Gu, Yu, Yang, Sun and Xu, NeurIPS 2021).

Now and then, fit a Wasserstein critic between the domains, and move the source's weight to the images that it
finds most like the target.
"""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from pda_cli.methods.base import Batch, Domains, Method, Problem, Stage, Terms, linear_encoder
from pda_cli.methods.losses import entropy, weighted_cross_entropy
from pda_cli.methods.settings import Count, Settings, Share, Sizes, Weight
from pda_cli.models.layers import UnitLinear
from pda_cli.models.network import Head, without_training


def solve_weights(scores: Tensor, rho: float) -> Tensor:
    """argmin Σ w_i · scores_i, subject to w ≥ 0, Σ w = n and ‖w − 1‖² ≤ rho · n.

    The optimum is proportional to max(0, level − scores). Its spread falls as the level rises, so bisect on that.
    """
    scores = scores.cpu().double()
    scores = (scores - scores.min()) / (scores.max() - scores.min()).clamp_min(1e-300)
    low, high = 1e-12, 1e12
    for _ in range(60):
        level = (low * high) ** 0.5
        weights = (level - scores).clamp_min(0)
        weights /= weights.mean()
        low, high = (level, high) if (weights - 1).square().mean() > rho else (low, level)
    return weights.float()


@torch.enable_grad()
def critic_scores(source: Tensor, target: Tensor, hidden: list[int], steps: int, batch_size: int) -> Tensor:
    """Fit a 1-Lipschitz critic that is high on the source, and return its value for each source row."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([source.shape[1], *hidden, 1]):
        layers += [spectral_norm(nn.Linear(inputs, outputs)), nn.LeakyReLU()]
    critic = nn.Sequential(*layers[:-1]).to(source.device)
    optimiser = torch.optim.Adam(critic.parameters(), lr=1e-3, fused=True)
    for _ in range(steps):
        rows = [side[torch.randint(len(side), (batch_size,), device=side.device)] for side in (source, target)]
        on_source, on_target = critic(torch.cat(rows)).chunk(2)
        optimiser.zero_grad()
        (on_target.mean() - on_source.mean()).backward()
        optimiser.step()
    with torch.no_grad():
        return torch.cat([critic.eval()(rows)[:, 0] for rows in source.split(8192)])


class ReweightingSettings(Settings):
    smoothing: Share = Field(0.1, description="label smoothing on the source")
    rho: Weight = Field(5.0, description="the most that the source's weights may vary: mean (w − 1)²")
    refreshes: Count = Field(8, description="how many times in the run the source's weights are set")
    critic: Sizes = Field([1024, 1024], description="the critic's hidden layers")
    critic_steps: Count = Field(6000, description="steps to fit the critic at each refresh")
    start: Share = Field(0.33, description="the share of the run before the target's terms begin")


class Reweighting(Method):
    """What AR and ARPM share. They differ in `target_terms`."""

    settings: ReweightingSettings
    source_weights: Tensor
    plain_head = False

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        encoder, width = linear_encoder(settings, problem)
        return Head(encoder, UnitLinear(width, problem.classes), width)

    def setup(self) -> None:
        self.register_buffer("source_weights", torch.ones(self.problem.n_source))

    def stages(self) -> list[Stage]:
        return [Stage("adapt", self.settings.steps, refreshes=self.settings.refreshes)]

    def refresh(self, progress: float, domains: Domains) -> None:
        if progress > 0:
            settings = self.settings
            (source,), (target,) = domains.source("embedding"), domains.target("embedding")
            scores = critic_scores(source, target, settings.critic, settings.critic_steps, settings.batch_size)
            self.source_weights.copy_(solve_weights(scores, settings.rho))

    def target_terms(self, logits: Tensor, batch: Batch) -> Terms:
        raise NotImplementedError

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        weights = self.source_weights[batch.source_index]
        terms = self.target_terms(without_training(self.network.head.classifier, target.embedding), batch)
        started = batch.progress >= self.settings.start
        return {
            "source": weighted_cross_entropy(source.logits, batch.labels, weights, self.settings.smoothing),
            **{name: started * term for name, term in terms.items()},
        }


class ArSettings(ReweightingSettings):
    entropy_weight: Weight = Field(0.1, description="the weight of the target's entropy")


class Ar(Reweighting):
    settings: ArSettings

    def target_terms(self, logits: Tensor, batch: Batch) -> Terms:
        return {"entropy": self.settings.entropy_weight * entropy(logits).mean()}
