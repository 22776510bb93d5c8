"""What Sieve measures in the two domains, before any constant comes in."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pda_cli.methods.solvers.neighbours import nearest_rows
from pda_cli.models.layers import unit_views

SAMPLE = 512  # images of each domain that give the principal axes
PAIRED_IMAGES, PAIRED_NEIGHBOURS = 4096, 3
CHUNK = 4096


class Seen(NamedTuple):
    """A row for each image."""

    projected: Tensor  # views × axes, of length 1 in each view
    kept: Tensor  # the share of the image's length that the axes hold
    distances: Tensor  # to each class: the mean of 1 − cosine to its source images, before any projection
    names: Tensor  # the cosine to each class's name, or zeros


class Evidence(NamedTuple):
    target: Seen
    counts: Tensor  # of each class's source images
    means: Tensor  # classes × views × axes
    source_scatter: Tensor  # views × axes × axes: how the images of one class differ
    target_scatter: Tensor  # the same, from pairs of target images that are each other's neighbours
    spreads: Tensor  # the distance between two source images of each class
    separable: Tensor  # the accuracy above chance of the source's means on the source, each image left out
    name_accuracy: Tensor  # the names' accuracy above chance on the source
    name_bias: Tensor  # each name's mean cosine over the source
    name_leads: Tensor  # over each class's source images, the mean lead of its name on the next best


class Lens(nn.Module):
    """From a backbone's features to `Seen`."""

    mean: Tensor
    axes: Tensor
    class_means: Tensor
    names: Tensor

    def __init__(self, widths: list[int], classes: int, axes: int) -> None:
        super().__init__()
        self.widths, width = widths, sum(widths)
        shapes = {"mean": [width], "axes": [width, axes], "class_means": [classes, width], "names": [classes, width]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def rooted(self, features: Tensor) -> Tensor:
        """A signed square root damps the few large activations. It serves ReLU and transformer features alike."""
        return unit_views(features.abs().sqrt_().copysign_(features), self.widths)

    def fit(self, source: Tensor, labels: Tensor, target: Tensor, names: Tensor | None) -> None:
        for rows, owners in zip(source.split(CHUNK), labels.split(CHUNK), strict=True):
            self.class_means.index_add_(0, owners, self.rooted(rows))
        self.class_means /= labels.bincount()[:, None]
        samples = [self.rooted(side[:: -(-len(side) // SAMPLE)]) for side in (source, target)]
        rows = torch.cat([*samples, self.class_means])
        # The source's alone: a target of one class would be centred on itself, and lose what says which class it is.
        self.mean.copy_(self.class_means.mean(0))
        for view, axes in zip((rows - self.mean).split(self.widths, 1), self.axes.split(self.widths), strict=True):
            _, lengths, found = torch.svd_lowrank(view, q=min(axes.shape[1], *view.shape), niter=1)
            axes[:, : len(lengths)] = found * (lengths > 1e-4 * lengths[0])  # axes that the data cannot fill are zero
        if names is not None:
            self.names.copy_(names)

    def project(self, rooted: Tensor) -> tuple[Tensor, Tensor]:
        centred = rooted - self.mean
        views = zip(centred.split(self.widths, 1), self.axes.split(self.widths), strict=True)
        projected = torch.stack([view @ axes for view, axes in views], 1)
        return F.normalize(projected, dim=2), projected.flatten(1).norm(dim=1) / centred.norm(dim=1).clamp_min(1e-9)

    def read(self, features: Tensor) -> Tensor:
        """Each image's cosine to each name, averaged over the views that read text."""
        if not (readers := self.names[0].square().sum()):
            return features.new_zeros(()).expand(len(features), len(self.names))
        return unit_views(features, self.widths) @ self.names.T / readers

    def glance(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """`projected` and `kept` alone."""
        return self.project(self.rooted(features))

    def forward(self, features: Tensor) -> Seen:
        parts = []
        for rows in features.split(CHUNK):
            rooted = self.rooted(rows)
            parts.append((*self.project(rooted), 1 - rooted @ self.class_means.T / len(self.widths)))
        projected, kept, distances = (torch.cat(column) for column in zip(*parts, strict=True))
        return Seen(projected, kept, distances, self.read(features))


def scatter(rows: Tensor) -> Tensor:
    return torch.einsum("nvi,nvj->vij", rows, rows)


def neighbour_differences(projected: Tensor) -> Tensor:
    """Mutual neighbours are nearly always of one class, so their differences show what does not matter in a domain."""
    points = F.normalize(projected - projected.mean(0), dim=2).flatten(1)
    near = nearest_rows(points, points, PAIRED_NEIGHBOURS + 1)[1][:, 1:]
    first, rank = (near[near] == torch.arange(len(near))[:, None, None]).any(2).nonzero(as_tuple=True)
    return projected[first] - projected[near[first, rank]]


def own_and_lead(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's score for its label, and that less the best of its others."""
    own = scores.gather(1, labels[:, None])[:, 0]
    return own, own - scores.scatter(1, labels[:, None], -torch.inf).amax(1)


def above_chance(accuracy: Tensor, classes: int, lucky: float) -> Tensor:
    """0 up to `lucky` classes' worth of right answers, and 1 for all of them."""
    return ((accuracy * classes - lucky) / (classes - lucky)).clamp(0, 1)


def separability(points: Tensor, labels: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """Images that are alone in their class cannot be tested. A typical score stands in for a few images."""
    distances, size = torch.cdist(points, means), counts[labels]
    # Leaving an image out of its class's mean moves that mean away from it by n / (n − 1).
    distances[torch.arange(len(labels)), labels] *= size / (size - 1).clamp_min(1)
    right = (distances.argmin(1) == labels)[size > 1].float()
    return (len(right) * above_chance(right.mean().nan_to_num(), len(means), 1) + 5 * 0.8) / (len(right) + 5)


def gather(lens: Lens, source: Tensor, labels: Tensor, target: Tensor) -> Evidence:
    counts, views = labels.bincount().float(), len(lens.widths)
    classes = len(counts)
    projected = torch.cat([lens.glance(rows)[0] for rows in source.split(CHUNK)])
    means = projected.new_zeros(classes, *projected.shape[1:]).index_add_(0, labels, projected) / counts[:, None, None]
    # A class's mean is as long as its images are alike. With one image, a share of the distance to others stands in.
    within = counts * (1 - lens.class_means.square().sum(1) / views)
    between = (1 - lens.class_means.mean(0).square().sum() / views) * classes / (classes - 1)

    step = -(-len(source) // (16 * CHUNK))  # a large source is tested on a sample
    names, tested = lens.read(source[::step]), labels[::step]
    weights = 1 / tested.bincount()[tested]
    name_leads = torch.zeros(classes).index_add_(0, tested, weights * own_and_lead(names, tested)[1])
    weights /= weights.sum()
    seen = lens(target)
    return Evidence(
        target=seen,
        counts=counts,
        means=means,
        source_scatter=scatter(projected - means[labels]),
        target_scatter=scatter(neighbour_differences(seen.projected[:PAIRED_IMAGES])),
        spreads=(within + 0.6 * between) / counts,
        separable=separability(projected[::step].flatten(1), tested, means.flatten(1), counts),
        # Names such as sku_0412 get a class or so right by luck.
        name_accuracy=above_chance(weights @ (names.argmax(1) == tested).float(), classes, lucky=1.5),
        name_bias=weights @ names,
        name_leads=name_leads,
    )
