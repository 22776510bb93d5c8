"""A domain's features as a matrix, for `pda features`."""

from pathlib import Path

import numpy as np

from pda_cli.console import say
from pda_cli.data.description import side_facts, side_lines, unreadable_warning
from pda_cli.data.domains import read_domain
from pda_cli.data.matrices import Matrix
from pda_cli.data.reading import Reader
from pda_cli.engine.device import describe_device, find_device, prepare
from pda_cli.engine.feeding.features import features_of
from pda_cli.errors import UsageError
from pda_cli.models.backbones import identify
from pda_cli.models.names import OWN_DATA, RESNET50, SMALL_CNN, view_names
from pda_cli.runs.record import Backbone


def domain_matrix(
    text: str, labelled: bool, root: Path | None, names: str | None, weights: Path | None, device_name: str | None
) -> Matrix:
    """As `train` would compute them, in order of path. An image that cannot be read keeps its row, as NaN."""
    domain = read_domain(text, labelled=labelled, root=root)
    if domain.matrix:
        raise UsageError(f"{text} holds features already.")
    chosen = view_names(names or (RESNET50 if domain.dataset or weights else OWN_DATA))
    if weights and len(chosen) > 1:
        raise UsageError("--weights holds one backbone's weights. To join local models, name each as local-dir:FOLDER.")
    read = Reader().read(domain, domain.items)
    facts, images = side_facts(domain, read), read.images
    say("\n".join(side_lines("domain", facts) + unreadable_warning(facts["unreadable"], "the images")))
    views = [identify(name, 32 if name == SMALL_CNN else 224, weights) for name in chosen]
    backbone = Backbone.of([view if domain.dataset else view.seeing_whole(True) for view in views])
    device = describe_device(find_device(device_name), "auto", backbone.name)
    prepare(device)
    lost = np.full((len(images.unreadable), backbone.width), np.nan, np.float32)
    rows = np.concatenate([features_of(backbone, device, images).numpy(), lost])
    items = [
        *zip(images.paths, images.labels, images.digests, strict=True),
        *((*bad[:2], "-") for bad in images.unreadable),
    ]
    order = sorted(range(len(items)), key=lambda index: items[index][0])
    paths, labels, digests = map(list, zip(*(items[index] for index in order), strict=True))
    named = labels if labelled and domain.labelled else None
    return Matrix(domain.name, rows[order], paths, named, backbone=backbone.model_dump(), image_digests=digests)
