"""Adversarial Reweighting (Gu, Yu, Yang, Sun and Xu, NeurIPS 2021).

Now and then, fit a Wasserstein critic between the domains, and move the source's weight to the images that it
finds most like the target.
"""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from pda_cli.methods.base import Batch, Domains, Method, Problem, Stage, Terms, linear_encoder
from pda_cli.methods.losses import entropy, weighted_cross_entropy
from pda_cli.methods.ranges import Around
from pda_cli.methods.settings import Count, LossWeight, Settings, Share, Sizes, Weight
from pda_cli.methods.solvers.reweighting import critic_scores, solve_weights
from pda_cli.models.layers import UnitLinear, initialised
from pda_cli.models.network import Head, Output, without_training

SAMPLED_BATCHES = 2000  # of the source, in a pass. The authors sample as many from ImageNet


class ReweightingSettings(Settings):
    smoothing: Share = Field(0.1, description="label smoothing on the source")
    rho: Annotated[Weight, Around(4)] = Field(
        5.0, description="the most that the source's weights may vary: mean (w − 1)²"
    )
    refreshes: Count = Field(8, description="how many times in the run the source's weights are set")
    critic: Sizes = Field([1024, 1024], description="the critic's hidden layers")
    critic_steps: Count = Field(6000, description="steps to fit the critic at each refresh")
    start: Share = Field(0.33, description="the share of the run before the target's terms begin")
    bounded_bias: bool = Field(False, description="the classifier's bias is radius · tanh(b)")


class Reweighting(Method):
    """What AR and ARPM share. They differ in `target_terms`."""

    settings: ReweightingSettings
    source_weights: Tensor
    plain_head = False
    ignores = {"any": {"extra_lr"}}

    @classmethod
    def recipe_for(cls, classes: int, frozen: bool) -> dict[str, Any]:
        """The authors' bottleneck is the power of two that holds three numbers for each class."""
        return {} if frozen else {"bottleneck": min(16384, max(256, 2 ** math.ceil(math.log2(3 * classes))))}

    @classmethod
    def build_head(cls, settings: Settings, problem: Problem) -> Head:
        assert isinstance(settings, ReweightingSettings)
        encoder, width = linear_encoder(settings, problem)
        classifier = UnitLinear(width, problem.classes, bound=settings.radius * settings.bounded_bias)
        return Head(encoder, initialised(classifier, settings.layer_init), width)

    def setup(self) -> None:
        self.register_buffer("source_weights", torch.ones(self.problem.n_source))

    def stages(self) -> list[Stage]:
        return [Stage("adapt", self.settings.steps, refreshes=self.settings.refreshes)]

    def sampled_source(self, domains: Domains) -> tuple[Tensor, Tensor]:
        """Embeddings and labels."""
        (embedding,) = domains.source("embedding", most=SAMPLED_BATCHES * self.settings.batch_size)
        return embedding, domains.source_labels[: len(embedding)]

    def refresh(self, progress: float, domains: Domains) -> None:
        if progress > 0:
            settings, classes = self.settings, self.problem.classes
            (source, labels), (target,) = self.sampled_source(domains), domains.target("embedding")
            scores = critic_scores(source, target, settings.critic, settings.critic_steps, settings.batch_size)
            weights, labels = solve_weights(scores, settings.rho), labels.cpu()
            # An image outside the sample takes the mean weight of its class.
            means = labels.bincount(weights, classes) / labels.bincount(minlength=classes).clamp_min(1)
            self.source_weights.copy_(torch.cat([weights, means[domains.source_labels[len(labels) :].cpu()]]))

    def target_terms(self, target: Output, batch: Batch) -> Terms:
        raise NotImplementedError

    def losses(self, batch: Batch) -> Terms:
        _, source, target = self.outputs(batch)
        weights = self.source_weights[batch.source_index]
        logits = without_training(self.network.head.classifier, target.embedding)
        terms = self.target_terms(target._replace(logits=logits), batch)
        started = batch.progress >= self.settings.start
        return {
            "source": weighted_cross_entropy(source.logits, batch.labels, weights, self.settings.smoothing),
            **{name: started * term for name, term in terms.items()},
        }


class ArSettings(ReweightingSettings):
    entropy_weight: LossWeight = Field(0.1, description="the weight of the target's entropy")


class Ar(Reweighting):
    settings: ArSettings

    def target_terms(self, target: Output, batch: Batch) -> Terms:
        return {"entropy": self.settings.entropy_weight * entropy(target.logits).mean()}
