"""How far to trust a label, and whether the image is of any source class at all.

Both functions give log-chances that sum to less than 1 in each row. The rest is the chance of being a stranger.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pda_cli.methods.sieve.constants import Constants
from pda_cli.methods.sieve.evidence import Evidence, Seen
from pda_cli.methods.sieve.fit import Fit, Graph

STRANGER_ROUNDS = 4
SIGNS = 6


class Model(NamedTuple):
    """What a fit leaves for judging one image."""

    classifier: Tensor
    offset: Tensor
    name_offset: Tensor  # taken from the cosines to the names after `name_weight` has scaled them
    name_weight: Tensor
    spreads: Tensor
    kept: Tensor  # the target's mean
    facts: Tensor

    @classmethod
    def of(cls, found: Evidence, fit: Fit, c: Constants) -> "Model":
        name_offset = fit.name_offset + 50 * fit.name_weight * c["name_bias"] * found.name_bias
        kept = found.target.kept.mean()
        return cls(fit.classifier, fit.offset, name_offset, fit.name_weight, found.spreads, kept, fit.facts)

    def scores(self, seen: Seen, points: Tensor) -> tuple[Tensor, Tensor]:
        """For each class, from the source and from the names. Axes fitted on few images hold little of a new one."""
        held = (seen.kept / self.kept.clamp_min(1e-6)).clamp(max=1)[:, None]
        cosines = held * F.normalize(points - self.offset) @ self.classifier.T
        return cosines, 50 * self.name_weight * seen.names - self.name_offset

    def signs(self, seen: Seen, cosines: Tensor, names: Tensor, labels: Tensor) -> Tensor:
        """Signs that each image is of the class that it was given. None depends on the features' scale."""

        def own(scores: Tensor) -> Tensor:
            return scores.gather(1, labels[:, None])[:, 0]

        def margin(scores: Tensor) -> Tensor:
            return own(scores) - scores.scatter(1, labels[:, None], -torch.inf).amax(1)

        distance = own(seen.distances).clamp_min(1e-6)
        signs = [
            5 * own(cosines),
            5 * margin(cosines),
            margin(names) / 2,
            30 * self.name_weight * (own(seen.names) - 0.27),
            5 * (seen.distances.mean(1).clamp_min(1e-6) / distance).log().clamp(-1, 1),
            3 * (self.spreads[labels].clamp_min(1e-6) / distance).log().clamp(-2, 0),  # against the source's own images
        ]
        return torch.stack(signs, 1)


class Verdict(NamedTuple):
    chances: Tensor  # logarithms
    strange: Tensor  # the logit of being a stranger
    usual: Tensor  # the mean signs of the images that are not strangers


def _class_mean(values: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """For each image, the weighted mean of the values in its class."""
    zeros = torch.zeros(int(labels.max()) + 1)
    return (zeros.index_add(0, labels, weights * values) / zeros.index_add(0, labels, weights))[labels]


def judge_target(found: Evidence, fit: Fit, c: Constants) -> Verdict:
    model, labels = Model.of(found, fit, c), fit.logits.argmax(1)
    n, everyone = len(labels), torch.ones(len(labels))

    # The fit's votes make it too sure, so its temperature falls with the source's support for the label.
    support = fit.source_logits.softmax(1).gather(1, labels[:, None])[:, 0]
    supports = torch.stack([support, _class_mean(support, everyone, labels)], 1)
    sharpness = (c["sharpness"] @ fit.facts + supports @ c["support"]).exp()

    # An image is strange if its signs are poor: in themselves, beside the usual image's, and beside its class's.
    # Strangers come in company, so with none in sight the bar is high, and a clean target is left alone.
    signs = model.signs(found.target, *model.scores(found.target, fit.points), labels)
    belongs = fit.graph.smooth(signs, c["strange_own"], steps=4) @ c["signs"] + signs @ c["own_signs"]
    slope, bias = c["strange"] @ fit.facts
    belongs = slope.exp() * belongs
    strange = bias - belongs
    for _ in range(STRANGER_ROUNDS):
        chance = strange.sigmoid()
        known = 1.01 - chance
        company = [
            (known @ belongs - known.sum() * belongs) / (known.sum() + 5),
            _class_mean(belongs, known, labels) - belongs,
            _class_mean(chance, everyone, labels),
            ((chance.sum() + 0.5) / (n + 3) + 0.02).log().expand(n),
        ]
        strange = bias - belongs + torch.stack(company, 1) @ c["company"]
    chances = (sharpness[:, None] * fit.logits).log_softmax(1) + F.logsigmoid(-strange)[:, None]
    return Verdict(chances, strange, known @ signs / known.sum())


def judge_new(
    model: Model, usual: Tensor, seen: Seen, points: Tensor, graph: Graph, votes: Tensor, c: Constants
) -> Verdict:
    """Images that took no part in the fit, each alone. `votes` are the chances of their target neighbours, summed.

    The target's classes get no prior here, so an image of any other source class is treated as the source treats it.
    """
    cosines, names = model.scores(seen, points)
    w_source, w_names, w_votes = (c["new_weights"] @ model.facts).exp()
    logits = w_source * cosines + w_names * names + w_votes * (c["new_floor"] + votes).log()
    signs = model.signs(seen, cosines, names, logits.argmax(1)).detach()
    slope, bias = c["new_strange"] @ model.facts
    company = torch.stack([votes.sum(1), graph.weights.sum(1) - votes.sum(1)], 1).clamp(0, 2)
    strange = bias - slope.exp() * (signs @ c["new_signs"] - usual @ c["new_usual"]) + company @ c["new_company"]
    return Verdict(logits.log_softmax(1) + F.logsigmoid(-strange)[:, None], strange, usual)
