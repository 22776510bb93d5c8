"""Sieve's fit: estimate which classes the target holds and label it, each helping the other.

x is a target image and μ a source class's mean, both of length 1, and q an image's probabilities. Wherever the target
votes on an image, that image's own vote is left out. Nothing is n × n, and everything can be differentiated in the
constants `c`, which is how they are fitted.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pda_cli.methods.sieve.constants import Constants
from pda_cli.methods.sieve.evidence import Evidence
from pda_cli.methods.solvers.neighbours import nearest_within

ROUNDS, ROUNDS_AN_OFFSET = 12, 4
NEIGHBOURS, CLOSE_NEIGHBOURS = 16, 8
FACTS = 10
NAME_SCALE = 50  # an image-text model's cosines differ by hundredths
LARGE_CLASS = 50  # images; past this, a class's size is no more reason to join it
BLOCK = 2**18  # images × classes worked on at once, so that a round's many terms stay in the processor's cache


class Space(NamedTuple):
    """Where cosines are read: differences within a class count equally in every direction."""

    centre: Tensor
    whitening: Tensor

    @classmethod
    def of(cls, found: Evidence, c: Constants) -> "Space":
        n, identity = len(found.target.kept), torch.eye(found.means.shape[2])
        scatter = found.source_scatter / (1 + found.counts.sum() / c["source_cap"])
        scatter = scatter + c["pairs"] * n / (n + c["pairs_half"]) * found.target_scatter
        floor = c["shrinkage"] * scatter.diagonal(dim1=1, dim2=2).sum(1) / 256 + c["floor"]
        factor = torch.linalg.cholesky(scatter + floor[:, None, None] * identity)
        return cls(found.means.mean(0), torch.linalg.solve_triangular(factor, identity, upper=False).mT)

    def place(self, projected: Tensor) -> Tensor:
        views = F.normalize(torch.einsum("nvi,vij->nvj", projected - self.centre, self.whitening), dim=2)
        return views.flatten(1) / len(self.centre) ** 0.5


class Graph(NamedTuple):
    """Each image's nearest target images. The weights are not normalised, so a lone image has no neighbours."""

    nearest: Tensor
    weights: Tensor

    @classmethod
    def of(cls, cosines: Tensor, index: Tensor, reaches: Tensor, link: Tensor) -> "Graph":
        """A link is weak if either image has closer company: such a link usually leads out of a small class."""
        rank = torch.arange(1, index.shape[1] + 1).log().expand_as(cosines)
        facts = [torch.ones_like(cosines), cosines, cosines - reaches[index], cosines - reach(cosines)[:, None], rank]
        return cls(index, torch.sigmoid(torch.stack(facts, 2) @ link))

    def total(self, rows: Tensor) -> Tensor:
        if not self.nearest.numel():
            return rows.new_zeros(len(self.nearest), rows.shape[1])
        return F.embedding_bag(self.nearest, rows, per_sample_weights=self.weights, mode="sum")

    def agrees(self, labels: Tensor) -> Tensor:
        """Whether each link joins two images of one label."""
        return labels[self.nearest] == labels[:, None]

    def smooth(self, rows: Tensor, own: Tensor, steps: int = 2) -> Tensor:
        """Each row averaged with its neighbours', where it has the weight `own`."""
        smoothed, weight = rows, own + self.weights.sum(1, keepdim=True)
        for _ in range(steps):
            smoothed = (own * rows + self.total(smoothed)) / weight
        return smoothed


class Fit(NamedTuple):
    space: Space
    classifier: Tensor  # the source's means, each turned away from those like it
    offset: Tensor  # between the domains
    name_offset: Tensor
    name_weight: Tensor
    centre: Tensor  # of the target, with `points` less it being where neighbours are found
    points: Tensor
    reaches: Tensor
    graph: Graph
    facts: Tensor
    source_logits: Tensor  # with no vote from the target
    logits: Tensor


def rise(value: Tensor, start: float, stop: float) -> Tensor:
    return ((value - start) / (stop - start)).clamp(0, 1)


def classes_named(logits: Tensor) -> Tensor:
    """The number of classes that the labels name, where a small class counts for little."""
    return len(logits) ** 2 / logits.argmax(1).bincount().square().sum()


def turned_apart(mu: Tensor, c: Constants) -> Tensor:
    """Ridge regression on the class means: what two classes share counts for neither."""
    return F.normalize(torch.linalg.solve(mu @ mu.T + c["ridge"] * torch.eye(len(mu)), mu))


def reach(cosines: Tensor) -> Tensor:
    """How close an image's company is."""
    return cosines[:, :CLOSE_NEIGHBOURS].mean(1).nan_to_num()


def situation(found: Evidence, q: Tensor, agreement: float) -> Tensor:
    """The facts that every weight depends on. Each is near 0 on a typical task, and stops where the suite does."""
    (n, classes), shares = q.shape, q.mean(0)
    held = -shares.square().sum().log()  # ln of the number of classes that the target seems to hold
    facts: list[float | Tensor] = [
        1.0,
        held.clamp(max=4) - 1.5,
        (math.log(n) - held).clamp(max=4) - 2.5,  # the size of a typical class
        3 * (torch.special.entr(shares).sum() - held).clamp(max=1) - 1,  # how lopsided the shares are
        3 * agreement / n - 2,  # how far the source agrees with q
        min(len(found.source_scatter), 2) - 1.5,  # views
        found.counts.log().mean().clamp(max=4) / 2 - 1,  # source images a class
        math.log(min(classes, 100)) - 3,
        3 * found.separable - 2.5,
        found.name_accuracy - 0.5,
    ]
    return torch.tensor([float(fact) for fact in facts])


def reused(array: Tensor) -> Tensor:
    """An array to write over, or a new one if a gradient will need the old. Large new arrays fragment the heap."""
    return torch.empty_like(array) if torch.is_grad_enabled() else array


def fit(found: Evidence, c: Constants) -> Fit:
    return with_caution(found, vote(found, c), c)


def vote(found: Evidence, c: Constants) -> Fit:
    space = Space.of(found, c)
    x, mu = space.place(found.target.projected), space.place(found.means)
    n, classes = len(x), len(mu)
    classifier = turned_apart(mu, c)
    name_weight = found.name_accuracy.clamp_min(1e-9) ** c["name_power"]
    name_bias = NAME_SCALE * name_weight * c["name_bias"] * found.name_bias
    named = bool(found.target.names[0].any())  # or else they are zeros, which take no memory
    names = NAME_SCALE * name_weight * found.target.names - name_bias if named else found.target.names

    centre = 0.8 * x.detach().sum(0) / (n + 16)
    cosines, index = (part[:, 1:] for part in nearest_within(F.normalize(x.detach() - centre), NEIGHBOURS + 1))
    graph = Graph.of(cosines, index, reach(cosines), c["link"])
    smooth_x, smooth_names = graph.smooth(x, c["own"]), graph.smooth(names, c["own"]) if found.name_accuracy else names

    q = (c["start"][0] * x @ classifier.T + c["start"][1] * names).softmax(1)
    agreement = q.detach().square().sum().item()
    spare, cosine, smooth_cosine = (torch.empty_like(q) for _ in range(3))
    blocks = [slice(start, start + BLOCK // classes + 1) for start in range(0, n, BLOCK // classes + 1)]
    for done in range(ROUNDS):
        facts = situation(found, q.detach(), agreement)
        w_source, w_smooth, w_names, w_smooth_names, w_prototype, w_votes, w_size, w_crowd, w_small, w_unfit = (
            c["weights"] @ facts
        ).exp()
        sizes = q.sum(0)
        typical = sizes.square().sum() / n
        absent = (1 - n / typical / classes).clamp_min(0)  # the share of the classes that the target seems to lack

        # 1. The offset between the domains. Each class counts about once, and it takes several to earn the whole
        #    offset, because with it a target of one class could be explained as any class.
        if done % ROUNDS_AN_OFFSET == 0:
            cosine, smooth_cosine = reused(cosine), reused(smooth_cosine)
            balance = q @ (1 / (sizes + c["offset_class"]))
            balance = balance / (balance.sum() + c["offset_classes"])
            offset = c["offset"][0] * balance @ x - c["offset"][1] * balance @ q @ mu
            name_offset = c["offset"][2] * balance @ names
            moved = F.normalize(x - offset)
            for i in blocks:
                cosine[i], smooth_cosine[i] = moved[i] @ classifier.T, F.normalize(smooth_x[i] - offset) @ classifier.T

        # A class's prototype in the target is anchored at μ. A class is doubted if it is small, or if its images
        # match its source mean worse than other classes' do.
        sums = c["anchor"] * mu + q.T @ moved
        lengths, match = sums.square().sum(1), sum((q[i] * smooth_cosine[i]).sum(0) for i in blocks) / (sizes + 1e-3)
        doubt = w_small * (sizes / typical + c["small_floor"]).clamp(max=1).log()
        doubt = doubt + w_unfit * (match - match @ sizes / n).clamp(max=0)

        early, agreement, updated = 1 - (done + 1) / ROUNDS, 0.0, reused(spare)
        source_logits = torch.empty(0 if early else n, classes)
        for i in blocks:
            # 2. The source and the names, always: on the image itself, and on it averaged with its neighbours.
            source = w_source * cosine[i] + w_smooth * smooth_cosine[i]
            if named:
                source = source + w_names * (names[i] - name_offset) + w_smooth_names * (smooth_names[i] - name_offset)

            # 3. The cosine to each prototype, and the neighbours' votes.
            own, dots = q[i], moved[i] @ sums.T
            prototype = (dots - own) * (lengths - 2 * own * dots + own * own).clamp_min(1e-3).rsqrt()
            votes = Graph(graph.nearest[i], graph.weights[i]).total(q)
            target = w_prototype * prototype + w_votes * (c["votes_floor"] + votes).log()

            # 4. A bounded prior. It favours a class that holds other images, but not one that swallows the target.
            others = (sizes - own).clamp_min(0)
            company = (c["size_floor"] + others / (1 + others / typical.clamp(max=LARGE_CLASS))).log()
            crowd = (1 + others / typical).log()  # log1p takes several times as long
            target = target + absent * absent * w_size * company + absent * doubt - w_crowd * crowd

            # Early rounds are softer, and lean on the source.
            logits = (source + target * c["early"][0] ** early) * c["early"][1] ** early
            if early:
                updated[i] = stepped = torch.lerp(own, logits.softmax(1), c["step"].sigmoid())
                agreement += (stepped.detach() * source.detach().softmax(1)).sum().item()
            else:
                source_logits[i], updated[i] = source, logits
        q, spare = updated, q
    about = space, classifier, offset, name_bias + name_offset, name_weight, centre, x, reach(cosines), graph, facts
    return Fit(*about, source_logits, updated)


def with_caution(found: Evidence, voted: Fit, c: Constants) -> Fit:
    """A target of one or two classes shows no offset and has no rivals, so its votes only repeat the source's bias,
    and bury rare classes. There they may only tip a close call, and not that if the match is poor.

    The same goes for classes that cut across the graph: they are one class, scattered.
    """
    logits, graph, labels = voted.logits, voted.graph, voted.logits.argmax(1)
    held = 1 / logits.softmax(1).mean(0).square().sum()
    purity = (graph.weights * graph.agrees(labels)).sum() / graph.weights.sum().clamp_min(1e-9)
    if (say := rise(held, 2, 3.5) * rise(purity, 0.7, 0.8)) == 1:
        return voted
    plain, weights = Space.of(found, {**c, "pairs": torch.zeros(())}), (c["weights"] @ voted.facts).exp()
    unmoved = plain.place(found.target.projected) @ turned_apart(plain.place(found.means), c).T
    names = NAME_SCALE * voted.name_weight * (found.target.names - c["name_bias"] * found.name_bias)
    alone = weights[:2].sum() * unmoved + weights[2:4].sum() * names
    # Where the source names few classes, votes for more are splitting one among its look-alikes. Unless it matches
    # poorly, that is: then its few classes are the domains' offset.
    splitting = rise(classes_named(alone) / classes_named(logits), 1, 0.7) * rise(held, 3.5, 3)
    pull, match = logits - alone, rise(unmoved.amax(1).mean(), 0.15, 0.35)
    tipped = alone + (pull - pull.amax(1, keepdim=True)).clamp(min=-3.5 * match * (1 - splitting))
    return voted._replace(logits=torch.lerp(tipped, logits, say * (1 - match * splitting)))
