"""A fitted Sieve as a module: it keeps the fit's answers, and labels any other image by itself."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pda_cli.methods.base import Problem
from pda_cli.methods.sieve.constants import Constants, fitted_constants
from pda_cli.methods.sieve.doubt import SIGNS, Model, Verdict, judge_new, judge_target
from pda_cli.methods.sieve.evidence import Evidence, Lens, Seen, gather
from pda_cli.methods.sieve.fit import FACTS, NEIGHBOURS, Fit, Graph, Space, fit
from pda_cli.methods.solvers.neighbours import nearest_rows
from pda_cli.methods.solvers.products import quick_products
from pda_cli.models.network import Head

AXES, MOST_AXES = 256, 512  # more classes get more
KEPT_CLASSES = 16  # of each remembered image's chances; the other classes share what is left
SAME_IMAGE, SAME_FEATURES = 0.015, 1e-5  # half precision moves an image by less than the first


class Tensors(nn.Module):
    """Named buffers of known shapes."""

    def __init__(self, **shapes: list[int]) -> None:
        super().__init__()
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def all(self) -> dict[str, Tensor]:
        """On the CPU, where Sieve works."""
        return {name: buffer.cpu() for name, buffer in self.named_buffers()}


def remember(found: Evidence, fitted: Fit, verdict: Verdict, usual: Tensor) -> dict[str, Tensor]:
    """The target's images, with their answers."""
    chances, likely = verdict.chances.exp().topk(min(KEPT_CLASSES, len(found.counts)))
    others = max(1, len(found.counts) - KEPT_CLASSES)
    return {
        "centre": fitted.centre,
        "usual": usual,
        "points": F.normalize(fitted.points - fitted.centre),
        "kept": found.target.kept,
        "reaches": fitted.reaches,
        "likely": likely.float(),
        "chances": chances,
        "rest": ((-verdict.strange).sigmoid() - chances.sum(1)).clamp_min(0) / others,
    }


def neighbours_of(
    points: Tensor, memory: dict[str, Tensor], classes: int, c: Constants
) -> tuple[Tensor, Graph, Tensor]:
    """Each point's cosine to the nearest remembered image, its links to them, and their votes."""
    cosines, index = nearest_rows(F.normalize(points - memory["centre"]), memory["points"], NEIGHBOURS)
    graph = Graph.of(cosines, index, memory["reaches"], c["new_link"])
    votes = (graph.weights[..., None] * memory["chances"][index]).flatten(1)
    return (
        cosines[:, 0],
        graph,
        torch.zeros(len(points), classes).scatter_add(1, memory["likely"][index].flatten(1).long(), votes),
    )


def exact_twins(points: Tensor, kept: Tensor, memory: dict[str, Tensor]) -> Tensor:
    """The remembered image with each point's very features, or −1. Sorting on one number saves the search."""
    units, (keys, order) = F.normalize(points - memory["centre"]), memory["points"].sum(1).sort()
    near = order[(torch.searchsorted(keys, units.sum(1))[:, None] + torch.arange(-2, 2)).clamp(0, len(order) - 1)]
    cosines, best = torch.einsum("nkd,nd->nk", memory["points"][near], units).max(1)
    twins = near.gather(1, best[:, None])[:, 0]
    return twins.where((cosines > 1 - SAME_FEATURES) & ((kept - memory["kept"][twins]).abs() < SAME_FEATURES), -1)


class SieveHead(Head):
    """Its logits are log-chances. What they lack of 1 is the chance that the image is of no source class."""

    def __init__(self, problem: Problem) -> None:
        n, classes, views = problem.n_target, problem.classes, len(problem.widths)
        axes = min(max(problem.widths), max(AXES, min(classes, MOST_AXES)))
        width, kept = views * axes, min(classes, KEPT_CLASSES)
        super().__init__(nn.Identity(), nn.Identity(), width)
        self.lens = Lens(problem.widths, classes, axes)
        self.space = Tensors(centre=[views, axes], whitening=[views, axes, axes])
        self.model = Tensors(
            classifier=[classes, width],
            offset=[width],
            name_offset=[classes],
            name_weight=[],
            name_leads=[classes],
            spreads=[classes],
            crowding=[classes],
            kept=[],
            facts=[FACTS],
        )
        self.memory = Tensors(
            centre=[width],
            usual=[SIGNS],
            points=[n, width],
            kept=[n],
            reaches=[n],
            likely=[n, kept],
            chances=[n, kept],
            rest=[n],
        )
        # Saved with the model, so that refitting the constants changes no stored run.
        constants = {name: value for name, value in fitted_constants().items() if name.startswith("new_")}
        self.constants = Tensors(**{name: list(value.shape) for name, value in constants.items()})
        self.constants.load_state_dict(constants)

    @torch.no_grad()
    @quick_products()
    def fit(self, source: Tensor, labels: Tensor, target: Tensor, names: Tensor | None) -> Tensor:
        """Take features on the CPU, and return the target's log-chances."""
        c = fitted_constants()
        self.lens.cpu().fit(source, labels, target, names)
        found = gather(self.lens, source, labels, target)
        fitted = fit(found, c)
        verdict, usual = judge_target(found, fitted, c)
        verdict = verdict.with_caution()
        self.space.load_state_dict(fitted.space._asdict())
        self.model.load_state_dict(Model.of(found, fitted)._asdict())
        self.memory.load_state_dict(remember(found, fitted, verdict, usual))
        return verdict.chances

    @quick_products()
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        memory, model, c = self.memory.all(), Model(**self.model.all()), self.constants.all()
        rows, classes = features.to(self.lens.mean.device), len(model.classifier)
        projected, kept = (part.cpu() for part in self.lens.glance(rows))
        points = Space(**self.space.all()).place(projected)
        twins, logits = exact_twins(points, kept, memory), torch.empty(len(points), classes)
        if (new := twins < 0).any():
            seen = Seen(*(part.cpu() for part in self.lens(rows[new.to(rows.device)])))
            closest, graph, votes = neighbours_of(points[new], memory, classes, c)
            logits[new] = judge_new(model, memory["usual"], seen, points[new], graph, votes, c).chances
            nearest = graph.nearest[:, 0]
            same = (closest > 1 - SAME_IMAGE) & ((seen.kept - memory["kept"][nearest]).abs() < SAME_IMAGE)
            twins[new] = nearest.where(same, -1)
        # An image that took part in the fit keeps the fit's answer.
        stored = memory["rest"][twins, None].expand_as(logits)
        stored = stored.scatter(1, memory["likely"][twins].long(), memory["chances"][twins])
        logits = torch.where(twins[:, None] >= 0, stored.clamp_min(1e-30).log(), logits)
        return points.to(features.device), logits.to(features.device)

    def unadapted(self, points: Tensor) -> Tensor:
        """Each embedding's nearest source mean: labels in which neither the target's votes nor its offset has a say."""
        return (points.cpu() @ self.model.all()["classifier"].T).argmax(1)
