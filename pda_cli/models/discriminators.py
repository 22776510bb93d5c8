"""SAN's discriminators, one for each class, as a single module with two kernels."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pda_cli.models.layers import Dropout, Init, last_deviation, start


class StackedLinear(nn.Module):
    """K linear layers of one shape."""

    def __init__(self, count: int, inputs: int, outputs: int, init: Init = "torch", deviation: float = 0.01) -> None:
        super().__init__()
        bound = inputs**-0.5  # as nn.Linear
        self.weight = nn.Parameter(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, outputs).uniform_(-bound, bound))
        start(self.weight, self.bias, init, inputs, outputs, deviation)
        # A lazy optimiser sets this. It gives those layers' weights as tensors of their own, so idle ones cost nothing.
        self.lend: Callable[[list[int]], list[Tensor]] | None = None

    def forward(self, x: Tensor) -> Tensor:
        """Every layer on its own rows: K × n × inputs."""
        return torch.baddbmm(self.bias[:, None], x, self.weight)

    def routed(self, x: Tensor, owner: Tensor, layers: list[int], counts: list[int]) -> Tensor:
        """Row i through layer `owner[i]`. The rows are sorted by owner, `counts[j]` of them for `layers[j]`."""
        weights = self.lend(layers) if self.lend else self.weight[layers].unbind()
        products = [rows @ weight for weight, rows in zip(weights, x.split(counts), strict=True)]
        return torch.cat(products) + self.bias.index_select(0, owner)


class ClassDiscriminators(nn.Module):
    """`forward` gives Σ_k Σ_i weights[i, k] · BCE(D_k(features[i]), domains[i]).

    The static kernel runs every pair, with fixed shapes, for a GPU. The routed kernel runs only the pairs whose
    weight is over `threshold`: about one in K once the classifier is confident.
    """

    def __init__(
        self,
        classes: int,
        width: int,
        hidden: Sequence[int],
        routed: bool,
        threshold: float = 1e-4,
        dropout: float = 0.5,
        init: Init = "torch",
    ) -> None:
        super().__init__()
        sizes = [width, *hidden]
        self.hidden = nn.ModuleList(StackedLinear(classes, a, b, init) for a, b in pairwise(sizes))
        self.last = StackedLinear(classes, sizes[-1], 1, init, last_deviation(hidden))
        self.dropout = Dropout(dropout)
        self.routed = routed
        self.threshold = threshold

    def forward(self, features: Tensor, weights: Tensor, domains: Tensor) -> Tensor:
        return (self._routed if self.routed else self._static)(features, weights, domains)

    def _static(self, features: Tensor, weights: Tensor, domains: Tensor) -> Tensor:
        x = features.expand(weights.shape[1], -1, -1)
        for layer in self.hidden:
            x = self.dropout(layer(x).relu())
        logits = self.last(x)[..., 0].T
        return F.binary_cross_entropy_with_logits(logits, domains[:, None].expand_as(logits), weights, reduction="sum")

    def _routed(self, features: Tensor, weights: Tensor, domains: Tensor) -> Tensor:
        owner, row = (self.threshold < weights.T).nonzero(as_tuple=True)
        if not len(row):
            return 0 * (features.sum() + weights.sum())  # keeps a NaN visible
        layers, counts = (part.tolist() for part in owner.unique_consecutive(return_counts=True))
        x = features.index_select(0, row)
        for layer in self.hidden:
            assert isinstance(layer, StackedLinear)
            x = self.dropout(layer.routed(x, owner, layers, counts).relu())
        weight, bias = self.last.weight[..., 0].index_select(0, owner), self.last.bias[:, 0].index_select(0, owner)
        logits = (x * weight).sum(1) + bias
        return F.binary_cross_entropy_with_logits(logits, domains[row], weights[row, owner], reduction="sum")
