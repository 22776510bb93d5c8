"""Sieve's closed-form fit: estimate which classes the target holds and label it, each step helping the other.

docs/sieve.md gives the reasoning. Nothing here is n × n: memory grows with images × classes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from pda_cli.methods.neighbours import nearest_rows
from pda_cli.methods.settings import Count, Positive, Settings, Share, Weight

PCA_ROWS = 20_000
TYPICAL_CLASS = 25  # images; `neighbours` is the graph's size for classes of this size
SMOOTHING_STEPS = 6


class FitSettings(Settings):
    components: int = Field(256, ge=1, le=4096, description="principal components; at least the classes, up to 512")
    shrinkage: Positive = Field(0.3, description="how far the within-class covariance is drawn to a sphere")
    rounds: Count = Field(8, description="rounds of labelling and re-estimating")
    temperature: Positive = Field(0.06, description="of the softmax over cosines")
    anchor: Positive = Field(50.0, description="a source class mean counts as this many target images")
    neighbours: int = Field(14, ge=1, le=100, description="graph neighbours, for classes of 25 images")
    smoothing: Share = Field(0.65, description="the neighbours' share of an image's probabilities")
    closeness: Weight = Field(3.0, description="a neighbour's weight is exp(closeness · cosine)")
    one_way: Weight = Field(0.1, description="the weight of a neighbour that does not count the image as its own")
    share_prior: Weight = Field(0.7, description="the penalty on classes that get little of the target")
    fit_prior: Weight = Field(4.5, description="the penalty on classes whose target images are far from the source's")
    caution: Weight = Field(0.6, description="how fast the penalties fade as the target nears holding every class")


class Fit(NamedTuple):
    whitening: Tensor  # with `centre`, takes a projected image to the space where cosines are read
    centre: Tensor
    points: Tensor  # the target in that space
    reach: Tensor  # each point's cosine to its farthest neighbour
    prototypes: Tensor
    log_prior: Tensor
    probabilities: Tensor


def root_normalise(features: Tensor) -> Tensor:
    """A signed square root damps the few large activations. It serves ReLU and transformer features alike."""
    return F.normalize(features.abs().sqrt_().copysign_(features), dim=1)


def principal_axes(sides: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The mean and the leading axes of both domains together. Axes that the data cannot fill are zero."""
    stride = -(-sum(map(len, sides)) // PCA_ROWS)
    rows = root_normalise(torch.cat([side[::stride] for side in sides]))
    mean = rows.mean(0)
    axes = torch.svd_lowrank(rows - mean, q=min(count + 32, *rows.shape), niter=2)[2][:, :count]
    return mean, F.pad(axes, (0, count - axes.shape[1]))


def project(features: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
    return torch.cat([F.normalize((root_normalise(rows) - mean) @ axes, dim=1) for rows in features.split(8192)])


def class_sums(rows: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    return rows.new_zeros(classes, rows.shape[1]).index_add_(0, labels, rows), labels.bincount(minlength=classes)[
        :, None
    ]


def whitening_matrix(residuals: Tensor, shrinkage: float) -> Tensor:
    """Makes the spread within a class the same in every direction."""
    covariance = residuals.T @ residuals / len(residuals)
    identity = torch.eye(len(covariance))
    floor = shrinkage * covariance.diagonal().mean() + 1e-6  # one image a class has no spread at all
    return torch.linalg.solve_triangular(torch.linalg.cholesky(covariance + floor * identity), identity, upper=False).T


def neighbour_graph(points: Tensor, count: int, settings: FitSettings) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's neighbours, their weights, and the cosine to the farthest. A lone point is its own neighbour."""
    cosines, index = (part[:, len(points) > 1 :] for part in nearest_rows(points, points, count + 1))
    reach = cosines[:, -1]
    # A link that only one side makes usually leaves a small class for a large one.
    mutual = cosines >= reach[index] - 1e-5
    weights = torch.exp(settings.closeness * (cosines - cosines[:, :1])) * torch.where(mutual, 1.0, settings.one_way)
    return index.contiguous(), weights / weights.sum(1, keepdim=True).clamp_min(1e-12), reach


def smooth(own: Tensor, index: Tensor, weights: Tensor, share: float) -> Tensor:
    smoothed = own
    for _ in range(SMOOTHING_STEPS):
        smoothed = F.embedding_bag(index, smoothed, per_sample_weights=weights, mode="sum").lerp_(own, 1 - share)
    return smoothed


def presence_prior(probabilities: Tensor, points: Tensor, source_means: Tensor, settings: FitSettings) -> Tensor:
    """A log-prior that is 0 for a class that is plainly there, and falls with two signs of absence."""
    shares = probabilities.mean(0)
    typical = shares.square().sum()  # the share of a random image's class; 1 / typical counts the classes
    # It stops at a typical share, so a large class gains nothing over an ordinary one.
    small = torch.log((shares / typical).clamp(max=1) + 0.01)
    # A class that is absent can still collect images, but as a group they match it worse than others match theirs.
    fit = (F.normalize(probabilities.T @ points, dim=1) * source_means).sum(1)
    unfit = (fit - fit @ shares).clamp(max=0)
    room = (1 - 1 / (typical * len(shares))).clamp_min(0)  # the share of the classes that seem absent
    return room**settings.caution * (settings.share_prior * small + settings.fit_prior * unfit)


def most_confident(labels: Tensor, confidence: Tensor, share: float) -> Tensor:
    """Indices of the most confident `share` of each class's images."""
    order = confidence.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    counts, owner = labels.bincount(), labels[order]
    rank = torch.arange(len(order)) - (counts.cumsum(0) - counts)[owner]
    return order[rank < share * counts[owner]]


def fit(source: Tensor, labels: Tensor, target: Tensor, classes: int, settings: FitSettings) -> Fit:
    """`source` and `target` are projected features, on the CPU."""
    sums, counts = class_sums(source, labels, classes)
    means = sums / counts
    whitening = whitening_matrix(source - means[labels], settings.shrinkage)
    means, target = means @ whitening, target @ whitening

    moved = adapted = means
    log_prior, shares = torch.zeros(classes), torch.full((classes,), 1 / classes)
    for done in range(settings.rounds + 1):
        centre = moved.mean(0)
        points, prototypes = F.normalize(target - centre, dim=1), F.normalize(adapted - centre, dim=1)
        if done < 2:  # after the first round the offset and the classes' size are roughly known
            class_size = len(target) * shares.square().sum().item()
            count = round(settings.neighbours * min(class_size / TYPICAL_CLASS, 16) ** 0.3)
            index, weights, reach = neighbour_graph(points, max(1, min(count, round(class_size))), settings)
        own = torch.addmm(log_prior, points, prototypes.T, alpha=1 / settings.temperature).softmax(1)
        probabilities = smooth(own, index, weights, settings.smoothing)
        if done == settings.rounds:
            break

        log_prior = presence_prior(probabilities, points, F.normalize(moved - centre, dim=1), settings)
        # The domains' offset: the target's mean, less what the source's would be with the target's class shares.
        shares = probabilities.mean(0)
        moved = means + (target.mean(0) - shares @ means)
        confidence, guesses = probabilities.max(1)
        trusted = most_confident(guesses, confidence, 1.5 * (done + 1) / settings.rounds)
        sums, counts = class_sums(target[trusted], guesses[trusted], classes)
        adapted = (settings.anchor * moved + sums) / (settings.anchor + counts)
    return Fit(whitening, centre, points, reach, prototypes, log_prior, probabilities)
