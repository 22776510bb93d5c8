"""Choosing among a run's evaluations: a pure function of its records."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pda_cli.console import say
from pda_cli.errors import PdaError, unknown
from pda_cli.runs.folder import Run
from pda_cli.runs.record import Evaluation
from pda_cli.runs.scoring import STRANGER, label_indices

# rule: (the logged value, +1 if higher wins). Only the last two read target labels.
RULES = {
    "last": ("step", 1),
    "entropy": ("entropy", -1),
    "snd": ("snd", 1),
    "source": ("source_accuracy", 1),
    "dev": ("dev", -1),
    "one-shot": ("one_shot", 1),
    "oracle": ("accuracy", 1),
}
LABELS_USED = {"one-shot": "one target label a class", "oracle": "the target's labels"}
# An untrained network gives every image the same flat prediction, which is the densest neighbourhood there is. So a
# label-free rule needs this share of the best source fit. Rivals may fit the source less on purpose, and get more room.
TRAINED_CHECKPOINT, TRAINED_RIVAL = 0.8, 0.25


def rule_named(text: str) -> str:
    if (rule := "-".join(text.lower().replace("_", " ").split())) not in RULES:
        raise unknown("selection rule", text, RULES)
    return rule


def merit(evaluation: Evaluation, rule: str) -> float | None:
    """Higher wins. None if the run did not log what the rule needs."""
    key, sign = RULES[rule]
    return None if evaluation.get(key) is None else sign * evaluation[key]


def select(evaluations: Sequence[Evaluation], rule: str) -> Evaluation | None:
    """The rule's choice. A tie goes to the later evaluation."""
    if rule == "last":
        return evaluations[-1]
    key, sign = RULES[rule]
    candidates = evaluations if rule in LABELS_USED else evaluations[_first_trained(evaluations) :]
    usable = [evaluation for evaluation in reversed(candidates) if evaluation.get(key) is not None]
    return max(usable, key=lambda evaluation: sign * evaluation[key], default=None)


def _first_trained(evaluations: Sequence[Evaluation]) -> int:
    """Later ones count as trained too, since adapting may cost some of the fit."""
    fits = [fit for evaluation in evaluations if (fit := evaluation.get("source_fit")) is not None]
    if len(fits) < len(evaluations):  # the run saw no source image, or an earlier release stored it
        return len(evaluations) // 2
    return next(index for index, fit in enumerate(fits) if fit >= TRAINED_CHECKPOINT * max(fits))


def trained(rivals: Sequence[Evaluation], rule: str) -> list[bool]:
    """Which of several runs on one task the rule may pick."""
    fits = [evaluation.get("source_fit") for evaluation in rivals]
    floor = 0 if rule in LABELS_USED else TRAINED_RIVAL * max(filter(None, fits), default=0)
    return [fit is None or fit >= floor for fit in fits]


def one_shot_accuracy(labels: np.ndarray | None, predicted: np.ndarray) -> float | None:
    """Percent, on the first image of each class. In digest order that is a fair draw, the same in every run."""
    if labels is None:
        return None
    classes, first = np.unique(labels, return_index=True)
    first = first[classes != STRANGER]
    return 100 * float(np.mean(predicted[first] == labels[first])) if len(first) else None


def with_one_shot(runs: Sequence[Run]) -> list[Run]:
    """Earlier releases did not log this score, but kept the predictions that it comes from."""
    scored = list(runs)
    for index, run in enumerate(runs):
        try:
            scored[index] = _with_one_shot(run)
        except PdaError as error:  # a damaged run costs its cell, not the report
            say(str(error))
    return scored


def _with_one_shot(run: Run) -> Run:
    if not run.result or "one_shot" in run.result.evaluations[0] or run.accuracy is None:
        return run
    labels = label_indices(run.images()["target"]["labels"], run.record.source_classes)
    evaluations = [
        evaluation | {"one_shot": one_shot_accuracy(labels, run.evaluation(int(evaluation["step"] or 0))["predicted"])}
        for evaluation in run.result.evaluations
    ]
    return replace(run, result=run.result.model_copy(update={"evaluations": evaluations}))
