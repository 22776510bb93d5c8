"""Comparing predictions with labels. This is the only use that target labels have."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pda_cli.files import csv_text

# A class is believed present if it gets this fraction of what a typical image's class gets.
PRESENT_SHARE = 0.2


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    paths: Sequence[str]
    predicted: np.ndarray  # indices into `classes`
    confidence: np.ndarray
    labels: np.ndarray | None = None

    def accuracy(self) -> float | None:
        return None if self.labels is None else 100 * float(np.mean(self.predicted == self.labels))

    def per_class(self) -> dict[str, dict[str, float]]:
        if self.labels is None:
            return {}
        counts = np.bincount(self.labels)
        right = np.bincount(self.labels, weights=self.predicted == self.labels)
        return {
            self.classes[k]: {"n": int(counts[k]), "accuracy": float(100 * right[k] / counts[k])}
            for k in np.flatnonzero(counts)
        }

    def class_mean(self) -> float | None:
        return None if self.labels is None else float(np.mean([row["accuracy"] for row in self.per_class().values()]))

    def confusions(self, most: int = 5) -> list[dict[str, Any]]:
        pairs = [] if self.labels is None else zip(self.labels.tolist(), self.predicted.tolist(), strict=True)
        wrong = Counter(sorted(pair for pair in pairs if pair[0] != pair[1]))
        return [
            {"label": self.classes[a], "predicted": self.classes[b], "n": n} for (a, b), n in wrong.most_common(most)
        ]

    def shares(self) -> dict[str, float]:
        """Each predicted class's share of the images, largest first."""
        shares = np.bincount(self.predicted) / len(self.predicted)
        return {self.classes[k]: float(shares[k]) for k in np.argsort(-shares, kind="stable") if shares[k]}

    def summary(self) -> dict[str, Any]:
        shares = self.shares()
        floor = PRESENT_SHARE * sum(share**2 for share in shares.values())
        return {
            "n_target": len(self.paths),
            "accuracy": self.accuracy(),
            "class_mean_accuracy": self.class_mean(),
            "estimated_classes": [name for name, share in shares.items() if share >= floor],
            "class_shares": shares,
            "least_confident": [
                {
                    "path": self.paths[i],
                    "predicted": self.classes[self.predicted[i]],
                    "confidence": float(self.confidence[i]),
                }
                for i in np.argsort(self.confidence, kind="stable")[:5]
            ],
            "per_class": self.per_class(),
            "confusions": self.confusions(),
        }

    def columns(self) -> dict[str, list[Any]]:
        """In order of path."""
        order = sorted(range(len(self.paths)), key=self.paths.__getitem__)
        columns: dict[str, list[Any]] = {
            "path": [self.paths[i] for i in order],
            "predicted": [self.classes[k] for k in self.predicted[order]],
            "confidence": [round(value, 6) for value in self.confidence[order].tolist()],
        }
        return columns if self.labels is None else columns | {"label": [self.classes[k] for k in self.labels[order]]}

    def csv(self) -> str:
        columns = self.columns()
        return csv_text(list(columns), zip(*columns.values(), strict=True))


def label_indices(labels: Sequence[str | None], classes: list[str]) -> np.ndarray | None:
    number = {name: index for index, name in enumerate(classes)}
    return None if None in labels else np.array([number[label or ""] for label in labels], dtype=np.int64)
