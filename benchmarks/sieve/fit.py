"""Fitting Sieve's constants by gradient descent through the fit, on the suite's pairs that are not held out."""

import json
import math
import random
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from benchmarks.sieve import features, suite
from pda_cli.console import track
from pda_cli.methods.sieve import constants
from pda_cli.methods.sieve.doubt import Model, judge_new, judge_target
from pda_cli.methods.sieve.evidence import Evidence, Lens, Seen, gather
from pda_cli.methods.sieve.fit import FACTS, fit
from pda_cli.methods.sieve.head import AXES, neighbours_of, remember


def gated(*values):
    """A row for each value: it, and then no dependence on any other fact of the task."""
    return [[value] + [0.0] * (FACTS - 1) for value in values]


def logs(*values):
    return gated(*map(math.log, values))


# Where the descent starts. These are fitted through their logarithms:
POSITIVE = {
    "source_cap": 1000,  # source images past which their scatter stops growing
    "pairs": 0.26,  # the weight of the target's scatter
    "pairs_half": 180,  # the target's size at which that weight is halved
    "shrinkage": 0.15,  # of the scatter towards a sphere
    "floor": 0.47,  # so that a few images whiten little
    "ridge": 6,  # lower turns the class means further from each other
    "name_power": 1.5,  # the names' weight is their accuracy on the source to this power
    "own": 3.4,  # an image's weight beside its neighbours'
    "start": [6, 2.5],  # the weights of the source and the names before the first round
    "offset_class": 5,  # images at which a class counts half in the offset
    "offset_classes": 3.7,  # classes that earn half the offset
    "anchor": 3.3,  # a source mean counts as this many target images
    "votes_floor": 0.1,
    "small_floor": 0.08,
    "size_floor": 1.75,
    "early": [0.3, 0.3],  # at the start, the scale of the target's terms and of all terms
    "strange_own": 0.5,
    "new_floor": 0.5,
}
SIGNED = {
    "name_bias": 0.4,  # how much of each name's mean cosine over the source is taken away
    "link": [-1.3, 4.0, 2.1, 0.6, -1.4],
    "offset": [1.2, 0.5, 0.4],
    "step": -0.95,  # the logit of how far a round moves q
    "weights": logs(10, 5.3, 1.1, 0.6, 4.8, 0.84, 1.2, 2.5, 1.0, 10),
    "sharpness": gated(-0.7)[0],
    "support": [0.0, 0.0],
    "signs": [0.3] * 6,
    "own_signs": [0.0] * 6,
    "strange": gated(0.0, -0.5),
    "company": [0.3, 0.5, 2.0, 0.7],
    "new_link": [-1.3, 4.0, 2.1, 0.6, -1.4],
    "new_weights": logs(12, 1, 0.7),
    "new_signs": [0.3] * 6,
    "new_usual": [0.1] * 6,
    "new_strange": gated(0.0, -0.5),
    "new_company": [-0.5, 0.5],
}
GATED = ["weights", "sharpness", "strange", "new_weights", "new_strange"]
DOUBT = ("sharpness", "support", "signs", "own_signs", "strange", "company", "new_")  # fitted second

# Tasks of each shape for each benchmark; Office-31 gets twice as many.
DRAWS = dict.fromkeys(suite.CLOSED + suite.OPEN, 14) | {suite.standard: 24, suite.random: 30, suite.open_standard: 3}
BACKBONES = [features.DEFAULT, features.RESNET] * 4 + ["clip", "dinov2", features.DEFAULT]
MOST_IMAGES = 400


@dataclass(frozen=True)
class Case:
    task: suite.Task
    found: Evidence
    labels: torch.Tensor
    new: Seen
    new_labels: torch.Tensor


def prepare(task, backbone, named):
    (source, labels), (target, truth), (new, new_truth) = features.inputs(task, backbone)
    lens = Lens(features.widths(backbone), len(task.classes), AXES)
    lens.fit(source, labels, target, features.names(task.classes, backbone) if named else None)
    return Case(task, gather(lens, source, labels, target), truth, lens(new), new_truth)


def cases(rng):
    tasks = []
    for benchmark in suite.PAIRS:
        for shape, count in DRAWS.items():
            pairs = [pair for pair in suite.pairs_of(shape, benchmark) if pair not in suite.HELD_OUT]
            tasks += suite.tasks(shape, benchmark, count * (1 + (benchmark == "office31")), 1, pairs)
    for task in track(tasks, "Preparing tasks", len(tasks)):
        target = rng.sample(task.target, min(len(task.target), MOST_IMAGES))
        yield prepare(replace(task, target=target), rng.choice(BACKBONES), named=rng.random() < 0.8)


def balanced(labels):
    weights = labels.bincount()[labels] ** -0.8
    return weights / weights.sum()


def label_loss(case, c):
    """Between the log loss and the error rate, so that a few hopeless images do not set the constants."""
    known = case.labels >= 0
    log_p = -F.cross_entropy(fit(case.found, c).logits[known], case.labels[known], reduction="none")
    return balanced(case.labels[known]) @ (2 - 2 * (log_p / 2).exp())


def verdict_loss(verdict, labels, stranger_weight):
    """The log loss of the label among the known images, and of being a stranger, which weighs each side as one."""
    known = labels >= 0
    errors = F.cross_entropy(verdict.chances[known], labels[known], reduction="sum")
    loss = (errors + 3 * F.softplus(verdict.strange[known]).sum()) / (known.sum() + 5)
    return loss + 3 * stranger_weight * F.softplus(-verdict.strange[~known]).sum() / ((~known).sum() + 5)


def doubt_loss(fitted_case, c):
    case, fitted = fitted_case
    # Grocery's strangers are often one carton's twin. Asking for those would only flag clean targets.
    weight = 0.2 if case.task.benchmark == "grocery" else 1.5
    verdict = judge_target(case.found, fitted, c)
    loss = verdict_loss(verdict, case.labels, weight)
    if len(case.new_labels):
        memory = {name: value.detach() for name, value in remember(case.found, fitted, verdict).items()}
        points = fitted.space.place(case.new.projected)
        _, graph, votes = neighbours_of(points, memory, len(case.task.classes), c)
        new = judge_new(Model.of(case.found, fitted, c), memory["usual"], case.new, points, graph, votes, c)
        loss = loss + verdict_loss(new, case.new_labels, weight / 2)
    return loss


def values(free):
    return {name: value.exp() if name in POSITIVE else value for name, value in free.items()}


def descend(free, names, loss, samples, steps, batch, rate, rng):
    moving = [free[name].requires_grad_() for name in names]
    optimiser = torch.optim.Adam(moving, rate, betas=(0.9, 0.98))
    for step in track(range(steps), "Step", steps):
        optimiser.param_groups[0]["lr"] = now = rate * min(1, 2 * (1 - step / steps))
        optimiser.zero_grad()
        for sample in rng.sample(samples, batch):
            loss(sample, values(free)).backward()
        if torch.nn.utils.clip_grad_norm_(moving, batch / 2).isfinite():
            optimiser.step()
        with torch.no_grad():  # a weight depends on a fact only as far as the tasks keep asking for it
            for name in set(names) & set(GATED):
                free[name][..., 1:] *= 1 - 0.3 * now
    for value in moving:
        value.requires_grad_(False)


def fit_labels(free, every, rng, steps=700):
    closed = [case for case in every if (case.labels >= 0).all()]
    descend(free, [name for name in free if not name.startswith(DOUBT)], label_loss, closed, steps, 4, 0.02, rng)


def fit_doubt(free, every, rng, steps=900):
    fits = [(case, fit(case.found, values(free))) for case in every]
    descend(free, [name for name in free if name.startswith(DOUBT)], doubt_loss, fits, steps, 8, 0.03, rng)


def start():
    free = {name: torch.tensor(value, dtype=torch.float32) for name, value in (POSITIVE | SIGNED).items()}
    return {name: value.log() if name in POSITIVE else value for name, value in free.items()}


def write(free):
    lines = [
        f' "{name}": {json.dumps(value.double().round(decimals=3).tolist())}' for name, value in values(free).items()
    ]
    constants.FILE.write_text("{\n" + ",\n".join(lines).replace("], [", "],\n  [") + "\n}\n")


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # so that the constants do not depend on the number of cores
    rng, free = random.Random(0), start()
    every = list(cases(rng))
    fit_labels(free, every, rng)
    fit_doubt(free, every, rng)
    write(free)
    print(f"Fitted on {len(every)} tasks, and wrote {constants.FILE}")
