"""Cropping, flipping and normalising a whole batch of uint8 images on the device, with fixed shapes."""

import torch
from torch import Tensor

from pda_cli.runs.record import View


class Augment:
    """Takes n × side × side × 3 uint8 pixels, and gives float images in channels-last order."""

    def __init__(self, view: View, flip: bool, device: torch.device) -> None:
        self.size = view.image_size
        self.flip = flip
        mean, std = torch.tensor(view.mean), torch.tensor(view.std)
        # Spelled out for a whole row of pixels, because a last dimension of 3 does not vectorise.
        self.scale = (1 / (255 * std)).repeat(self.size).to(device)
        self.shift = (-mean / std).repeat(self.size).to(device)

    def centre(self, pixels: Tensor) -> Tensor:
        start = (pixels.shape[1] - self.size) // 2
        return self._normalise(pixels[:, start : start + self.size, start : start + self.size])

    def random(self, pixels: Tensor, index: Tensor) -> Tensor:
        """A random crop of each of `pixels[index]`."""
        side, size, device = pixels.shape[1], self.size, pixels.device
        top, left = torch.randint(side - size + 1, (2, len(index), 1), device=device)
        # A crop's row is a run of adjacent bytes, so one gather of rows both picks the images and crops them.
        runs = pixels.view(-1).unfold(0, 3 * size, 3)
        starts = (index[:, None] * side + top + torch.arange(size, device=device)) * side + left
        crops = _gather_rows(runs, starts.flatten()).view(-1, size, size, 3)
        if self.flip:
            mirrored = crops.permute(0, 3, 1, 2).flip(3).permute(0, 2, 3, 1)
            chosen = torch.rand(len(index), device=device) < 0.5
            if crops.is_cpu:
                for image in chosen.nonzero()[:, 0].tolist():  # whole-image copies beat an elementwise choice
                    crops[image] = mirrored[image]
            else:
                crops = torch.where(chosen[:, None, None, None], mirrored, crops)
        return self._normalise(crops)

    def _normalise(self, crops: Tensor) -> Tensor:
        rows = crops.flatten(2).float()
        return torch.addcmul(self.shift, rows, self.scale, out=rows).view(crops.shape).permute(0, 3, 1, 2)


def _gather_rows(runs: Tensor, starts: Tensor) -> Tensor:
    # On a CPU, torch either copies the whole overlapping view first or moves a byte at a time.
    return torch.from_numpy(runs.numpy()[starts.numpy()]) if runs.is_cpu else runs[starts]
