"""Turning any method's logits into answers, with a confidence that means the same for all of them.

A softmax is as sure of a stranger, or of a collapsed target, as of anything else. So a Sieve fit on the same features
judges each label: it gives the chance that the label is right, and that the image is of no source class.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from pda_cli.data.images import Images
from pda_cli.engine.checkpoints import read_tensors
from pda_cli.engine.feeding.inputs import Inputs, Rows
from pda_cli.engine.feeding.passes import run_network
from pda_cli.errors import DivergedError
from pda_cli.methods.base import Problem
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.models.network import Network
from pda_cli.runs.folder import JUDGE, Run
from pda_cli.runs.record import Record
from pda_cli.runs.scoring import Predictions

# What a judge is fitted on, at most, so that it costs little beside training.
SOURCE_IMAGES_A_CLASS, TARGET_IMAGES = 32, 4096
CHUNK = 4096


def blank_judge(record: Record, n_target: int) -> SieveHead:
    return SieveHead(replace(Problem.of(record), n_target=n_target))


def saved_judge(run: Run) -> SieveHead:
    tensors = read_tensors(run.whole_file(JUDGE))[0]
    judge = blank_judge(run.record, len(tensors["memory.kept"]))
    judge.load_state_dict(tensors)
    return judge


def answer(
    network: Network,
    inputs: Inputs,
    rows: Rows,
    images: Images,
    classes: list[str],
    raw: Callable[[], Tensor],
    judge_for: Callable[[Tensor], SieveHead],
) -> tuple[Predictions, Tensor, Tensor]:
    """The answers, embeddings and logits of `images`, which are those rows of the inputs.

    `judge_for` is given their features, unless the network is its own judge. Where the network standardises those,
    `raw` gives them as they were.
    """
    if isinstance(network.head, SieveHead):
        embedding, logits = run_network(network, inputs, rows, "embedding", "logits")
        return judged(unjudged(logits, classes, images), network.head, [(embedding, logits)]), embedding, logits
    if network.standardise:
        (embedding, logits), features = run_network(network, inputs, rows, "embedding", "logits"), raw()
    else:
        embedding, logits, features = run_network(network, inputs, rows, "embedding", "logits", "features")
    predictions, features = unjudged(logits, classes, images), features.cpu()
    judge = judge_for(features)
    return judged(predictions, judge, map(judge, features.split(CHUNK))), embedding, logits


def unjudged(logits: Tensor, classes: list[str], images: Images) -> Predictions:
    """With the softmax as their confidence."""
    if not logits.isfinite().all():
        raise DivergedError("The network's outputs are non-finite. Lower the learning rate (--set lr=...).")
    confidence, predicted = logits.softmax(1).max(1)
    answers = predicted.cpu().numpy(), confidence.cpu().numpy()
    return Predictions(classes, images.paths, *answers, images.labels, unreadable=images.unreadable)


@torch.no_grad()
def judged(predictions: Predictions, judge: SieveHead, outputs: Iterable[tuple[Tensor, Tensor]]) -> Predictions:
    """`outputs` are the judge's, a chunk of the images at a time."""
    parts, done = [], 0
    for points, logits in outputs:
        chances, rows = logits.exp().cpu(), slice(done, done := done + len(logits))
        given = chances[torch.arange(len(chances)), predictions.predicted[rows]]
        parts.append((given.clamp(max=1), (1 - chances.sum(1)).clamp(min=0), judge.unadapted(points)))
    confidence, strangeness, unadapted = (torch.cat(column).numpy() for column in zip(*parts, strict=True))
    return replace(predictions, confidence=confidence, strangeness=strangeness, unadapted=unadapted.astype("int32"))
