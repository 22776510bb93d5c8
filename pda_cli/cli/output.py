"""Printing results. Names go through rich as plain text, never as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pda_cli.console import say

MOST_CLASSES = 40


def console() -> Console:
    """A pipe has no width, so nothing written to one is wrapped or cut."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    numbers_from: int | None = None,
    screen: Console | None = None,
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        numeric = numbers_from is not None and index >= numbers_from
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    (screen or console()).print(table)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def say_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}")


def print_accuracy(summary: dict[str, Any]) -> None:
    if summary["accuracy"] is not None:
        scored = sum(row["n"] for row in summary["per_class"].values())
        print(
            f"Accuracy: {summary['accuracy']:.2f}% on {scored:,} images "
            f"(class mean {summary['class_mean_accuracy']:.2f}%), at the last step"
        )
    else:
        reason = "no labels of their own" if summary["unknown_recall"] is None else "no source class"
        print(f"Labelled {summary['n_target']:,} images. They have {reason}, so there is no accuracy.")
    if summary["h_score"] is not None:
        print(
            f"Open set: H-score {summary['h_score']:.2f}, AUROC {summary['auroc']:.2f}, "
            f"{summary['unknown_recall']:.2f}% of the strangers flagged"
        )
    if summary["n_unknown"]:
        print(f"Flagged as unknown: {summary['n_unknown']:,} of {summary['n_target']:,} seem to be of no source class.")


def print_beliefs(summary: dict[str, Any], doubts: bool) -> None:
    """The classes that the model finds in the images and, with `doubts`, where to check it."""
    held, counts = summary["estimated_classes"], summary["class_counts"]
    if not held:
        return
    print(f"\nThe target seems to hold {len(held)} class{'es' * (len(held) != 1)}:")
    shown = [(name, counts[name]) for name in held[:MOST_CLASSES]]
    if others := len(counts) - len(shown):
        shown.append((f"({others} other{'s' * (others != 1)})", sum(counts.values()) - sum(n for _, n in shown)))
    rows = [[name, f"{count:,}", f"{count / summary['n_target']:.1%}"] for name, count in shown]
    print_table(["Class", "Images", "Share"], rows, numbers_from=1)
    if doubts:
        print("\nLeast confident:")
        rows = [[row["path"], row["predicted"], f"{row['confidence']:.2f}"] for row in summary["least_confident"]]
        print_table(["Image", "Predicted", "Confidence"], rows, numbers_from=2)
