"""Labelling images with a finished run's model. Nothing here writes to the run."""

import os
from dataclasses import replace
from functools import reduce
from pathlib import Path

import torch
from torch import nn

from pda_cli.console import say
from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.data.description import side_facts, side_lines, unreadable_warning
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import Domain, Given, join_classes, read_domain, refuse_strangers
from pda_cli.data.folders import Item
from pda_cli.data.images import Images, Unreadable
from pda_cli.data.matrices import read_matrix
from pda_cli.data.reading import Reader
from pda_cli.data.splits import Task, choose_classes
from pda_cli.engine.device import describe_device, find_device, prepare, threads
from pda_cli.engine.feeding.features import features_of
from pda_cli.engine.feeding.inputs import Features, Loader
from pda_cli.engine.feeding.passes import run_network
from pda_cli.engine.feeding.tabular import check_fit
from pda_cli.engine.labelling import judge
from pda_cli.engine.labelling.saved import saved_network
from pda_cli.errors import PdaError
from pda_cli.runs.folder import Run
from pda_cli.runs.record import Backbone
from pda_cli.runs.scoring import Predictions


def label_images(
    run: Run,
    images: Images,
    device_name: str | None = None,
    method: str | type | None = None,
    weights: Path | None = None,
    own: bool = False,
) -> Predictions:
    """With `own`, the images are the user's, and are seen whole even by a run that cropped a benchmark's."""
    record = run.record.model_copy(update={"backbone": run.record.backbone.at(weights)})
    if images.matrix:
        check_fit(record.backbone, images.matrix, record.frozen)
    place = find_device(device_name)
    as_trained = place.type == record.device and record.precision == "float32"  # even where half would be faster
    device = describe_device(place, "float32" if as_trained else record.settings["precision"], record.backbone.name)
    prepare(device)
    network = device.adopt(saved_network(run, method))
    network.dtype = device.dtype
    if record.frozen:
        network.backbone = nn.Identity()  # so that it standardises each chunk, and leaves the features as they are

    def answer(images: Images, backbone: Backbone) -> Predictions:
        raw = features_of(backbone, device, images, exact=False) if record.frozen else torch.empty(0)
        inputs = Features(raw, device) if record.frozen else Loader().load([images], backbone, False, device)
        rows, classes = range(len(images.paths)), record.source_classes
        with threads(record.settings["threads"]):
            if record.format == 1:
                say("This run is from before images were flagged as unknown, so it flags none. Train again for that.")
                return judge.unjudged(run_network(network, inputs, rows, "logits")[0], classes, images)
            return judge.answer(network, inputs, rows, images, classes, lambda: raw, lambda _: judge.saved_judge(run))[
                0
            ]

    whole = Backbone.of([view.seeing_whole(record.frozen) for view in record.backbone.views])
    if not own or images.matrix or record.benchmark not in BENCHMARKS or record.format == 1 or whole == record.backbone:
        return answer(images, record.backbone)
    scored = set(run.images()["target"]["digests"])  # copies of these keep the run's own answers
    groups = [images.take(i for i, d in enumerate(images.digests) if (d in scored) is old) for old in (True, False)]
    parts = [answer(*pair) for pair in zip(groups, (record.backbone, whole), strict=True) if pair[0].paths]
    return replace(reduce(Predictions.followed_by, parts), unreadable=images.unreadable)


def own_target(run: Run, target_classes: str | tuple[str, ...] | None = None, unlabelled: bool = False) -> Images:
    """The images that the run was scored on, as they were then, or those of some of its classes."""
    stored, record = run.images()["target"], run.record
    lost = [Unreadable(*bad) for bad in stored.get("unreadable", ())]
    images = Images(stored["paths"], stored["digests"], stored["labels"], unreadable=lost)
    if target_classes is not None:
        own = record.target_classes + record.stranger_classes
        chosen = set(choose_classes(Task("", "", target_classes), own, own, {})[0])
        images = images.take(index for index, label in enumerate(images.labels) if label in chosen)
    if unlabelled:
        images = images._replace(labels=[None] * len(images.paths))
    if "file" in stored:
        matrix = read_matrix(Path(stored["file"])) if stored["file"] and os.path.isfile(stored["file"]) else None
        found = {matrix.digest(name): name for name in matrix.ids} if matrix else {}
        images = images._replace(matrix=matrix)
    elif (now := digest_files(images.paths)) == images.digests:
        return images
    elif record.benchmark in BENCHMARKS:  # the data set may live elsewhere on this machine
        paths = [item.path for item in read_domain(record.target, known=()).items]
        found = dict(zip(digest_files(paths), paths, strict=True))
    else:
        found = dict(zip(now, images.paths, strict=True))
    if gone := [path for path, digest in zip(images.paths, images.digests, strict=True) if digest not in found]:
        raise PdaError(
            f"{len(gone)} of the run's target images have moved or changed, such as {gone[0]}. "
            "To score a folder or features as they are now, give them with --on."
        )
    return images._replace(paths=[found[digest] for digest in images.digests])


def other_target(
    run: Run,
    on: Given,
    target_classes: str | tuple[str, ...] | None,
    unlabelled: bool = False,
    root: Path | None = None,
    open_set: bool = False,
) -> Images:
    """By default: of a named domain, the classes of the run's own target; of a path, every image."""
    classes = run.record.source_classes
    domain = read_domain(on, labelled=not unlabelled, root=root, known=classes)
    joined = join_classes(domain, classes)
    available = standard = domain.classes
    if domain.dataset and joined:
        available, own = domain.classes if open_set else list(joined), set(run.record.target_classes)
        standard = [name for name in joined if joined[name] in own] or list(joined)
    chosen = set(choose_classes(Task("", on, target_classes), available, standard, joined)[0])
    if not open_set:
        refuse_strangers(domain, sorted(chosen - set(joined)), classes)
    kept = [item for item in domain.items if item.label is None or item.label in chosen]
    items = [Item(path, None if unlabelled or label is None else joined.get(label, label)) for path, label in kept]
    return _read(domain, items)


def unlabelled_images(given: Given, root: Path | None = None) -> Images:
    """An image, a folder at any depth, an archive, a list, features or a domain's name."""
    domain = read_domain(given, labelled=False, root=root, known=())
    return _read(domain, [Item(item.path, None) for item in domain.items])


def _read(domain: Domain, items: list[Item]) -> Images:
    read = Reader().read(domain, items)
    facts = side_facts(domain, read)
    for line in side_lines("input", facts)[1:] if not domain.dataset and items[0].label is None else ():
        say(line.strip())
    for warning in unreadable_warning(facts["unreadable"], f"the {facts['unit']}"):
        say(f"Warning: {warning}")
    return read.images
