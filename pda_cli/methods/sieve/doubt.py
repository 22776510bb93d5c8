"""How far to trust a label, and whether the image is of any source class at all.

A verdict's chances sum to less than 1 in each row. The rest is the chance of being a stranger.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pda_cli.methods.sieve.constants import Constants
from pda_cli.methods.sieve.evidence import Evidence, Seen, own_and_lead
from pda_cli.methods.sieve.fit import NAME_SCALE, Fit, Graph

SIGNS = 8
STRANGER_ROUNDS = 4
# Not those about the source's size or agreement: they tell the suite's data sets apart, and mislead on other images.
SHARED_FACTS = [0, 1, 2, 3, 5, 7, 9]
STRANGER_FACTS = len(SHARED_FACTS) + 2


class Verdict(NamedTuple):
    known: Tensor  # the log-probabilities of the classes, if the image is of one
    strange: Tensor  # the logit of being a stranger

    @property
    def chances(self) -> Tensor:
        """As logarithms."""
        return self.known + F.logsigmoid(-self.strange)[:, None]

    def with_caution(self) -> "Verdict":
        """In a target of a few images, a poor match is as likely the domain's doing as a stranger's."""
        return self._replace(strange=self.strange - 8 / (len(self.strange) + 1))


class Model(NamedTuple):
    """What a fit leaves for judging one image."""

    classifier: Tensor
    offset: Tensor
    name_offset: Tensor
    name_weight: Tensor
    name_leads: Tensor
    spreads: Tensor
    crowding: Tensor  # each class's cosine to the one most like it
    kept: Tensor  # the target's mean
    facts: Tensor

    @classmethod
    def of(cls, found: Evidence, fit: Fit) -> "Model":
        crowding = (fit.classifier @ fit.classifier.T).fill_diagonal_(-1).amax(1)
        from_fit = fit.classifier, fit.offset, fit.name_offset, fit.name_weight
        return cls(*from_fit, found.name_leads, found.spreads, crowding, found.target.kept.mean(), fit.facts)

    def cosines(self, seen: Seen, points: Tensor) -> Tensor:
        """Axes that were fitted on few images hold little of a new one, whose cosines would be inflated."""
        held = (seen.kept / self.kept.clamp_min(1e-6)).clamp(max=1)[:, None]
        return held * F.normalize(points - self.offset) @ self.classifier.T

    def signs(self, seen: Seen, cosines: Tensor, labels: Tensor) -> Tensor:
        """Signs that each image is of the class that it was given, each scaled to vary by about 1."""
        (cosine, lead), (name, name_lead) = own_and_lead(cosines, labels), own_and_lead(seen.names, labels)
        distances = seen.distances.clamp_min(1e-6)
        distance = distances.gather(1, labels[:, None])[:, 0]
        signs = [
            5 * cosine,
            5 * lead,
            3 * self.crowding[labels],  # a class with a near twin never leads by much
            30 * self.name_weight * (name - 0.27),
            30 * self.name_weight * name_lead,
            30 * self.name_weight * self.name_leads[labels],  # the lead that the class's source images have
            5 * (distances.mean(1) / distance).log().clamp(-1, 1),
            3 * (self.spreads[labels].clamp_min(1e-6) / distance).log().clamp(-2, 0),  # 0 if as near as a source image
        ]
        return torch.stack(signs, 1)


def _class_mean(values: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """For each image, the weighted mean of the values in its class."""
    zeros = torch.zeros(int(labels.max()) + 1)
    return zeros.index_add(0, labels, weights * values)[labels] / zeros.index_add(0, labels, weights)[labels]


def _stranger_facts(facts: Tensor, usual: Tensor) -> Tensor:
    """They add how well the target usually matches the source. Only beside a good match is a poor one telling."""
    return torch.cat([facts[SHARED_FACTS], usual[[0, 6]].clamp(max=4) - 2])


def _calibrated(logits: Tensor, sharpness: Tensor, slip: Tensor) -> Tensor:
    """Log-probabilities in the same order. `slip` is the logit of the share that goes to all classes alike."""
    sharpened = (sharpness.exp()[..., None] * logits).log_softmax(1) + F.logsigmoid(-slip)[..., None]
    return torch.logaddexp(sharpened, F.logsigmoid(slip)[..., None] - math.log(logits.shape[1]))


def judge_target(found: Evidence, fit: Fit, c: Constants) -> tuple[Verdict, Tensor]:
    """The verdict on the fit's own images, and the usual signs of those that are not strangers."""
    model, labels = Model.of(found, fit), fit.logits.argmax(1)
    n, everyone = len(labels), torch.ones(len(labels))
    signs = model.signs(found.target, model.cosines(found.target, fit.points), labels)
    size = labels.bincount()[labels].float()
    sizes = [size.clamp(max=60).log() / 2, (size / size.mean()).log().clamp(-3, 1) / 2]
    smooth = torch.column_stack([fit.graph.smooth(signs, torch.tensor(0.5), steps=4), 3 * fit.reaches, *sizes])

    # The target's votes can make a whole group of wrong labels sure, so trust follows the source's support.
    support = fit.source_logits.softmax(1).gather(1, labels[:, None])[:, 0]
    alike = fit.graph.agrees(labels).float().mean(1).nan_to_num()
    supports = [support - 0.8, _class_mean(support, everyone, labels) - 0.8, sizes[1], 2 * alike - 1]
    supports += [smooth[:, 1] - 1, smooth[:, 2], smooth[:, 4]]  # the lead, the class's crowding, and its name's lead
    known = _calibrated(fit.logits, *((c["trust"] @ fit.facts)[:, None] + c["support"] @ torch.stack(supports)))

    # An image is strange if its signs are poor: in themselves, beside the usual image's, and beside its class's.
    # Strangers come in company, so with none in sight the bar is high, and a clean target is left alone.
    good = signs.quantile(0.75, dim=0)
    facts = _stranger_facts(fit.facts, good)
    belongs = smooth @ (c["signs"] @ facts)
    strange = alone = c["strange"] @ facts - belongs
    for _ in range(STRANGER_ROUNDS):
        chance = strange.sigmoid()
        rest = 1.01 - chance
        company = [
            (rest @ belongs - rest.sum() * belongs) / (rest.sum() + 5),
            _class_mean(belongs, rest, labels) - belongs,
            _class_mean(chance, everyone, labels),
            ((chance.sum() + 0.5) / (n + 3) + 0.02).log().expand(n),
        ]
        strange = alone + c["company"] @ facts @ torch.stack(company)

    # An image that falls far below the target's good ones needs no company. Its neighbours could hide it, so its own
    # signs count for half.
    stray = c["stray"] @ facts + (good - (signs + smooth[:, :SIGNS]) / 2) @ (c["stray_signs"] @ facts)
    return Verdict(known, torch.logaddexp(strange, stray)), rest @ signs / rest.sum()


def judge_new(
    model: Model, usual: Tensor, seen: Seen, points: Tensor, graph: Graph, votes: Tensor, c: Constants
) -> Verdict:
    """Images that took no part in the fit, each alone. `votes` are the chances of their target neighbours, summed.

    The target's classes get no prior here, so an image of any other source class is treated as the source treats it.
    """
    cosines, names = model.cosines(seen, points), NAME_SCALE * model.name_weight * seen.names - model.name_offset
    w_source, w_names, w_votes = (c["new_weights"] @ model.facts).exp()
    logits = w_source * cosines + w_names * names + w_votes * (c["new_floor"] + votes).log()
    signs, facts = model.signs(seen, cosines, logits.argmax(1)), _stranger_facts(model.facts, usual)
    company = torch.stack([votes.sum(1), graph.weights.sum(1) - votes.sum(1)], 1).clamp(0, 2)
    belongs = signs @ (c["new_signs"] @ facts) - usual @ c["new_usual"] + company @ c["new_company"]
    return Verdict(_calibrated(logits, *c["new_trust"] @ model.facts), c["new_strange"] @ facts - belongs)
