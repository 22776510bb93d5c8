"""Labelling images with a finished run's model. Nothing here writes to the run."""

from pathlib import Path

from pda_cli.console import say
from pda_cli.data.catalogue import CUSTOM
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import join_classes, read_domain, refuse_strangers
from pda_cli.data.folders import Item
from pda_cli.data.images import Images
from pda_cli.data.splits import Task, choose_classes
from pda_cli.engine.device import describe_device, find_device, prepare, threads
from pda_cli.engine.feeding.inputs import Loader, standardise_features
from pda_cli.engine.feeding.passes import run_network
from pda_cli.engine.labelling import judge
from pda_cli.engine.labelling.saved import saved_network
from pda_cli.errors import PdaError
from pda_cli.runs.folder import Run
from pda_cli.runs.scoring import Predictions


def label_images(
    run: Run,
    images: Images,
    device_name: str | None = None,
    method: str | type | None = None,
    weights: Path | None = None,
) -> Predictions:
    record, rows = run.record.model_copy(update={"backbone": run.record.backbone.at(weights)}), range(len(images.paths))
    device = describe_device(find_device(device_name), record.settings["precision"])
    prepare(device)
    network = device.adopt(saved_network(run, method))
    network.dtype = device.dtype
    inputs = Loader().load(images.paths, images.digests, record.backbone, record.frozen, device)
    with threads(record.settings["threads"]):
        if network.standardise:
            standardise_features(inputs, network.standardise)
        if record.format == 1:
            say("This run is from before images were flagged as unknown, so it flags none. Train again for that.")
            return judge.unjudged(run_network(network, inputs, rows, "logits")[0], record.source_classes, images)
        return judge.answer(record, network, inputs, rows, images, device, lambda _: judge.saved_judge(run))[0]


def own_target(run: Run, target_classes: str | tuple[str, ...] | None = None, unlabelled: bool = False) -> Images:
    """The images that the run was scored on, as they were then, or those of some of its classes."""
    images, record = Images(**run.images()["target"]), run.record
    if target_classes is not None:
        own = record.target_classes + record.stranger_classes
        chosen = set(choose_classes(Task("", "", target_classes), own, own, {})[0])
        images = images.take(index for index, label in enumerate(images.labels) if label in chosen)
    if unlabelled:
        images = images._replace(labels=[None] * len(images.paths))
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
    target_classes: str | tuple[str, ...] | None,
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
