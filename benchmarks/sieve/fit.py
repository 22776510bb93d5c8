"""Fitting Sieve's constants by gradient descent through the fit, on the suite's pairs that are not held out."""

import json
import math
import random
from collections import defaultdict
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from benchmarks.sieve import features, suite
from pda_cli.console import track
from pda_cli.methods.sieve import constants
from pda_cli.methods.sieve.doubt import SIGNS, STRANGER_FACTS, Model, judge_new, judge_target
from pda_cli.methods.sieve.evidence import Evidence, Lens, Seen, gather
from pda_cli.methods.sieve.fit import FACTS, fit, vote
from pda_cli.methods.sieve.head import AXES, neighbours_of, remember


def gated(*values, facts=FACTS):
    """A row for each value: it, and then no dependence on any other fact of the task."""
    return [[value] + [0.0] * (facts - 1) for value in values]


def logs(*values):
    return gated(*map(math.log, values))


def for_strangers(*values):
    return gated(*values, facts=STRANGER_FACTS)


# Where the descent starts. These are fitted through their logarithms:
POSITIVE = {
    "source_cap": 1600,  # source images past which their scatter stops growing
    "pairs": 0.45,  # the weight of the target's scatter
    "pairs_half": 330,  # the target's size at which that weight is halved
    "shrinkage": 0.24,  # of the scatter towards a sphere
    "floor": 0.47,  # so that a few images whiten little
    "ridge": 11,  # lower turns the class means further from each other
    "name_power": 1.5,  # the names' weight is their accuracy on the source to this power
    "own": 3.4,  # an image's weight beside its neighbours'
    "start": [4, 4],  # the weights of the source and the names before the first round
    "offset_class": 9,  # images at which a class counts half in the offset
    "offset_classes": 3.7,  # classes that earn half the offset
    "anchor": 6.4,  # a source mean counts as this many target images
    "votes_floor": 0.1,
    "small_floor": 0.08,
    "size_floor": 1.75,
    "early": [0.4, 0.4],  # at the start, the scale of the target's terms and of all terms
    "new_floor": 1.5,
}
SIGNED = {
    "name_bias": 0.4,  # how much of each name's mean cosine over the source is taken away
    "link": [-1.1, 3.8, 1.5, 0.0, -1.0],
    "offset": [1.2, 0.5, 0.4],
    "step": -0.35,  # the logit of how far a round moves q
    "weights": logs(22, 9.7, 1.1, 0.45, 8.5, 1.3, 1.7, 2.6, 2.5, 10),
    "trust": gated(-0.8, -4.0),
    "support": [[0.0] * 7] * 2,
    "signs": for_strangers(0.3, 0.3, -0.2, 0.2, 0.7, -0.5, 0.1, 0.0, 0.0, 0.1, -0.2),
    "strange": for_strangers(0.0)[0],
    "company": for_strangers(0.7, 1.2, 2.1, 1.2),
    "stray": for_strangers(-7.0)[0],
    "stray_signs": for_strangers(1.0, 0.0, 0.0, 0.5, 0.0, 0.0, 0.5, 0.5),
    "new_link": [-2.3, 3.8, 2.5, -1.5, -1.5],
    "new_weights": logs(12, 1.1, 0.3),
    "new_trust": gated(0.0, -4.0),
    "new_signs": for_strangers(0.6, 0.5, 0.0, 0.7, 1.0, -0.5, 0.5, 0.5),
    "new_usual": [0.1] * SIGNS,
    "new_strange": for_strangers(0.0)[0],
    "new_company": [1.0, -0.8],
}
DOUBT = ("trust", "support", "signs", "strange", "company", "stray", "new_")  # fitted second, with the labels fixed
# A weight depends on a fact only as far as the tasks keep asking for it: each step shrinks that by this × the rate.
DECAY = {"weights": 0.25, "new_weights": 0.3, "trust": 0.1, "new_trust": 0.1, "strange": 0.05, "new_strange": 0.05}
DECAY |= {"signs": 0.3, "company": 0.3, "stray": 0.05, "stray_signs": 0.3, "new_signs": 0.3}

# Tasks of each shape for each benchmark; Office-31 gets twice as many.
DRAWS = dict.fromkeys(suite.CLOSED + suite.OPEN, 14) | {
    suite.standard: 24,
    suite.random: 30,
    suite.open_standard: 3,
    suite.open_random: 30,
    suite.foreign: 30,
}
BACKBONES = [features.DEFAULT] * 6 + [features.QUICK] * 2 + [features.RESNET] * 4 + ["clip", "dinov2-b"]
# How often a task is drawn when fitting the labels. A point is hard to win on the large, even targets, and their
# losses are small. Where labels are random, there is only confidence to learn.
EMPHASIS = {"standard": 4, "random": 3, "blurred": 0}
# A flag on a target with no strangers costs this many missed strangers. Less would flag hard images, such as digits.
CLEAN_WEIGHT = 8
FOREIGN_WEIGHT = 2  # a missed stranger from another data set, which nobody would excuse
MOST_IMAGES = 900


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


def thinned(side, rng, most=999, least_share=1):
    """Each class keeps a random share of its images, and at most so many."""
    members = defaultdict(list)
    for row in rng.sample(side, len(side)):
        members[row[1]].append(row)
    return [
        row for rows in members.values() for row in rows[: math.ceil(rng.uniform(least_share, 1) * len(rows))][:most]
    ]


def cases():
    rng, tasks = random.Random(0), []
    for benchmark in suite.PAIRS:
        for shape, count in DRAWS.items():
            pairs = [pair for pair in suite.pairs_of(shape, benchmark) if pair not in suite.HELD_OUT]
            tasks += suite.tasks(shape, benchmark, count * (1 + (benchmark == "office31")), 1, pairs)
    for task in track(tasks, "Preparing tasks", len(tasks)):
        if task.shape == "standard":  # its draws would be all alike
            task = replace(task, source=thinned(task.source, rng, most=rng.choice([5, 15, 40, 999])))
        if rng.random() < 0.5:  # sampled classes are all of one size, and real ones are not
            task = replace(task, target=thinned(task.target, rng, least_share=0.25))
        target = rng.sample(task.target, min(len(task.target), MOST_IMAGES))
        yield prepare(replace(task, target=target), rng.choice(BACKBONES), named=rng.random() < 0.85)


def balanced(labels):
    weights = labels.bincount()[labels] ** -0.8
    return weights / weights.sum()


def label_loss(case, c):
    """A soft error rate, so that hopeless images do not set the constants, and its logarithm, so that hopeless tasks
    do not either."""
    known = case.labels >= 0
    log_p = -F.cross_entropy(vote(case.found, c).logits[known], case.labels[known], reduction="none")
    error = balanced(case.labels[known]) @ (1 - (0.8 * log_p).exp())
    return (error + 0.05).log() / 4


def verdict_loss(verdict, labels, stranger_weight, known_weight=1):
    """The log losses of the label being right and of being a stranger."""
    known = labels >= 0
    log_p, guesses = verdict.known[known].max(1)
    right = F.binary_cross_entropy(log_p.exp().clamp(max=1), (guesses == labels[known]).float(), reduction="sum")
    loss = (right + known_weight * F.softplus(verdict.strange[known]).sum()) / (known.sum() + 5)
    return loss + stranger_weight * F.softplus(-verdict.strange[~known]).sum() / ((~known).sum() + 5)


def doubt_loss(fitted_case, c):
    case, fitted = fitted_case
    # Grocery's strangers are often one carton's twin. Asking for those would only flag clean targets.
    weight = FOREIGN_WEIGHT if case.task.foreign else 0 if case.task.benchmark == "grocery" else 1
    verdict, usual = judge_target(case.found, fitted, c)
    loss = verdict_loss(verdict, case.labels, weight, CLEAN_WEIGHT if (case.labels >= 0).all() else 1)
    if len(case.new_labels):
        memory = {name: value.detach() for name, value in remember(case.found, fitted, verdict, usual).items()}
        points = fitted.space.place(case.new.projected)
        _, graph, votes = neighbours_of(points, memory, len(case.task.classes), c)
        new = judge_new(Model.of(case.found, fitted), memory["usual"], case.new, points, graph, votes, c)
        known = case.new_labels >= 0  # their labels' weights are fitted here too
        errors = F.cross_entropy(new.known[known], case.new_labels[known], reduction="sum") / (known.sum() + 5)
        loss = loss + errors / 2 + verdict_loss(new, case.new_labels, min(weight, 1))
    return loss


def values(free):
    return {name: value.exp() if name in POSITIVE else value for name, value in free.items()}


def descend(free, names, loss, samples, steps, batch, rate):
    rng = random.Random(0)
    moving = [free[name].requires_grad_() for name in names]
    optimiser = torch.optim.Adam(moving, rate, betas=(0.9, 0.98))
    for step in track(range(steps), "Step", steps):
        optimiser.param_groups[0]["lr"] = now = rate * min(1, 2 * (1 - step / steps))
        optimiser.zero_grad()
        for sample in rng.sample(samples, batch):
            loss(sample, values(free)).backward()
        if torch.nn.utils.clip_grad_norm_(moving, batch / 2).isfinite():
            optimiser.step()
        with torch.no_grad():
            for name in set(names) & set(DECAY):
                free[name][..., 1:] *= 1 - DECAY[name] * now
    for value in moving:
        value.requires_grad_(False)


def fit_labels(free, every, steps=1000):
    closed = [case for case in every for _ in range(EMPHASIS.get(case.task.shape, 1)) if (case.labels >= 0).all()]
    descend(free, [name for name in free if not name.startswith(DOUBT)], label_loss, closed, steps, 4, 0.02)


def fit_doubt(free, every, steps=850):
    fits = [(case, fit(case.found, values(free))) for case in every]
    descend(free, [name for name in free if name.startswith(DOUBT)], doubt_loss, fits, steps, 24, 0.02)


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
    free, every = start(), list(cases())
    fit_labels(free, every)
    fit_doubt(free, every)
    write(free)
    print(f"Fitted on {len(every)} tasks, and wrote {constants.FILE}")
