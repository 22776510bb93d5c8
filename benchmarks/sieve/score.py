"""Scoring Sieve on draws of the suite that its constants were not fitted on, beside `source-only`."""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import torch

from benchmarks.sieve import features, suite
from pda_cli.data.pixels import cores
from pda_cli.engine.feeding.inputs import Features, standardise_features
from pda_cli.engine.feeding.passes import run_network
from pda_cli.engine.training.loop import INIT, PASS, Trainer
from pda_cli.methods.base import Problem
from pda_cli.methods.lookup.recipes import recipe
from pda_cli.methods.lookup.registry import find_method
from pda_cli.methods.sieve.head import SieveHead
from pda_cli.runs.scoring import Predictions

SEED = 2
WHOLE_SOURCE = ["standard", "random", "tiny", "one_class", "tail", "uneven"]  # source-only is trained for these
# Of each shape for each benchmark, or else 8.
DRAWS = {
    suite.random: 24,
    suite.tiny: 21,
    suite.one_class: 21,
    suite.tail: 21,
    suite.open_random: 24,
    suite.foreign: 16,
}
BANDS = 0.5, 0.7, 0.9  # of confidence
_source_only = {}


def train(*task, **overrides):
    return trained(*task, **overrides).network


def trained(method, source, labels, target, widths, **overrides):
    """The method as `pda train --tune head` would leave it."""
    entry = find_method(method)
    settings = entry.cls.settings_type()(**recipe(entry, "head", "office31", "") | overrides)
    problem = Problem(sum(widths), int(labels.max()) + 1, len(source), len(target), True, False, tuple(widths))
    features.CPU.seed(0, INIT)
    network, inputs = (
        entry.cls.build_network(None, settings, problem),
        Features(torch.cat([source, target]), features.CPU),
    )
    learner = entry.cls(network, settings, problem)
    network.standardise.fit([source])
    standardise_features(inputs, network.standardise)
    for _ in Trainer(learner, inputs, labels.numpy(), 0, features.CPU).steps():
        pass
    return learner


def answers(logits, truth):
    chances = logits.exp()
    confidence, predicted = chances.max(1)
    classes, names = [str(k) for k in range(logits.shape[1])], [str(k) for k in truth.tolist()]
    return Predictions(classes, names, predicted.numpy(), confidence.numpy(), names, 1 - chances.sum(1).numpy())


def network_answers(network, rows, truth):
    inputs = Features(network.standardise(rows), features.CPU)
    return answers(run_network(network, inputs, range(len(rows)), "logits")[0].log_softmax(1), truth)


def score(task, backbone):
    (source, labels), (target, truth), (new, new_truth) = features.inputs(task, backbone)
    widths, names = features.widths(backbone), features.names(task.classes, backbone)

    def sieve(names):
        features.CPU.seed(0, PASS, 0, 0)
        head = SieveHead(Problem(sum(widths), len(task.classes), len(source), len(target), True, False, tuple(widths)))
        return head, answers(head.fit(source, labels, target, names), truth)

    head, found = sieve(names)
    sure = found.confidence > 0.9
    row = {
        **{"backbone": backbone, "shape": task.shape, "benchmark": task.benchmark, "pair": task.pair},
        **{"held_out": task.held_out, "n": len(target), "sieve": found.class_mean(), "plain": found.accuracy()},
        **{"sure": sure.sum(), "sure_wrong": (sure & (found.predicted != found.labels)).sum()},
        **{"n_flagged": found.unknown.sum(), "flagged": 100 * found.unknown.mean(), **found.open_set_scores()},
    }
    bands = np.digitize(found.confidence, BANDS)
    for name, weights in {"answers": None, "said": found.confidence, "right": found.predicted == found.labels}.items():
        row |= {f"{name} {band}": total for band, total in enumerate(np.bincount(bands, weights, len(BANDS) + 1))}
    if len(new):
        later = answers(head(new)[1], new_truth)
        known = new_truth.numpy() >= 0
        row["new"], row["new_recall"] = later.accuracy(), later.open_set_scores()["unknown_recall"]
        row["new_flagged"] = 100 * later.unknown[known].mean() if known.any() else None
    if task.shape in WHOLE_SOURCE:
        if (key := (backbone, task.pair.partition(":")[0], len(source))) not in _source_only:
            _source_only[key] = train("source-only", source, labels, target, widths)
        base = network_answers(_source_only[key], target, truth)
        row |= {"source-only": base.class_mean(), "base_plain": base.accuracy()}
        if len(new):
            row["base_new"] = network_answers(_source_only[key], new, new_truth).accuracy()
    if names is not None and task.shape in ("standard", "uneven", "few_shots", "few_classes"):
        order = random.Random(len(target)).sample(range(len(names)), len(names))
        codes = features.names([f"sku_{417 + 13 * k:04}" for k in range(81)], backbone)[: len(names)]
        for key, other in {"no names": None, "shuffled": names[order], "meaningless": codes}.items():
            row[key] = sieve(other)[1].class_mean()
    return row


def score_shape(shape, benchmark, backbone):
    torch.set_num_threads(1)
    pairs = suite.pairs_of(shape, benchmark)
    count = len(pairs) if shape in (suite.standard, suite.open_standard) else DRAWS.get(shape, 8)
    return [score(task, backbone) for task in suite.tasks(shape, benchmark, count, SEED, pairs)]


def score_benchmark(benchmark, backbone):
    return [row for shape in suite.CLOSED + suite.OPEN for row in score_shape(shape, benchmark, backbone)]


def show(title, table):
    print(f"\n{title}\n{table.round(1).to_string(na_rep='')}")


def report(frame):
    closed = frame[frame["shape"].isin([shape.__name__ for shape in suite.CLOSED])]
    # Grocery's standard task is one pair; its others serve for development.
    closed = closed[(closed["shape"] != "standard") | ~closed.pair.str.contains("grocery_train")]
    apart = closed["shape"].isin(["standard", "random"])
    closed = closed.assign(tasks=closed["shape"] + (" " + closed.benchmark).where(apart, ""))
    for title, part in {"All pairs": closed, "Held-out pairs": closed[closed.held_out]}.items():
        groups = part.groupby(["backbone", "tasks"], sort=False)
        table = groups[["source-only", "sieve", "flagged"]].mean().assign(draws=groups.size())
        show(f"{title}: the mean of the classes' accuracies, and the percentage flagged", table.sort_index())
    large = closed[(closed.n >= 30) & closed.base_plain.notna()]
    columns = ["backbone", "shape", "pair", "n", "base_plain", "plain"]
    halved = large[large.plain < large.base_plain / 2][columns]
    show(f"Under half of source-only's plain accuracy, of {len(large)} targets of 30 images or more", halved)
    for title, part in {"every task": frame, "no strangers": closed, "held-out": closed[closed.held_out]}.items():
        totals = part.groupby("backbone")[["n", "sure", "sure_wrong", "n_flagged"]].sum()
        shares = {"over 0.9": totals.sure / totals.n, "of those, wrong": totals.sure_wrong / totals.sure}
        show(f"Confidence, {title}", 100 * pd.DataFrame(shares | {"flagged": totals.n_flagged / totals.n}))
    for backbone, part in closed.groupby("backbone"):
        count, said, right = (part.filter(regex=f"^{name} ").sum().to_numpy() for name in ("answers", "said", "right"))
        shares = {"answers": count / count.sum(), "mean confidence": said / count, "right": right / count}
        show(f"Confidence by band, no strangers, {backbone}", 100 * pd.DataFrame(shares, [0, *BANDS]))
    show("Class names", closed.dropna(subset="shuffled")[["sieve", "no names", "shuffled", "meaningless"]].mean())
    opened = frame[frame.unknown_recall.notna()]
    for title, part in {"Strangers": opened, "Strangers, held-out pairs": opened[opened.held_out]}.items():
        show(title, part.groupby(["backbone", "shape", "benchmark"])[["h_score", "auroc", "unknown_recall"]].mean())
    whole = frame.dropna(subset="base_new").groupby("backbone")[["base_new", "new"]].mean()
    show("New images", whole.join(frame.groupby("backbone")[["new_flagged", "new_recall"]].mean()))


def main():
    jobs = [(benchmark, backbone) for benchmark in suite.PAIRS for backbone in (features.DEFAULT, features.RESNET)]
    with ProcessPoolExecutor(min(len(jobs), cores()), multiprocessing.get_context("spawn")) as pool:
        frame = pd.DataFrame([row for rows in pool.map(score_benchmark, *zip(*jobs, strict=True)) for row in rows])
    frame.to_csv("sieve-scores.csv", index=False)
    report(frame)
