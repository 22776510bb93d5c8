"""Building a run's network again, and filling it with the weights that were saved."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from pda_cli.data.pixels import to_square
from pda_cli.engine.checkpoints import load_tensors
from pda_cli.engine.feeding.augment import Augment
from pda_cli.engine.feeding.tabular import Placed
from pda_cli.errors import PdaError, UsageError
from pda_cli.methods.base import Method, Problem
from pda_cli.methods.lookup.registry import METHODS, find_method
from pda_cli.methods.settings import Settings
from pda_cli.methods.sieve import format1
from pda_cli.models import backbones
from pda_cli.models.network import Joined, Network
from pda_cli.runs.folder import MODEL, Run
from pda_cli.runs.record import FEATURES, FORMAT1_SIEVE, Backbone, Record


class Classifier(nn.Module):
    """A run's whole model: preprocessed images in, logits over `classes` out."""

    def __init__(self, network: Network, backbone: Backbone, classes: list[str]) -> None:
        super().__init__()
        self.network = network
        self.classes = classes
        self._views = [(view, Augment(view, torch.device("cpu"))) for view in backbone.views if view.name != FEATURES]

    def preprocess(self, image: Image.Image) -> Tensor:
        """Channels × size × size, three channels for each view, as the run scored its target."""
        # The largest first, because the first use settles the size at which a JPEG decodes.
        sizes = sorted({(view.side, view.interpolation) for view, _ in self._views}, reverse=True)
        pixels = {size: torch.tensor(to_square(image, *size))[None] for size in sizes}
        return torch.cat([augment.centre(pixels[view.side, view.interpolation])[0] for view, augment in self._views])

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).logits


def _settings(cls: type[Method], values: dict[str, object]) -> Settings:
    """Only those that shape a network are needed, so the others, which may be a plug-in's own, are not checked."""
    kind = cls.settings_type()
    return kind.model_construct(**{key: value for key, value in values.items() if key in kind.model_fields})  # type: ignore[arg-type]


def _backbone(record: Record) -> nn.Module | None:
    return None if record.frozen else backbones.architecture(record.backbone.views[0])


def built_in_network(record: Record) -> Network:
    """With arbitrary weights."""
    cls = find_method(str(record.head)).cls
    settings = _settings(cls, record.start.settings if record.start else record.settings)
    return cls.build_network(_backbone(record), settings, Problem.of(record))


def _blank_network(record: Record, method: str | type | None) -> Network:
    """A run folder never causes code to run: a plug-in's own network must be named."""
    if record.head == FORMAT1_SIEVE:
        return format1.build_network(record)
    entry = find_method(method) if method and record.plugin else None
    if not (entry and entry.plugin and entry.plugin.accepts(record.plugin)):
        if record.head in METHODS:
            return built_in_network(record)
        if entry:
            raise PdaError(
                f"{entry.name} is not the code that trained this run: it, or a file that it imports, has been edited. "
                "The run's folder may hold that code, in plugin/."
            )
        raise UsageError(f"This run's network is built by a plug-in. Name it with --method, as in {record.method}.")
    if record.start and record.head:
        return built_in_network(record)
    fields, problem = entry.cls.settings_type().model_fields, Problem.of(record)
    settings = entry.cls.settings_type()(**{key: value for key, value in record.settings.items() if key in fields})
    return entry.cls(entry.cls.build_network(_backbone(record), settings, problem), settings, problem).scored_network()


def saved_network(run: Run, method: str | type | None) -> Network:
    """A `head` run's has no backbone."""
    with torch.random.fork_rng(devices=[]):
        network = _blank_network(run.record, method)
    load_tensors(run.whole_file(MODEL), network)
    return network.eval()


def load_classifier(run: Run, method: str | type | None = None, weights: Path | None = None) -> Classifier:
    network, backbone = saved_network(run, method), run.record.backbone.at(weights)
    if backbone.name == FEATURES:
        network.backbone = Placed(backbone.views[0])
    elif network.backbone is None:
        modules = [backbones.load(view).module for view in backbone.views]
        network.backbone = modules[0] if len(modules) == 1 else Joined(modules)
    return Classifier(network, backbone, run.record.source_classes).eval()
