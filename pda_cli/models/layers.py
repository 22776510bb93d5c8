"""Small layers that heads and discriminators share."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Init = Literal["torch", "normal", "xavier", "kaiming"]
L = TypeVar("L", bound=nn.Linear)


def start(weight: Tensor, bias: Tensor, init: Init, inputs: int, outputs: int, deviation: float) -> None:
    """Draw normal weights, as each authors' code does, and zero the bias. `torch` leaves them as they are."""
    if init != "torch":
        deviations = {"normal": deviation, "xavier": (2 / (inputs + outputs)) ** 0.5, "kaiming": (2 / inputs) ** 0.5}
        nn.init.normal_(weight, std=deviations[init])
        nn.init.zeros_(bias)


def initialised(layer: L, init: Init, deviation: float = 0.01) -> L:
    start(layer.weight, layer.bias, init, layer.in_features, layer.out_features, deviation)
    return layer


def last_deviation(hidden: Sequence[int]) -> float:
    """Where the last layer of a discriminator starts with `normal`, in SAN's and PADA's code."""
    return 0.3 if len(hidden) > 1 else 0.01


class Dropout(nn.Module):
    """Dropout that draws one random byte per element on a CPU, where torch's own costs more than the layer it feeds.

    The rate is rounded to a multiple of 1/256.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.cutoff = min(255, round(256 * rate))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.cutoff:
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return F.dropout(x, self.cutoff / 256)
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        keep = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(self.cutoff)
        return x * keep.to(x.dtype).mul_(256 / (256 - self.cutoff))


class DroppingLinear(nn.Linear):
    """Dropout and then a linear layer, with one mask for the whole batch (Graham, Reizenstein and Robinson 2015).

    The dropped columns are then never multiplied, which at a rate of 0.5 halves the work.
    """

    def __init__(self, inputs: int, outputs: int, rate: float) -> None:
        super().__init__(inputs, outputs)
        self.kept = max(1, round(inputs * (1 - rate)))
        self.dtype = torch.float32  # of the product while training, whose rounding is small beside dropout's noise

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        kept = torch.rand(self.in_features, device=x.device).topk(self.kept, sorted=False).indices
        x, weight = x.gather(1, kept.expand(len(x), -1)), self.weight.T.index_select(0, kept)
        return self.bias.add(x.to(self.dtype) @ weight.to(self.dtype), alpha=self.in_features / self.kept)

    def store_by_columns(self) -> None:
        """The same weights, with each input's side by side in memory, so that the kept ones are copied whole."""
        self.weight.data = self.weight.data.T.contiguous().T


class FixedNorm(nn.Module):
    """Scale each row to one length."""

    def __init__(self, radius: float) -> None:
        super().__init__()
        self.radius = radius

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.radius / torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_min(1e-12))


def unit_views(x: Tensor, widths: Sequence[int]) -> Tensor:
    """Scale each view's part of each row to length 1."""
    return torch.cat([F.normalize(part, dim=1) for part in x.split(list(widths), 1)], 1)


class Standardise(nn.Module):
    """Centre frozen features' directions on the source's mean, and scale them to one length, each view alike.

    One learning rate then suits every backbone. Centring also removes the direction that all images share, along
    which an entropy or adversarial term can push a whole domain into one class.
    """

    mean: Tensor

    def __init__(self, widths: Sequence[int], length: float) -> None:
        super().__init__()
        self.widths = widths
        self.length = length / len(widths) ** 0.5
        self.register_buffer("mean", torch.zeros(sum(widths)))

    def fit(self, chunks: Iterable[Tensor]) -> None:
        sums, counts = zip(*((unit_views(chunk, self.widths).sum(0), len(chunk)) for chunk in chunks), strict=True)
        self.mean.copy_(torch.stack(sums).sum(0) / sum(counts))

    def forward(self, x: Tensor) -> Tensor:
        return self.length * unit_views(unit_views(x, self.widths) - self.mean.to(x.device), self.widths)


class UnitLinear(nn.Linear):
    """A linear layer whose weight rows have length 1, times a learned gain if one is asked for.

    With a `bound`, the bias is bound · tanh(b).
    """

    def __init__(self, width: int, classes: int, gain: bool = False, bound: float = 0.0) -> None:
        super().__init__(width, classes)
        self.gain = nn.Parameter(torch.ones(classes, 1)) if gain else None
        self.bound = bound

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = F.normalize(self.weight, dim=1), self.bound * self.bias.tanh() if self.bound else self.bias
        return F.linear(x, weight if self.gain is None else self.gain * weight, bias)


def mlp(
    width: int, hidden: Sequence[int], outputs: int = 1, dropout: float = 0.5, init: Init = "torch", norm: bool = False
) -> nn.Sequential:
    """The usual domain discriminator: each hidden layer has a ReLU, and dropout or batch norm. It gives logits."""
    sizes, layers = [width, *hidden], nn.Sequential()
    for a, b in pairwise(sizes):
        layers.append(initialised(nn.Linear(a, b), init))
        layers.extend([nn.BatchNorm1d(b), nn.ReLU()] if norm else [nn.ReLU(), Dropout(dropout)])
    return layers.append(initialised(nn.Linear(sizes[-1], outputs), init, last_deviation(hidden)))
