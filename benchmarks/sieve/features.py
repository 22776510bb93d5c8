"""The suite's images through each backbone, from the cache that `pda train` uses."""

from collections import ChainMap
from functools import cache

import torch

from benchmarks.sieve import suite
from pda_cli.engine.device import describe_device
from pda_cli.engine.feeding.features import load_features, load_names
from pda_cli.models.backbones import identify
from pda_cli.models.names import OWN_DATA, view_names
from pda_cli.process import tune_process
from pda_cli.runs.record import Backbone

CPU = describe_device(torch.device("cpu"), "auto")
DEFAULT, QUICK, RESNET = OWN_DATA, "clip+dinov2", "resnet50"


@cache
def backbone(name):
    return Backbone.of([identify(view, 224) for view in view_names(name)])


@cache
def _rows(name, domain):
    tune_process()
    paths, digests = zip(*(image for images in suite.pool(domain).values() for image in images), strict=True)
    return dict(zip(digests, load_features(backbone(name), CPU, paths, digests), strict=True))


def inputs(task, name):
    """The features and the labels of the task's source, target and new images."""
    source, target = task.pair.split(":")
    for domain, side in ((source, task.source), (target, task.target), (target, task.new)):
        known = ChainMap(_rows(name, domain), _rows(name, task.foreign or domain))
        rows = [known[digest] for (_, digest), _ in side]
        features = torch.stack(rows) if rows else torch.zeros(0, backbone(name).width)
        yield features, torch.tensor([label for _, label in side], dtype=torch.long)


def names(classes, name):
    return load_names(backbone(name), classes)


def widths(name):
    return [view.width for view in backbone(name).views]
