"""What the network is fed: cached features, pixels held on the device, or files streamed from disk.

Each kind answers the same two calls, so the loop does not know which it has.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Protocol

import numpy as np
import psutil
import torch
from torch import Tensor

from pda_cli.console import say
from pda_cli.data.images import Images
from pda_cli.data.pixels import ahead, cores, decode, decode_all
from pda_cli.data.reading import check_readable
from pda_cli.engine.device import Device
from pda_cli.engine.feeding.augment import Augment, Transform
from pda_cli.engine.feeding.features import features_of
from pda_cli.models.layers import Standardise
from pda_cli.runs.record import Backbone, View

HOST_PIXEL_BYTES = 3 * 2**30
PREFETCH = 3  # batches
Rows = range | list[int]
Views = dict[str, tuple[slice, Transform]]  # further views of a batch: the rows of each, and its transform


class Inputs(Protocol):
    def training(self, batches: Iterable[np.ndarray], views: Views) -> Iterator[list[Tensor]]:
        """For each array of indices, its augmented inputs and then its views. Nothing is drawn until asked for."""

    def in_order(self, rows: Rows) -> Iterator[Tensor]:
        """Unaugmented inputs, in chunks."""


def _chunks(rows: Rows, size: int) -> Iterator[list[int]]:
    return (list(rows[start : start + size]) for start in range(0, len(rows), size))


def _image_chunk(device: Device) -> int:
    return 32 if device.type == "cpu" else 128


def _room(device: Device) -> float:
    """Bytes of inputs that may be kept on the device."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device.place) - torch.cuda.memory_allocated(device.place)
        return 0.4 * (torch.cuda.mem_get_info(device.place)[0] + cached)
    return min(HOST_PIXEL_BYTES, 0.4 * psutil.virtual_memory().available)


class Features:
    def __init__(self, features: Tensor, device: Device) -> None:
        self.device = device
        self.resident = device.type == "cpu" or features.nbytes <= _room(device)
        self.features = features.to(device.place) if self.resident else features

    def training(self, batches: Iterable[np.ndarray], views: Views) -> Iterator[list[Tensor]]:
        put = self.device.put
        for index in batches:
            yield [self.features.index_select(0, put(index)) if self.resident else put(self.features[index])]

    def in_order(self, rows: Rows) -> Iterator[Tensor]:
        return (self.features[chunk].to(self.device.place) for chunk in _chunks(rows, 4096))


def _augmented(augment: Augment, pixels: Tensor, index: Tensor, views: Views) -> list[Tensor]:
    plain = augment.random(pixels, index)
    return [plain, *(augment.random(pixels, index[rows], transform) for rows, transform in views.values())]


class Pixels:
    def __init__(self, pixels: Tensor, augment: Augment, device: Device) -> None:
        self.pixels, self.augment, self.device = pixels, augment, device

    def training(self, batches: Iterable[np.ndarray], views: Views) -> Iterator[list[Tensor]]:
        return (_augmented(self.augment, self.pixels, self.device.put(index), views) for index in batches)

    def in_order(self, rows: Rows) -> Iterator[Tensor]:
        return (self.augment.centre(self.pixels[chunk]) for chunk in _chunks(rows, _image_chunk(self.device)))


class Stream:
    """Decodes the original files a few batches ahead, and writes nothing."""

    def __init__(self, paths: Sequence[str], view: View, augment: Augment, device: Device) -> None:
        self.paths, self.view, self.augment, self.device = paths, view, augment, device

    def _decoded(self, batches: Iterable[Iterable[int]]) -> Iterator[Tensor]:
        def read(index: int) -> np.ndarray:
            return decode(self.paths[index], self.view.side, self.view.interpolation)

        with ThreadPoolExecutor(cores()) as pool:
            yield from map(
                self.device.put, ahead(lambda rows: np.stack(list(pool.map(read, rows))), batches, 2, PREFETCH)
            )

    def training(self, batches: Iterable[np.ndarray], views: Views) -> Iterator[list[Tensor]]:
        for pixels in self._decoded(batches):
            yield _augmented(self.augment, pixels, torch.arange(len(pixels), device=pixels.device), views)

    def in_order(self, rows: Rows) -> Iterator[Tensor]:
        return map(self.augment.centre, self._decoded(_chunks(rows, _image_chunk(self.device))))


class Loader:
    """It keeps the last images that it decoded, so that a sweep's runs on one task decode once."""

    def __init__(self) -> None:
        self._key: object = None
        self._pixels: Tensor | None = None

    def load(
        self,
        sides: Sequence[Images],
        backbone: Backbone,
        frozen: bool,
        device: Device,
        flip: bool = False,
        crop: str = "fixed",
    ) -> Inputs:
        """Every unreadable image is named here, before any training."""
        if frozen:
            return Features(features_of(backbone, device, *sides), device)
        paths, digests = [p for side in sides for p in side.paths], [d for side in sides for d in side.digests]
        (view,) = backbone.views
        augment = Augment(view, device.place, flip, crop)
        if self._key != (key := (digests, view.side, view.interpolation, device.place)):
            self._key = self._pixels = None  # frees the old ones first
            self._pixels, self._key = _resident_pixels(paths, view, device), key
        if self._pixels is not None:
            return Pixels(self._pixels, augment, device)
        say(f"{len(paths):,} images do not fit in memory, so they are read from their files as they are needed.")
        check_readable(paths, digests)
        return Stream(paths, view, augment, device)


def standardise_features(inputs: Inputs, standardise: Standardise) -> None:
    """Once and in place, instead of at every step."""
    assert isinstance(inputs, Features)
    for chunk in inputs.features.split(4096):
        chunk.copy_(standardise(chunk))


def _resident_pixels(paths: Sequence[str], view: View, device: Device) -> Tensor | None:
    if 3 * view.side**2 * len(paths) > _room(device):
        return None
    pixels = torch.empty(len(paths), view.side, view.side, 3, dtype=torch.uint8, device=device.place)
    images = decode_all(paths, view.side, view.interpolation)
    for chunk in pixels.split(256):
        chunk.copy_(torch.from_numpy(np.stack(list(islice(images, len(chunk))))))
    next(images, None)  # lets it close its progress bar
    return pixels
