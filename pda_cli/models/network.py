"""The classifier that every method trains: backbone → encoder → classifier."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pda_cli.models.layers import Standardise


class Output(NamedTuple):
    features: Tensor  # the backbone's
    embedding: Tensor  # the encoder's, which the classifier and the discriminators read
    logits: Tensor


class Head(nn.Module):
    """All that sits on the backbone."""

    def __init__(self, encoder: nn.Module, classifier: nn.Module, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = classifier
        self.width = width  # of the embedding

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding and the logits."""
        embedding = self.encoder(features)
        return embedding, self.classifier(embedding)


class Joined(nn.ModuleList):
    """Several backbones. Each reads its own three channels, and their features stand side by side."""

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([backbone(view) for backbone, view in zip(self, images.split(3, 1), strict=True)], 1)


class Network(nn.Module):
    """With no backbone, its input is cached features that have been through `standardise` already."""

    def __init__(self, backbone: nn.Module | None, standardise: Standardise | None, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.standardise = standardise
        self.head = head
        self.dtype = torch.float32  # of the backbone's arithmetic

    def features(self, inputs: Tensor) -> Tensor:
        if self.backbone is None:
            return inputs
        features = run_backbone(self.backbone, inputs, self.dtype)
        return self.standardise(features) if self.standardise else features

    def forward(self, inputs: Tensor) -> Output:
        features = self.features(inputs)
        return Output(features, *self.head(features))


def without_training(module: nn.Module, x: Tensor) -> Tensor:
    """`module(x)`, with gradients that reach `x` but not the module's parameters."""
    frozen = {name: parameter.detach() for name, parameter in module.named_parameters()}
    return torch.func.functional_call(module, frozen, (x,))


def run_backbone(backbone: nn.Module, images: Tensor, dtype: torch.dtype) -> Tensor:
    """Its features are float32 at any precision, and so are the losses."""
    if images.is_mps:  # as its weights are
        images = images.contiguous()
    if dtype == torch.float32:
        return backbone(images)
    with torch.autocast(images.device.type, dtype):
        return backbone(images).float()
