"""A frozen backbone's features of images and of class names, each computed once and cached."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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
from pda_cli.methods.solvers.products import quick_products
from pda_cli.models import backbones
from pda_cli.models.image_text import embed_texts
from pda_cli.models.network import run_backbone
from pda_cli.runs.record import FEATURES, Backbone, View

SHARD = 256  # images in a cache file, and so the most that an interruption loses
PROMPTS = ["a photo of a {}.", "a picture of the {}.", "a drawing of a {}."]  # a name's embedding is their mean


def features_of(backbone: Backbone, device: Device, *sides: Images, exact: bool = True) -> Tensor:
    """The sides' rows, one side after another: a matrix's own, or the backbone's of images."""
    if not any(side.matrix for side in sides):
        paths, digests = [p for side in sides for p in side.paths], [d for side in sides for d in side.digests]
        eighths = {path: eighth for side in sides for path, eighth in side.eighths.items()}
        return load_features(backbone, device, paths, digests, exact, eighths)
    parts = [_matrix_rows(backbone, side) if side.matrix else features_of(backbone, device, side) for side in sides]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _matrix_rows(backbone: Backbone, images: Images) -> Tensor:
    assert images.matrix
    rows, view = torch.from_numpy(images.matrix.take(images.paths)), backbone.views[0]
    return placed(rows, view) if view.name == FEATURES else rows


def load_features(
    backbone: Backbone,
    device: Device,
    paths: Sequence[str],
    digests: Sequence[str],
    exact: bool = True,
    eighths: Mapping[str, np.ndarray] = {},
) -> Tensor:
    """A row for each image, on the host, with the views side by side.

    Batches have one shape, padded if need be, so that an image's features never depend on its company. Unless they
    must be so `exact`, a few images are run as they are, and not cached.
    """
    if (needed := 4 * len(paths) * backbone.width) > psutil.virtual_memory().total:
        raise PdaError(
            f"The features of {len(paths):,} images need {needed / 2**30:.0f} GiB of memory. Use --tune full."
        )
    features = torch.empty(len(paths), backbone.width)
    columns = features.split([view.width for view in backbone.views], 1)
    fillers = [Filler(view, device, digests, part.numpy()) for view, part in zip(backbone.views, columns, strict=True)]
    with ExitStack() as stack:
        for filler in sorted((filler for filler in fillers if filler.missing), key=lambda filler: filler.store.folder):
            with unless_read_only():
                stack.enter_context(locked(filler.store.folder / ".lock", "the same features"))
            filler.read()  # whoever held the lock may have made them
        # Views that lack the same images, and resize them alike, share each one's decoding.
        groups = defaultdict(list)
        for filler in fillers:
            groups[filler.view.side, filler.view.interpolation, *filler.missing].append(filler)
        for group in groups.values():
            _extract(group, device, paths, exact, eighths)
    return features


class Filler:
    """One view's columns of the features, and the images that they still lack."""

    def __init__(self, view: View, device: Device, digests: Sequence[str], columns: np.ndarray) -> None:
        self.view, self.columns = view, columns
        self.store = Store("features", view.key(), device.type, device.precision, pixels.REVISION)
        self.missing: dict[str, list[int]] = {}
        for index, digest in enumerate(digests):
            self.missing.setdefault(digest, []).append(index)
        self.read()

    def read(self) -> None:
        for found, rows in self.store.read(list(self.missing)):
            self.fill(found, rows)

    def fill(self, found: Sequence[str], rows: np.ndarray) -> None:
        places = [self.missing.pop(digest) for digest in found]
        self.columns[[index for place in places for index in place]] = rows.repeat(list(map(len, places)), 0)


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


def _runner(view: View, device: Device) -> Callable[[Tensor], Tensor]:
    """From uint8 pixels to features."""
    module, augment = device.adopt(for_inference(backbones.load(view).module)), Augment(view, device.place)
    for layer in module.modules():  # once, where autocast would convert the weights for every batch
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.to(device.dtype)
    return lambda batch: run_backbone(module, augment.centre(batch), device.dtype)


def _extract(
    group: list[Filler], device: Device, paths: Sequence[str], exact: bool, eighths: Mapping[str, np.ndarray]
) -> None:
    view, digests = group[0].view, list(group[0].missing)
    if not digests:
        return
    size = 16 if device.type == "cpu" else 128
    cached = exact or len(digests) >= size
    names = " and ".join(filler.view.name for filler in group)
    say(f"Computing {names} features for {len(digests):,} image(s)." + " They are cached for later runs." * cached)
    runners = [_runner(filler.view, device) for filler in group]
    batch = np.zeros((size if cached else len(digests), view.side, view.side, 3), dtype=np.uint8)
    files = [paths[places[0]] for places in group[0].missing.values()]
    images = pixels.decode_all(files, view.side, view.interpolation, "Features", eighths)
    for start in range(0, len(digests), SHARD):
        shard, parts = digests[start : start + SHARD], []
        for offset in range(0, len(shard), len(batch)):
            count = min(len(batch), len(shard) - offset)
            np.stack(list(islice(images, count)), out=batch[:count])
            with torch.inference_mode(), quick_products():
                held = device.put(batch)
                parts.append([run(held)[:count] for run in runners])
        for filler, chunks in zip(group, zip(*parts, strict=True), strict=True):
            if not np.isfinite(rows := torch.cat(chunks).cpu().numpy()).all():
                raise PdaError(
                    f"{filler.view.name} gave non-finite features. Check its weights, or --set precision=float32."
                )
            if cached:
                filler.store.write(shard, rows)
            filler.fill(shard, rows)
    next(images, None)  # lets it close its progress bar
