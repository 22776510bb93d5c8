"""Loading a finished run's model, and labelling images with it. Nothing here writes to the run."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from pda_cli.console import say
from pda_cli.data.catalogue import CUSTOM
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import join_classes, read_domain, refuse_strangers
from pda_cli.data.folders import Item
from pda_cli.data.images import Images
from pda_cli.data.pixels import to_square
from pda_cli.data.splits import Task, choose_classes
from pda_cli.engine.checkpoints import load_tensors
from pda_cli.engine.device import describe_device, find_device, prepare, threads
from pda_cli.engine.feeding.augment import Augment
from pda_cli.engine.feeding.inputs import load_inputs, standardise_features
from pda_cli.engine.feeding.passes import run_network
from pda_cli.engine.labelling import judge
from pda_cli.errors import PdaError, UsageError
from pda_cli.methods.base import Problem
from pda_cli.methods.lookup.registry import METHODS, find_method
from pda_cli.methods.sieve import format1
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.models import backbones
from pda_cli.models.network import Joined, Network
from pda_cli.runs.folder import JUDGE, MODEL, Run
from pda_cli.runs.record import FORMAT1_SIEVE, Backbone, Record
from pda_cli.runs.scoring import Predictions


class Classifier(nn.Module):
    """A run's whole model: preprocessed images in, logits over `classes` out."""

    def __init__(self, network: Network, backbone: Backbone, classes: list[str]) -> None:
        super().__init__()
        self.network = network
        self.classes = classes
        self._views = [(view, Augment(view, False, torch.device("cpu"))) for view in backbone.views]

    def preprocess(self, image: Image.Image) -> Tensor:
        """Channels × size × size, three channels for each view, as the run scored its target."""
        # The largest first, because the first use settles the size at which a JPEG decodes.
        sizes = sorted({(view.side, view.interpolation) for view, _ in self._views}, reverse=True)
        pixels = {size: torch.tensor(to_square(image, *size))[None] for size in sizes}
        return torch.cat([augment.centre(pixels[view.side, view.interpolation])[0] for view, augment in self._views])

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).logits


def _record(run: Run, weights: Path | None) -> Record:
    """The run's record, told where its weights are now."""
    if not weights:
        return run.record
    if len(run.record.backbone.views) > 1:
        raise UsageError("--weights holds one backbone's weights, and this run joins several. Leave it out.")
    view = run.record.backbone.views[0].model_copy(update={"weights_file": str(weights)})
    return run.record.model_copy(update={"backbone": Backbone.of([view])})


def _blank_network(record: Record, method: str | None) -> Network:
    """A run folder never causes code to run: a plug-in's own head must be named."""
    if record.head == FORMAT1_SIEVE:
        return format1.build_network(record)
    if not (name := record.head if record.head in METHODS else method):
        raise UsageError(f"This run's head is built by a plug-in. Name its file with --method, as in {record.method}.")
    entry = find_method(name)
    if not record.head and entry.source_digest != record.plugin:
        raise PdaError(f"{method} is not the file that trained this run: it has been edited, or is another method.")
    fields = entry.cls.settings_type().model_fields
    settings = entry.cls.settings_type()(**{key: value for key, value in record.settings.items() if key in fields})
    backbone = None if record.frozen else backbones.architecture(record.backbone.views[0])
    return entry.cls.build_network(backbone, settings, Problem.of(record))


def _saved_network(run: Run, method: str | None) -> Network:
    """A `head` run's has no backbone."""
    network = _blank_network(run.record, method)
    load_tensors(run.path / MODEL, network.state_dict())
    return network.eval()


def load_classifier(run: Run, method: str | None = None, weights: Path | None = None) -> Classifier:
    network, backbone = _saved_network(run, method), _record(run, weights).backbone
    if network.backbone is None:
        modules = [backbones.load(view).module for view in backbone.views]
        network.backbone = modules[0] if len(modules) == 1 else Joined(modules)
    return Classifier(network, backbone, run.record.source_classes).eval()


def label_images(
    run: Run, images: Images, device_name: str | None = None, method: str | None = None, weights: Path | None = None
) -> Predictions:
    record, rows = _record(run, weights), range(len(images.paths))
    device = describe_device(find_device(device_name), record.settings["precision"])
    prepare(device)
    network = _saved_network(run, method).to(device.place)
    network.dtype = device.dtype
    inputs = load_inputs(images.paths, images.digests, record.backbone, record.frozen, False, device)
    with threads(record.settings["threads"]):
        if network.standardise:
            standardise_features(inputs, network.standardise)
        if record.format == 1:
            say("This run is from before images were flagged as unknown, so it flags none. Train again for that.")
            return judge.unjudged(run_network(network, inputs, rows, "logits")[0], record.source_classes, images)
        _, logits, features = judge.look(record, network, inputs, rows, images, device)
        predictions = judge.unjudged(logits, record.source_classes, images)
        if isinstance(network.head, SieveHead):
            return judge.judged(predictions, network.head, features, logits)
        saved = judge.blank_judge(record)
        load_tensors(run.path / JUDGE, saved.state_dict())
        return judge.judged(predictions, saved, features, None)


def own_target(run: Run) -> Images:
    """The images that the run was scored on, as they were then."""
    images = Images(**run.images()["target"])
    now = digest_files(images.paths)
    if now == images.digests:
        return images
    found = dict(zip(now, images.paths, strict=True))
    if run.record.benchmark != CUSTOM:  # the data set may live elsewhere on this machine
        paths = [item.path for item in read_domain(run.record.target).items]
        found = dict(zip(digest_files(paths), paths, strict=True))
    if lost := [path for path, digest in zip(images.paths, images.digests, strict=True) if digest not in found]:
        raise PdaError(
            f"{len(lost)} of the run's target images have moved or changed, such as {lost[0]}. "
            "To score a folder as it is now, give it with --on."
        )
    return images._replace(paths=[found[digest] for digest in images.digests])


def other_target(
    run: Run,
    on: str,
    target_classes: str | None,
    unlabelled: bool = False,
    root: Path | None = None,
    open_set: bool = False,
) -> Images:
    """By default: of a named domain, the classes of the run's own target; of a path, every image."""
    domain, classes = read_domain(on, labelled=not unlabelled, root=root), run.record.source_classes
    joined = join_classes(domain, classes)
    available = standard = domain.classes
    if domain.dataset and joined:
        available, own = domain.classes if open_set else list(joined), set(run.record.target_classes)
        standard = [name for name in joined if joined[name] in own] or list(joined)
    chosen = set(choose_classes(Task("", on, target_classes), available, standard, joined)[0])
    if not open_set:
        refuse_strangers(domain, sorted(chosen - set(joined)), classes)
    kept = [item for item in domain.items if item.label is None or item.label in chosen]
    return Images.of(
        [Item(path, None if unlabelled or label is None else joined.get(label, label)) for path, label in kept]
    )


def unlabelled_images(path: str, root: Path | None = None) -> Images:
    """An image, a folder at any depth, a list file or a domain's name."""
    return Images.of([Item(item.path, None) for item in read_domain(path, labelled=False, root=root).items])
