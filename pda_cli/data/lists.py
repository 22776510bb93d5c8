"""List files: a row for each image, with its path or id and, optionally, its label."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from pda_cli.data.columns import Table, counts_rows, read_table
from pda_cli.data.folders import Item, named_as_image
from pda_cli.data.labels import label_cells
from pda_cli.data.locating import Locator
from pda_cli.data.names import MISSING, name_key
from pda_cli.data.numbering import CLASSES_FILE, Row, listed_classes, name_numbers
from pda_cli.data.textfiles import read_text
from pda_cli.errors import PdaError, bullets

_INTEGER = re.compile(r"([+-]?\d{1,18})([.,]0*)?")


class Listed(NamedTuple):
    items: list[Item]
    numbers: dict[int, str]  # what its integer labels stand for
    doubtful: list[str]  # lines that were taken for a header


def read_list(
    file: Path,
    root: Path | None = None,
    labelled: bool = True,
    known: Collection[str] = (),
    numbers: Mapping[int, str] | None = None,
) -> Listed:
    """`known` and `numbers` are those of the source."""
    text, locator = read_text(file), Locator(file, root)
    written = cache(locator.written)
    table = read_table(file, text, written)
    searched = not table or 2 * sum(not written(entry.cell) for entry in table.entries) >= len(table.entries)
    if searched:  # the last finds the layout of a list whose images are all elsewhere, so that the error can name them
        table = read_table(file, text, locator.namesakes, False) or table or read_table(file, text, named_as_image)
    if not table:
        raise PdaError(
            f"No column of {file} names an image in {root or file.absolute().parent}, by its path or its id. "
            "A list is CSV or plain text, with a row for each image. If the images are elsewhere, give --root. "
            "For a table of features, save it as .npz."
        )
    cells = [entry.cell for entry in table.entries]
    labels = label_cells(file, table) if labelled else [""] * len(cells)
    paths = list(map(written, cells))
    if searched:
        paths = [found or path for found, path in zip(locator.search(cells, labels), paths, strict=True)]
    missing = [f"line {entry.line}: {entry.cell}" for entry, path in zip(table.entries, paths, strict=True) if not path]
    if 2 * len(missing) >= len(paths):
        remedy = f"They are not under {root}." if root else "If they are elsewhere, give their folder with --root."
        raise PdaError(f"{file} names {len(missing):,} images that are not there. {remedy}{bullets(missing[:20])}")
    rows = [
        Row(entry.line, path or os.path.normpath(os.path.join(locator.beside, entry.cell)), normalize("NFC", label))
        for entry, path, label in zip(table.entries, paths, labels, strict=True)
    ]
    if not _has_labels(file, rows, table, known):
        return Listed([Item(row.path, None) for row in rows], {}, table.doubtful)
    names: dict[int, str] = {}
    if all(matches := [_INTEGER.fullmatch(row.label) for row in rows]):
        # A number that names its own class is spelled as the source spells it, or as it is here, as in 007.
        spelled = {
            int(name): name for name in [*(row.label for row in rows), *known] if name.isascii() and name.isdecimal()
        }
        rows = [row._replace(label=str(int(match[1]))) for row, match in zip(rows, matches, strict=True) if match]
        names = name_numbers(file, rows, known, numbers or {}, spelled)
        rows = [row._replace(label=names[int(row.label)]) for row in rows]
    else:
        rows = _settle_spelling(file, rows)
    first: dict[str, Row] = {}
    for row in rows:
        if (earlier := first.setdefault(row.path, row)).label != row.label:
            raise PdaError(f"{file}: lines {earlier.line} and {row.line} give {row.path} different labels.")
    return Listed([Item(row.path, row.label) for row in rows], names, table.doubtful)


def _has_labels(file: Path, rows: list[Row], table: Table, known: Collection[str]) -> bool:
    """It refuses cells that only look like labels."""
    real = {*known, *(name for _, name in listed_classes(file.with_name(CLASSES_FILE)))}
    doubtful = [row for row in rows if not row.label or (row.label not in real and row.label != row.folder)]
    without = [row for row in doubtful if MISSING.fullmatch(row.label)]
    if len(without) == len(rows):
        return False
    if without:
        found = f" ({without[0].label!r} marks a missing value)" if without[0].label else ""
        raise PdaError(
            f"{file}, line {without[0].line}: no label{found}, though other lines have one. "
            f"Label it or remove it; {len(without):,} line(s) are like that."
        )
    for row in doubtful if table.separator == " " else ():
        first, *rest = row.label.split()
        if rest and name_key(row.label) != name_key(row.folder) and _several_columns(first, rest[-1], row.folder):
            raise PdaError(
                f"{file}, line {row.line}: cannot tell which of {row.label.split()} is the label. "
                "Separate the columns with commas, and head the label's `label`."
            )
    one_each = len({row.folder for row in rows}) == len(rows)
    if counts_rows([row.label for row in rows]) and table.column and not table.headings and not one_each:
        raise PdaError(f"{file}: its first column could be row numbers or labels. Head it `id` or `label`.")
    return True


def _several_columns(first: str, last: str, folder: str) -> bool:
    return (
        bool(_INTEGER.fullmatch(first) or re.fullmatch(r"\d*\.\d+", last))
        or last.lower() in ("train", "val", "test")
        or first == folder
    )


def _settle_spelling(file: Path, rows: list[Row]) -> list[Row]:
    """`Mug` and `mug` are one class if their folder says so, and two if they have a folder each."""
    settled, typed = [], set()
    spellings = defaultdict(set)
    key_of = cache(name_key)
    for row in rows:
        label, key = row.label, key_of(row.label)
        if key_of(row.folder) == key:
            label = row.folder
        else:
            typed.add(key)
        spellings[key].add(label)
        settled.append(row._replace(label=label))
    for key in sorted(typed):
        if len(spellings[key]) > 1:
            raise PdaError(f"{file} spells one label in several ways: {sorted(spellings[key])}. Use one of them.")
    return settled
