"""Comparing predictions with labels. This is the only use that target labels have."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pda_cli.files import csv_text

STRANGER = -1  # the label of an image of no source class
UNKNOWN_FROM = 0.5  # the chance of being a stranger at which an image is flagged
# A class is believed present if it has an image this sure, or this fraction of what a typical image's class gets.
SURE, PRESENT_SHARE = 0.5, 0.2
# A target has collapsed if one class takes this share of it, though the source alone gives that class under half.
COLLAPSED_SHARE = 0.9


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    paths: Sequence[str]
    predicted: np.ndarray  # indices into `classes`
    confidence: np.ndarray
    names: Sequence[str | None] = (None,)  # the true classes, if known
    # Evaluations before the last, and runs of format 1, lack these two.
    strangeness: np.ndarray | None = None  # the chance of being of no source class
    unadapted: np.ndarray | None = None  # what the source alone predicts
    unreadable: Sequence[tuple[str, str | None, str]] = ()  # the path, label and cause of each image left out

    @property
    def labels(self) -> np.ndarray | None:
        return label_indices(self.names, self.classes)

    @property
    def unknown(self) -> np.ndarray:
        return np.zeros(len(self.paths), bool) if self.strangeness is None else self.strangeness > UNKNOWN_FROM

    def of_source_classes(self, rejecting: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The labels and predictions of the images that are known to have a source class."""
        if (labels := self.labels) is None:
            return np.empty(0, int), np.empty(0, int)
        guesses = np.where(self.unknown, STRANGER, self.predicted) if rejecting else self.predicted
        return labels[labels != STRANGER], guesses[labels != STRANGER]

    def accuracy(self) -> float | None:
        labels, guesses = self.of_source_classes()
        return 100 * float(np.mean(guesses == labels)) if len(labels) else None

    def per_class(self, rejecting: bool = False) -> dict[str, dict[str, float]]:
        labels, guesses = self.of_source_classes(rejecting)
        counts, right = np.bincount(labels), np.bincount(labels, weights=guesses == labels)
        return {
            self.classes[k]: {"n": int(counts[k]), "accuracy": float(100 * right[k] / counts[k])}
            for k in np.flatnonzero(counts)
        }

    def class_mean(self, rejecting: bool = False) -> float | None:
        rows = self.per_class(rejecting).values()
        return float(np.mean([row["accuracy"] for row in rows])) if rows else None

    def open_set_scores(self) -> dict[str, float | None]:
        """In percent. H is the harmonic mean of the strangers' recall and the class mean, where a flag is an error."""
        scores: dict[str, float | None] = dict.fromkeys(("unknown_recall", "h_score", "auroc"))
        labels = self.labels
        if labels is None or self.strangeness is None or not (strangers := labels == STRANGER).any():
            return scores
        scores["unknown_recall"] = recall = 100 * float(self.unknown[strangers].mean())
        if (known := self.class_mean(rejecting=True)) is not None:
            scores["h_score"] = 2 * known * recall / (known + recall) if recall else 0.0
            others = np.sort(self.strangeness[~strangers])
            below = sum(others.searchsorted(self.strangeness[strangers], side).mean() for side in ("left", "right"))
            scores["auroc"] = float(50 * below / len(others))
        return scores

    def confusions(self, most: int = 5) -> list[dict[str, Any]]:
        pairs = zip(*(side.tolist() for side in self.of_source_classes()), strict=True)
        wrong = Counter(sorted(pair for pair in pairs if pair[0] != pair[1]))
        return [
            {"label": self.classes[a], "predicted": self.classes[b], "n": n} for (a, b), n in wrong.most_common(most)
        ]

    def counts(self) -> dict[str, int]:
        """The images given to each class, most first. Flagged ones are given to none."""
        counts = np.bincount(self.predicted[~self.unknown])
        return {self.classes[k]: int(counts[k]) for k in np.argsort(-counts, kind="stable") if counts[k]}

    def estimated_classes(self) -> list[str]:
        counts = self.counts()
        floor = PRESENT_SHARE * sum(count**2 for count in counts.values()) / max(1, sum(counts.values()))
        calibrated = self.strangeness is not None
        sure = {self.classes[k] for k in np.unique(self.predicted[self.confidence > SURE]) if calibrated}
        return [name for name, count in counts.items() if count >= floor or name in sure]

    def warnings(self) -> list[str]:
        top = np.bincount(self.predicted).argmax()
        share = np.mean(self.predicted == top)
        if self.unadapted is None or len(self.paths) < 3 or share < COLLAPSED_SHARE:
            return []
        if (before := np.mean(self.unadapted == top)) >= 0.5:
            return []
        return [
            f"This run puts {share:.0%} of the images into one class, {self.classes[top]!r}. A source-only model puts "
            f"{before:.0%} there, and uses {len(np.unique(self.unadapted))} class(es). "
            "If the images are varied, the run has collapsed: do not trust its labels."
        ]

    def summary(self) -> dict[str, Any]:
        counts = self.counts()
        return {
            "n_target": len(self.paths),
            "accuracy": self.accuracy(),
            "class_mean_accuracy": self.class_mean(),
            "unreadable": {path: cause for path, _, cause in self.unreadable},
            "n_unknown": int(self.unknown.sum()),
            **self.open_set_scores(),
            "estimated_classes": self.estimated_classes(),
            "class_counts": counts,
            "class_shares": {name: count / len(self.paths) for name, count in counts.items()},
            "least_confident": [
                {
                    "path": self.paths[i],
                    "predicted": self.classes[self.predicted[i]],
                    "confidence": float(self.confidence[i]),
                }
                for i in self.least_sure()[:5]
            ],
            "per_class": self.per_class(),
            "confusions": self.confusions(),
            "warnings": self.warnings(),
        }

    def least_sure(self) -> np.ndarray:
        """The images that are not flagged, least confident first."""
        order = np.argsort(self.confidence, kind="stable")
        return order[~self.unknown[order]]

    def columns(self) -> dict[str, list[Any]]:
        """In order of path. An image that could not be read has no label, no confidence, and the cause."""
        lost = len(self.unreadable)
        columns: dict[str, list[Any]] = {
            "path": [*self.paths, *(path for path, _, _ in self.unreadable)],
            "predicted": [self.classes[k] for k in self.predicted] + [""] * lost,
            "confidence": [round(value, 6) for value in self.confidence.tolist()] + [0.0] * lost,
        }
        if None not in self.names:
            columns["label"] = [*self.names, *(label for _, label, _ in self.unreadable)]
        columns["unknown"] = self.unknown.tolist() + [True] * lost
        if lost:
            columns["error"] = [""] * len(self.paths) + [cause for _, _, cause in self.unreadable]
        order = sorted(range(len(columns["path"])), key=columns["path"].__getitem__)
        return {name: [column[i] for i in order] for name, column in columns.items()}

    def followed_by(self, other: "Predictions") -> "Predictions":
        arrays = ("predicted", "confidence", "strangeness", "unadapted")
        joined: dict[str, Any] = {key: np.concatenate([getattr(self, key), getattr(other, key)]) for key in arrays}
        return replace(self, paths=[*self.paths, *other.paths], names=[*self.names, *other.names], **joined)

    def csv(self) -> str:
        columns = self.columns()
        columns["unknown"] = [str(flag).lower() for flag in columns["unknown"]]
        return csv_text(list(columns), zip(*columns.values(), strict=True))


def label_indices(labels: Sequence[str | None], classes: list[str]) -> np.ndarray | None:
    number = {name: index for index, name in enumerate(classes)}
    return None if None in labels else np.array([number.get(label or "", STRANGER) for label in labels], dtype=np.int64)
