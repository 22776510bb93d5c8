"""A frozen backbone's features of images and of class names, each computed once and cached."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pda_cli.console import say
from pda_cli.data import pixels
from pda_cli.data.images import Images
from pda_cli.data.store import Store
from pda_cli.data.words import class_words
from pda_cli.engine.device import Device
from pda_cli.engine.feeding.augment import Augment
from pda_cli.engine.feeding.tabular import placed
from pda_cli.errors import PdaError
from pda_cli.files import fingerprint, locked, unless_read_only
from pda_cli.models import backbones
from pda_cli.models.image_text import embed_texts
from pda_cli.models.network import run_backbone
from pda_cli.runs.record import FEATURES, Backbone, View

SHARD = 256  # images in a cache file, and so the most that an interruption loses
PROMPTS = ["a photo of a {}.", "a picture of the {}.", "a drawing of a {}."]  # a name's embedding is their mean


def features_of(backbone: Backbone, device: Device, *sides: Images) -> Tensor:
    """The sides' rows, one side after another: a matrix's own, or the backbone's of images."""
    if not any(side.matrix for side in sides):
        paths, digests = [p for side in sides for p in side.paths], [d for side in sides for d in side.digests]
        return load_features(backbone, device, paths, digests)
    parts = [_matrix_rows(backbone, side) if side.matrix else features_of(backbone, device, side) for side in sides]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _matrix_rows(backbone: Backbone, images: Images) -> Tensor:
    assert images.matrix
    rows, view = torch.from_numpy(images.matrix.take(images.paths)), backbone.views[0]
    return placed(rows, view) if view.name == FEATURES else rows


def load_features(backbone: Backbone, device: Device, paths: Sequence[str], digests: Sequence[str]) -> Tensor:
    """A row for each image, on the host, with the views side by side."""
    if (needed := 4 * len(paths) * backbone.width) > psutil.virtual_memory().total:
        raise PdaError(
            f"The features of {len(paths):,} images need {needed / 2**30:.0f} GiB of memory. Use --tune full."
        )
    features = torch.empty(len(paths), backbone.width)
    for view, columns in zip(backbone.views, features.split([view.width for view in backbone.views], 1), strict=True):
        _fill_view(columns.numpy(), view, device, paths, digests)
    return features


def _fill_view(features: np.ndarray, view: View, device: Device, paths: Sequence[str], digests: Sequence[str]) -> None:
    store = Store("features", view.key(), device.type, device.precision, pixels.REVISION)
    missing: dict[str, list[int]] = {}
    for index, digest in enumerate(digests):
        missing.setdefault(digest, []).append(index)

    def fill(found: Sequence[str], rows: np.ndarray) -> None:
        places = [missing.pop(digest) for digest in found]
        features[[index for place in places for index in place]] = rows.repeat([len(place) for place in places], 0)

    for found, rows in store.read(list(missing)):
        fill(found, rows)
    if missing:
        with ExitStack() as stack:
            with unless_read_only():
                stack.enter_context(locked(store.folder / ".lock", "the same features"))
            for found, rows in store.read(list(missing)):  # whoever held the lock may have made them
                fill(found, rows)
            for found, rows in _extract(view, device, paths, dict(missing)):
                store.write(found, rows)
                fill(found, rows)


def load_names(backbone: Backbone, classes: list[str]) -> Tensor | None:
    """A row for each class, laid out as features are, with zeros in the views that read no text. None if none does."""
    if not any(view.text for view in backbone.views):
        return None
    words = class_words(classes)
    return torch.cat(
        [_embed_words(view, words) if view.text else torch.zeros(len(words), view.width) for view in backbone.views], 1
    )


def _embed_words(view: View, words: list[str]) -> Tensor:
    store, keys = Store("names", view.name, view.digest, PROMPTS), {text: fingerprint(text) for text in words}
    known = store.get(list(keys.values()))
    if new := [text for text, key in keys.items() if key not in known]:
        prompts = [prompt.format(text) for text in new for prompt in PROMPTS]
        embedded = embed_texts(view.name, backbones.load(view).image_text, prompts)
        rows = F.normalize(embedded.view(len(new), len(PROMPTS), -1).mean(1), dim=1).numpy()
        store.write([keys[text] for text in new], rows)
        known |= {keys[text]: row for text, row in zip(new, rows, strict=True)}
    return torch.from_numpy(np.stack([known[keys[text]] for text in words]))


def for_inference(module: nn.Module) -> nn.Module:
    """With each batch norm folded into its convolution."""
    module.eval()
    if any(type(layer) is nn.BatchNorm2d for layer in module.modules()):
        from torch.fx.experimental.optimization import fuse

        try:
            module = fuse(module)
        except Exception:  # a model that cannot be traced gives the same features, a little slower
            say("Batch norm cannot be folded in this backbone.")
    return module


def _extract(
    view: View, device: Device, paths: Sequence[str], missing: dict[str, list[int]]
) -> Iterator[tuple[list[str], np.ndarray]]:
    if not missing:
        return
    say(f"Computing {view.name} features for {len(missing):,} images. They are cached for later runs.")
    module = device.adopt(for_inference(backbones.load(view).module))
    augment = Augment(view, device.place)
    # Batches have one shape, padded if need be, so an image's features never depend on its company.
    batch = np.zeros((16 if device.type == "cpu" else 128, view.side, view.side, 3), dtype=np.uint8)
    images = pixels.decode_all(
        [paths[places[0]] for places in missing.values()], view.side, view.interpolation, "Features"
    )
    digests = list(missing)
    for start in range(0, len(digests), SHARD):
        shard, parts = digests[start : start + SHARD], []
        for offset in range(0, len(shard), len(batch)):
            count = min(len(batch), len(shard) - offset)
            np.stack(list(islice(images, count)), out=batch[:count])
            with torch.inference_mode():
                parts.append(run_backbone(module, augment.centre(device.put(batch)), device.dtype)[:count])
        rows = torch.cat(parts).cpu().numpy()
        if not np.isfinite(rows).all():
            raise PdaError(f"{view.name} gave non-finite features. Check its weights, or --set precision=float32.")
        yield shard, rows
    next(images, None)  # lets it close its progress bar
