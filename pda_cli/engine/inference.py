"""Loading a finished run's model, and labelling images with it. Nothing here writes to the run."""

from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from pda_cli.data.catalogue import CUSTOM
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import join_classes, read_domain, refuse_strangers
from pda_cli.data.folders import Item
from pda_cli.data.pixels import stored_size, to_square
from pda_cli.data.splits import Task, choose_classes
from pda_cli.engine.augment import Augment
from pda_cli.engine.checkpoints import load_tensors
from pda_cli.engine.device import describe_device, find_device, prepare, threads
from pda_cli.engine.inputs import load_inputs, standardise_features
from pda_cli.engine.journal import to_predictions
from pda_cli.engine.loop import run_network
from pda_cli.engine.plan import Images
from pda_cli.errors import PdaError, UsageError
from pda_cli.methods.base import Problem
from pda_cli.methods.registry import METHODS, find_method
from pda_cli.models.backbones import Backbone
from pda_cli.models.network import Network
from pda_cli.runs.folder import MODEL, Run
from pda_cli.runs.scoring import Predictions


class Classifier(nn.Module):
    """A run's whole model: preprocessed images in, logits over `classes` out."""

    def __init__(self, network: Network, backbone: Backbone, classes: list[str]) -> None:
        super().__init__()
        self.network = network
        self.classes = classes
        self._augment = Augment(backbone, False, torch.device("cpu"))

    def preprocess(self, image: Image.Image) -> Tensor:
        """3 × size × size, exactly as the run scored its target."""
        pixels = torch.tensor(to_square(image, stored_size(self._augment.size)))
        return self._augment.centre(pixels[None])[0]

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).logits


def _backbone(run: Run, weights: Path | None) -> Backbone:
    backbone = Backbone(**run.record["backbone"])
    return replace(backbone, weights_file=str(weights)) if weights else backbone


def _saved_network(run: Run, method: str | None) -> Network:
    """A `head` run's has no backbone. A run folder never causes code to run: a plug-in's own head must be named."""
    record = run.record
    if not (name := record["head"] if record["head"] in METHODS else method):
        raise UsageError(
            f"This run's head is built by a plug-in. Name its file with --method, as in {record['method']}."
        )
    entry = find_method(name)
    if not record["head"] and entry.source_digest != record["plugin"]:
        raise PdaError(f"{method} is not the file that trained this run: it has been edited, or is another method.")
    fields = entry.cls.settings_type().model_fields
    settings = entry.cls.settings_type()(**{key: value for key, value in record["settings"].items() if key in fields})
    backbone = _backbone(run, None).architecture() if record["tune"] == "full" else None
    network = entry.cls.build_network(backbone, settings, Problem(**record["problem"]))
    load_tensors(run.path / MODEL, network.state_dict())
    return network.eval()


def load_classifier(run: Run, method: str | None = None, weights: Path | None = None) -> Classifier:
    network, backbone = _saved_network(run, method), _backbone(run, weights)
    if network.backbone is None:
        network.backbone = backbone.load()[0]
    return Classifier(network, backbone, run.record["source_classes"]).eval()


def label_images(
    run: Run, images: Images, device_name: str | None = None, method: str | None = None, weights: Path | None = None
) -> Predictions:
    settings = run.record["settings"]
    device = describe_device(find_device(device_name), settings["precision"])
    prepare(device)
    network = _saved_network(run, method).to(device.place)
    network.dtype = device.dtype
    inputs = load_inputs(images.paths, images.digests, _backbone(run, weights), run.record["tune"], False, device)
    with threads(settings["threads"]):
        if network.standardise:
            standardise_features(inputs, network.standardise)
        (logits,) = run_network(network, inputs, range(len(images.paths)), "logits")
    return to_predictions(logits, run.record["source_classes"], images.paths, images.labels)


def own_target(run: Run) -> Images:
    """The images that the run was scored on, as they were then."""
    images = Images(**run.images()["target"])
    now = digest_files(images.paths)
    if now == images.digests:
        return images
    found = dict(zip(now, images.paths, strict=True))
    if run.record["benchmark"] != CUSTOM:  # the data set may live elsewhere on this machine
        paths = [item.path for item in read_domain(run.record["target"]).items]
        found = dict(zip(digest_files(paths), paths, strict=True))
    if lost := [path for path, digest in zip(images.paths, images.digests, strict=True) if digest not in found]:
        raise PdaError(
            f"{len(lost)} of the run's target images have moved or changed, such as {lost[0]}. "
            "To score a folder as it is now, give it with --on."
        )
    return images._replace(paths=[found[digest] for digest in images.digests])


def other_target(
    run: Run, on: str, target_classes: str | None, unlabelled: bool = False, root: Path | None = None
) -> Images:
    """By default: of a named domain, the classes of the run's own target; of a path, every image."""
    domain, classes = read_domain(on, labelled=not unlabelled, root=root), run.record["source_classes"]
    joined = join_classes(domain, classes)
    available = standard = domain.classes
    if domain.dataset and joined:
        available, own = list(joined), set(run.record["target_classes"])
        standard = [name for name in available if joined[name] in own] or available
    chosen = set(choose_classes(Task("", on, target_classes), available, standard, joined)[0])
    refuse_strangers(domain, sorted(chosen - set(joined)), classes)
    kept = [item for item in domain.items if item.label is None or item.label in chosen]
    return Images.of([Item(path, None if unlabelled or label is None else joined[label]) for path, label in kept])


def unlabelled_images(path: str, root: Path | None = None) -> Images:
    """An image, a folder at any depth, a list file or a domain's name."""
    return Images.of([Item(item.path, None) for item in read_domain(path, labelled=False, root=root).items])
