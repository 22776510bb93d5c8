"""What the network is fed: cached features, pixels held on the device, or files streamed from disk.

Each kind answers the same two calls, so the loop does not know which it has.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
import psutil
import torch
from torch import Tensor

from pda_cli.console import say
from pda_cli.data.digests import check_readable
from pda_cli.data.pixels import ahead, cores, decode, decode_all, stored_size
from pda_cli.engine.augment import Augment
from pda_cli.engine.device import Device
from pda_cli.engine.features import load_features
from pda_cli.models.backbones import Backbone
from pda_cli.models.layers import Standardise

HOST_PIXEL_BYTES = 3 * 2**30
PREFETCH = 3  # batches


class Inputs(Protocol):
    def training(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """Augmented inputs for each array of indices. Random numbers are drawn only as each is asked for."""

    def in_order(self, span: range) -> Iterator[Tensor]:
        """Unaugmented inputs, in chunks."""


def _chunks(span: range, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, span.stop)) for start in span[::size])


def _image_chunk(device: Device) -> int:
    return 32 if device.type == "cpu" else 128


def _room(device: Device) -> float:
    """Bytes of inputs that may be kept on the device."""
    if device.type == "cuda":
        return 0.4 * torch.cuda.mem_get_info(device.place)[0]
    return min(HOST_PIXEL_BYTES, 0.4 * psutil.virtual_memory().available)


class Features:
    def __init__(self, features: Tensor, device: Device) -> None:
        self.device = device
        self.resident = device.type == "cpu" or features.nbytes <= _room(device)
        self.features = features.to(device.place) if self.resident else features

    def training(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        for index in batches:
            yield (
                self.features.index_select(0, self.device.put(index))
                if self.resident
                else self.device.put(self.features[index])
            )

    def in_order(self, span: range) -> Iterator[Tensor]:
        return (self.features[chunk].to(self.device.place) for chunk in _chunks(span, 4096))


class Pixels:
    def __init__(self, pixels: Tensor, augment: Augment, device: Device) -> None:
        self.pixels, self.augment, self.device = pixels, augment, device

    def training(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return (self.augment.random(self.pixels, self.device.put(index)) for index in batches)

    def in_order(self, span: range) -> Iterator[Tensor]:
        return (self.augment.centre(self.pixels[chunk]) for chunk in _chunks(span, _image_chunk(self.device)))


class Stream:
    """Decodes the original files a few batches ahead, and writes nothing."""

    def __init__(self, paths: Sequence[str], augment: Augment, device: Device) -> None:
        self.paths, self.augment, self.device = paths, augment, device

    def _decoded(self, batches: Iterable[Sequence[str]]) -> Iterator[Tensor]:
        read = partial(decode, size=stored_size(self.augment.size))
        with ThreadPoolExecutor(cores()) as pool:
            yield from map(
                self.device.put, ahead(lambda paths: np.stack(list(pool.map(read, paths))), batches, 2, PREFETCH)
            )

    def training(self, batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        for pixels in self._decoded([self.paths[i] for i in index] for index in batches):
            yield self.augment.random(pixels, torch.arange(len(pixels), device=pixels.device))

    def in_order(self, span: range) -> Iterator[Tensor]:
        return map(
            self.augment.centre, self._decoded(self.paths[chunk] for chunk in _chunks(span, _image_chunk(self.device)))
        )


def load_inputs(
    paths: Sequence[str], digests: Sequence[str], backbone: Backbone, tune: str, flip: bool, device: Device
) -> Inputs:
    """Every unreadable image is named here, before any training."""
    if tune == "head":
        return Features(load_features(backbone, device, paths, digests), device)
    augment, side = Augment(backbone, flip, device.place), stored_size(backbone.image_size)
    pixels = _resident_pixels(tuple(paths), tuple(digests), side, device)
    if pixels is not None:
        return Pixels(pixels, augment, device)
    say(f"{len(paths):,} images do not fit in memory, so they are read from their files as they are needed.")
    check_readable(paths, digests)
    return Stream(paths, augment, device)


def standardise_features(inputs: Inputs, standardise: Standardise) -> None:
    """Once and in place, instead of at every step."""
    assert isinstance(inputs, Features)
    for chunk in inputs.features.split(4096):
        chunk.copy_(standardise(chunk))


@lru_cache(maxsize=1)  # a sweep's runs on one task decode once; the digests are in the key so that none is stale
def _resident_pixels(paths: tuple[str, ...], digests: tuple[str, ...], side: int, device: Device) -> Tensor | None:
    if 3 * side * side * len(paths) > _room(device):
        return None
    pixels = torch.empty(len(paths), side, side, 3, dtype=torch.uint8, device=device.place)
    for index, image in enumerate(decode_all(paths, side)):
        pixels[index] = torch.tensor(image)
    return pixels
