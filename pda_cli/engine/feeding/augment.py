"""Cropping, flipping and normalising a whole batch of uint8 images on the device, with fixed shapes."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pda_cli.errors import PdaError
from pda_cli.runs.record import View

Transform = Callable[[Tensor], Tensor]
AREAS, RATIOS, TRIES = (0.08, 1.0), (3 / 4, 4 / 3), 10  # as torchvision's RandomResizedCrop


class Augment:
    """Takes n × side × side × 3 uint8 pixels, and gives float images in channels-last order."""

    def __init__(self, view: View, device: torch.device, flip: bool = False, crop: str = "fixed") -> None:
        self.size, self.whole, self.flip, self.crop = view.image_size, view.whole, flip, crop
        mean, std = torch.tensor(view.mean), torch.tensor(view.std)
        # Spelled out for a whole row of pixels, because a last dimension of 3 does not vectorise.
        self.scale = (1 / (255 * std)).repeat(self.size).to(device)
        self.shift = (-mean / std).repeat(self.size).to(device)

    def centre(self, pixels: Tensor) -> Tensor:
        """What is scored: the middle of each image, or all of it."""
        if not self.whole:
            return self._normalise(self._middle(pixels))
        boxes = F.pad(torch.full((len(pixels), 2), float(pixels.shape[1]), device=pixels.device), (2, 0))
        return self._normalise(resized_crops(pixels, boxes, self.size))

    def random(self, pixels: Tensor, index: Tensor, transform: Transform | None = None) -> Tensor:
        """A training crop of each of `pixels[index]`, and then its transform."""
        if self.crop == "resized":
            crops = resized_crops(pixels[index], random_boxes(len(index), pixels.shape[1], pixels.device), self.size)
        else:
            crops = self._fixed(pixels, index) if self.crop == "fixed" else self._middle(pixels[index])
        if self.flip:
            crops = _flip_some(crops)
        return self._normalise(_transformed(crops, transform) if transform else crops)

    def _middle(self, pixels: Tensor) -> Tensor:
        start = (pixels.shape[1] - self.size) // 2
        return pixels[:, start : start + self.size, start : start + self.size]

    def _fixed(self, pixels: Tensor, index: Tensor) -> Tensor:
        side, size, device = pixels.shape[1], self.size, pixels.device
        top, left = torch.randint(side - size + 1, (2, len(index), 1), device=device)
        # A crop's row is a run of adjacent bytes, so one gather of rows both picks the images and crops them.
        runs = pixels.view(-1).unfold(0, 3 * size, 3)
        starts = (index[:, None] * side + top + torch.arange(size, device=device)) * side + left
        return _gather_rows(runs, starts.flatten()).view(-1, size, size, 3)

    def _normalise(self, crops: Tensor) -> Tensor:
        rows = crops.flatten(2).float()
        return torch.addcmul(self.shift, rows, self.scale, out=rows).view(crops.shape).permute(0, 3, 1, 2)


def random_boxes(count: int, side: int, device: torch.device) -> Tensor:
    """Rows of left, top, width and height: the first of several tries that fits, or else the whole image."""
    area = torch.empty(count, TRIES, 1, device=device).uniform_(*AREAS)
    stretch = torch.empty_like(area).uniform_(*map(math.log, RATIOS)).exp()
    tries = (side * (area * torch.cat([stretch, 1 / stretch], 2)).sqrt()).round().clamp_min(1)
    tries = F.pad(tries, (0, 0, 0, 1), value=side)
    first = (tries <= side).all(2).int().argmax(1)
    sizes = tries.take_along_dim(first[:, None, None], 1)[:, 0]
    return torch.cat([(torch.rand_like(sizes) * (side - sizes + 1)).floor(), sizes], 1)


def resized_crops(pixels: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Each image's box, resized bilinearly to size × size."""
    corners, sizes = boxes[:, :2, None], boxes[:, 2:, None]
    centres = (torch.arange(size, device=pixels.device) + 0.5) * sizes / size - 0.5
    x, y = ((corners + centres.clamp_min(0).minimum(sizes - 1)) * (2 / (pixels.shape[1] - 1)) - 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), 3)
    crops = F.grid_sample(pixels.permute(0, 3, 1, 2).float(), grid, align_corners=True)
    return crops.round_().permute(0, 2, 3, 1).to(torch.uint8, memory_format=torch.contiguous_format)


def _flip_some(crops: Tensor) -> Tensor:
    mirrored = crops.permute(0, 3, 1, 2).flip(3).permute(0, 2, 3, 1)
    chosen = torch.rand(len(crops), device=crops.device) < 0.5
    if not crops.is_cpu:
        return torch.where(chosen[:, None, None, None], mirrored, crops)
    for image in chosen.nonzero()[:, 0].tolist():  # whole-image copies beat an elementwise choice
        crops[image] = mirrored[image]
    return crops


def _transformed(crops: Tensor, transform: Transform) -> Tensor:
    """One image at a time, because torchvision draws its random numbers once for a whole batch."""
    images = crops.permute(0, 3, 1, 2)
    results = [transform(image) for image in images]
    if any(result.shape != images.shape[1:] or result.dtype != torch.uint8 for result in results):
        raise PdaError(
            f"A view's transform must keep each image uint8 and 3 × {len(crops[0])} × {len(crops[0])}. "
            "Leave out ToDtype and Normalize, and give crops the size settings.image_size."
        )
    return torch.stack([result.permute(1, 2, 0) for result in results])


def _gather_rows(runs: Tensor, starts: Tensor) -> Tensor:
    # On a CPU, torch either copies the whole overlapping view first or moves a byte at a time.
    return torch.from_numpy(runs.numpy()[starts.numpy()]) if runs.is_cpu else runs[starts]
