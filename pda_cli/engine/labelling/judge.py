"""Turning any method's logits into answers, with a confidence that means the same for all of them.

A softmax is as sure of a stranger, or of a collapsed target, as of anything else. So a Sieve fit on the same features
judges each label: it gives the chance that the label is right, and that the image is of no source class.
"""

from dataclasses import replace

import torch
from torch import Tensor

from pda_cli.data.images import Images
from pda_cli.engine.device import Device
from pda_cli.engine.feeding.features import load_features
from pda_cli.engine.feeding.inputs import Inputs, Rows
from pda_cli.engine.feeding.passes import run_network
from pda_cli.errors import PdaError
from pda_cli.methods.base import Problem
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.models.network import Network
from pda_cli.runs.record import Record
from pda_cli.runs.scoring import Predictions

# What a judge is fitted on, at most, so that it costs little beside training.
SOURCE_IMAGES_A_CLASS, TARGET_IMAGES = 32, 4096
CHUNK = 4096


def blank_judge(record: Record) -> SieveHead:
    return SieveHead(replace(Problem.of(record), n_target=min(record.n_target, TARGET_IMAGES)))


def look(
    record: Record, network: Network, inputs: Inputs, rows: Rows, images: Images, device: Device
) -> tuple[Tensor, Tensor, Tensor]:
    """For `images`, which are those rows of the inputs: the embeddings, the logits, and the features to judge by."""
    if network.standardise and not isinstance(network.head, SieveHead):  # the inputs have been changed in place
        embedding, logits = run_network(network, inputs, rows, "embedding", "logits")
        return embedding, logits, load_features(record.backbone, device, images.paths, images.digests)
    embedding, logits, features = run_network(network, inputs, rows, "embedding", "logits", "features")
    return embedding, logits, features.cpu()


def unjudged(logits: Tensor, classes: list[str], images: Images) -> Predictions:
    """With the softmax as their confidence."""
    if not logits.isfinite().all():
        raise PdaError("The network's outputs are non-finite. Lower the learning rate (--set lr=...).")
    confidence, predicted = logits.softmax(1).max(1)
    return Predictions(classes, images.paths, predicted.cpu().numpy(), confidence.cpu().numpy(), images.labels)


@torch.no_grad()
def judged(predictions: Predictions, judge: SieveHead, features: Tensor, own_logits: Tensor | None) -> Predictions:
    """A network that is its own judge gives its logits, which saves working them out again."""
    parts = []
    for start in range(0, len(features), CHUNK):
        rows = slice(start, start + CHUNK)
        chances = (judge(features[rows])[1] if own_logits is None else own_logits[rows]).exp().cpu()
        confidence = chances[torch.arange(len(chances)), predictions.predicted[rows]]
        parts.append((confidence.clamp(max=1), (1 - chances.sum(1)).clamp(min=0), judge.unadapted(features[rows])))
    confidence, strangeness, unadapted = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    return replace(predictions, confidence=confidence, strangeness=strangeness, unadapted=unadapted.astype("int32"))
