"""Selective Adversarial Networks (Cao, Long, Wang and Jordan, CVPR 2018), and the paper's two ablations.

Each source class k has a domain discriminator D_k. With p_ik the probability that image i is of class k:

    (1) L'_d = 1/n · Σ_k Σ_i p_ik · BCE(D_k(f_i), d_i)          over the n images of both domains
    (2) L_d  = 1/n · Σ_k c_k · Σ_i p_ik · BCE(D_k(f_i), d_i)    with c_k the mean of p_ik over the target
    (3) E    = the mean entropy of p_i over the target
    (4) the network minimises source cross-entropy + E − L_d, and the discriminators minimise L_d
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from pda_cli.methods.base import Batch, Terms, from_all_ranks
from pda_cli.methods.losses import domain_labels, entropy, ramp
from pda_cli.methods.revgrad import RevGrad
from pda_cli.methods.settings import AdversarialSettings, LossWeight, Positive, Weight
from pda_cli.methods.solvers.optimisers import Groups, LazySgd
from pda_cli.models.discriminators import ClassDiscriminators, StackedLinear
from pda_cli.models.network import Output

MOST_WEIGHT = 32  # of a class. The release cannot pass it on Office-31


def selective_loss(
    discriminators: ClassDiscriminators,
    features: Tensor,
    n_source: int,
    instance_weights: Tensor,
    class_weights: Tensor,
) -> Tensor:
    """Equation 2, or equation 1 when every class weight is 1."""
    return discriminators(features, instance_weights * class_weights, domain_labels(features, n_source)) / len(features)


class SanSettings(AdversarialSettings):
    entropy_weight: LossWeight = Field(0.1, description="the weight of the target's entropy")
    weighting: Literal["release", "paper"] = Field("release", description="how instance and class weights are made")
    sharpness: Positive = Field(10.0, description="the release's weights come from softmax(sharpness · logits)")
    threshold: Weight = Field(1e-4, description="on a CPU, pairs of an image and a class with less weight are skipped")


class San(RevGrad):
    settings: SanSettings
    revision = 2
    ignores = {"any": {"discriminator_norm"}}
    target_mass: Tensor  # each class's probability, summed over every target image seen so far

    def setup(self) -> None:
        problem, settings = self.problem, self.settings
        shape = problem.classes, self.network.head.width, settings.discriminator
        routed = not problem.static
        self.discriminators = ClassDiscriminators(*shape, routed, settings.threshold, init=settings.layer_init)
        self.register_buffer("target_mass", torch.zeros(problem.classes))

    def build_optimiser(self, groups: Groups) -> torch.optim.Optimizer:
        if self.problem.static or self.settings.optimizer != "sgd":
            return super().build_optimiser(groups)
        banks = [module for module in self.modules() if isinstance(module, ClassDiscriminators) and module.routed]
        stacks = [layer for bank in banks for layer in bank.hidden if isinstance(layer, StackedLinear)]
        return LazySgd(groups, self.settings, stacks)

    def losses(self, batch: Batch) -> Terms:
        both, source, target = self.outputs(batch)
        entropy_weight = self.settings.entropy_weight * ramp(batch.progress, self.settings.ramp)
        return {  # equation 4; the minus sign is in the gradient reversal
            "source": F.cross_entropy(source.logits, batch.labels),
            "entropy": entropy_weight * entropy(target.logits).mean(),  # equation 3
            "domain": self.domain_term(both, batch),
        }

    def domain_term(self, both: Output, batch: Batch) -> Tensor:
        weights = self.weights(both.logits.detach(), batch.n_source)  # the weights carry no gradient
        loss = selective_loss(self.discriminators, self.reversed(both.embedding, batch), batch.n_source, *weights)
        return self.settings.adversarial_weight * loss

    def weights(self, logits: Tensor, n_source: int) -> tuple[Tensor, Tensor]:
        """Instance and class weights. The authors' release sharpens the first, and accumulates the second."""
        as_released = self.settings.weighting == "release"
        p = (self.settings.sharpness * logits if as_released else logits).softmax(1)
        on_target = from_all_ranks(p[n_source:])
        self.target_mass += on_target.sum(0)
        # With a mean of 1, a target of one class would give that class the weight K.
        unit = torch.maximum(self.target_mass.mean(), self.target_mass.max() / MOST_WEIGHT)
        return p, self.target_mass / unit if as_released else on_target.mean(0)

    def class_weights(self) -> Tensor | None:
        return self.target_mass


class SanEntropy(San):
    """SAN without the entropy term."""

    ignores = {"any": {"discriminator_norm", "entropy_weight"}}

    def losses(self, batch: Batch) -> Terms:
        return {name: term for name, term in super().losses(batch).items() if name != "entropy"}


class SanSelective(San):
    """SAN without the selective mechanism: one unweighted discriminator, and the entropy term."""

    ignores = {"any": {"weighting", "sharpness", "threshold"}}

    def setup(self) -> None:
        RevGrad.setup(self)

    def domain_term(self, both: Output, batch: Batch) -> Tensor:
        return self.adversarial(both.embedding, batch)

    def class_weights(self) -> None:
        return None
