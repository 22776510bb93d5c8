"""A frozen backbone's features, computed once for each image and cached."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from pda_cli.console import say
from pda_cli.data import pixels
from pda_cli.data.store import Store
from pda_cli.engine.augment import Augment
from pda_cli.engine.device import Device
from pda_cli.errors import PdaError
from pda_cli.files import locked
from pda_cli.models.backbones import Backbone
from pda_cli.models.network import run_backbone

SHARD = 256  # images in a cache file, and so the most that an interruption loses


def load_features(backbone: Backbone, device: Device, paths: Sequence[str], digests: Sequence[str]) -> Tensor:
    """A row for each image, on the host."""
    if (needed := 4 * len(paths) * backbone.width) > psutil.virtual_memory().total:
        raise PdaError(
            f"The features of {len(paths):,} images need {needed / 2**30:.0f} GiB of memory. Use --tune full."
        )
    store = Store("features", backbone.key(), device.type, device.precision, pixels.REVISION)
    features = np.empty((len(paths), backbone.width), dtype=np.float32)
    missing: dict[str, list[int]] = {}
    for index, digest in enumerate(digests):
        missing.setdefault(digest, []).append(index)

    def fill(found: Sequence[str], rows: np.ndarray) -> None:
        places = [missing.pop(digest) for digest in found]
        features[[index for place in places for index in place]] = rows.repeat([len(place) for place in places], 0)

    for found, rows in store.read(list(missing)):
        fill(found, rows)
    if missing:
        with locked(store.folder / ".lock", "the same features"):
            for found, rows in store.read(list(missing)):  # whoever held the lock may have made them
                fill(found, rows)
            for found, rows in _extract(backbone, device, paths, dict(missing)):
                store.write(found, rows)
                fill(found, rows)
    return torch.from_numpy(features)


def for_inference(module: nn.Module) -> nn.Module:
    """Channels-last, with each batch norm folded into its convolution."""
    module.eval()
    if any(type(layer) is nn.BatchNorm2d for layer in module.modules()):
        from torch.fx.experimental.optimization import fuse

        try:
            module = fuse(module)
        except Exception:  # a model that cannot be traced gives the same features, a little slower
            say("Batch norm cannot be folded in this backbone.")
    return module.to(memory_format=torch.channels_last)


def _extract(
    backbone: Backbone, device: Device, paths: Sequence[str], missing: dict[str, list[int]]
) -> Iterator[tuple[list[str], np.ndarray]]:
    if not missing:
        return
    say(f"Computing {backbone.name} features for {len(missing):,} images. They are cached for later runs.")
    module = for_inference(backbone.load()[0]).to(device.place)
    augment = Augment(backbone, False, device.place)
    side = pixels.stored_size(backbone.image_size)
    # Batches have one shape, padded if need be, so an image's features never depend on its company.
    batch = np.zeros((16 if device.type == "cpu" else 128, side, side, 3), dtype=np.uint8)
    images = pixels.decode_all([paths[places[0]] for places in missing.values()], side, "Features")
    digests = list(missing)
    try:
        for start in range(0, len(digests), SHARD):
            shard, parts = digests[start : start + SHARD], []
            for offset in range(0, len(shard), len(batch)):
                count = min(len(batch), len(shard) - offset)
                np.stack(list(islice(images, count)), out=batch[:count])
                with torch.inference_mode():
                    parts.append(run_backbone(module, augment.centre(device.put(batch)), device.dtype)[:count])
            rows = torch.cat(parts).cpu().numpy()
            if not np.isfinite(rows).all():
                raise PdaError(
                    f"{backbone.name} gave non-finite features. Check its weights, or --set precision=float32."
                )
            yield shard, rows
        next(images, None)  # lets it close its progress bar
    except pixels.UnreadableError:
        # Identical files were decoded once, but each must be named.
        pixels.refuse_unreadable([paths[index] for digest in digests[start:] for index in missing[digest]])
        raise
