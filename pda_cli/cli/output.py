"""Printing results. Names go through rich as plain text, never as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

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


def print_accuracy(summary: dict[str, Any]) -> None:
    if summary["accuracy"] is None:
        print(f"Labelled {summary['n_target']:,} images. They have no labels of their own, so there is no accuracy.")
    else:
        print(
            f"Accuracy: {summary['accuracy']:.2f}% on {summary['n_target']:,} images "
            f"(class mean {summary['class_mean_accuracy']:.2f}%), at the last step"
        )


def print_beliefs(summary: dict[str, Any], doubts: bool) -> None:
    """The classes that the model finds in the images and, with `doubts`, where to check it."""
    held, shares = summary["estimated_classes"], summary["class_shares"]
    shown = held[:MOST_CLASSES]
    print(f"\nThe target seems to hold {len(held)} class{'es' * (len(held) != 1)}:")
    rows = [[name, f"{shares[name]:.1%}"] for name in shown]
    if len(shares) > len(shown):
        rows.append([f"({len(shares) - len(shown)} others)", f"{1 - sum(shares[name] for name in shown):.1%}"])
    print_table(["Class", "Share"], rows, numbers_from=1)
    if doubts:
        print("\nLeast confident:")
        rows = [[row["path"], row["predicted"], f"{row['confidence']:.2f}"] for row in summary["least_confident"]]
        print_table(["Image", "Predicted", "Confidence"], rows, numbers_from=2)
        print("\nAn object of no source class still gets a source label.")
