"""Which of a list's other columns holds the labels."""

import re
from pathlib import Path

from pda_cli.data.columns import LABEL_HEADINGS, ROW_HEADING, Table
from pda_cli.data.folders import named_as_image
from pda_cli.data.names import name_key
from pda_cli.errors import PdaError

NEVER_LABELS = re.compile(
    r"(image|img|photo|file)?(id|path|url)|filename|width|height|size|split|subset|fold|usage|notes?|date"
)
_FLAGS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}


def label_cells(file: Path, table: Table) -> list[str]:
    """Each entry's label as it is written; empty where it has none."""
    entries, headings = table.entries, table.headings
    if table.separator == " " and len(headings) < 2:
        return [" ".join(filter(None, entry.others)) for entry in entries]
    for entry in entries if headings else ():
        if any(entry.others[len(headings) :]):
            raise PdaError(
                f"{file}, line {entry.line}: more cells than the header has. Quote a label with a separator."
            )
    width = max(len(entry.others) for entry in entries)
    columns = [[entry.others[i] if i < len(entry.others) else "" for entry in entries] for i in range(width)]
    keys = [*map(name_key, headings), *["?"] * width][:width]
    filled = [i for i, key in enumerate(keys) if not ROW_HEADING.fullmatch(key) and (headings or any(columns[i]))]
    left = [i for i in filled if not NEVER_LABELS.fullmatch(keys[i]) and not all(map(named_as_image, columns[i]))]

    flags = [[_FLAGS.get(cell.lower()) for cell in row] for row in zip(*(columns[i] for i in left), strict=True)]
    binary = bool(headings) and len(left) > 1 and not any(None in row for row in flags)
    if binary and all(row.count(1) == 1 for row in flags):  # a column for each class
        return [headings[left[row.index(1)]] for row in flags]
    if named := [heading for heading in LABEL_HEADINGS if heading in keys]:
        if keys.count(named[0]) > 1:
            raise PdaError(f"{file} has {keys.count(named[0])} columns headed {named[0]}. Give each image its own row.")
        return columns[keys.index(named[0])]
    if len(left) < 2:
        return columns[left[0]] if left else [""] * len(entries)
    if binary:
        entry, row = next(pair for pair in zip(entries, flags, strict=True) if pair[1].count(1) != 1)
        raise PdaError(f"{file}, line {entry.line}: {row.count(1)} classes are marked, and an image must have one.")
    choices = [headings[i] if headings else columns[i][0] for i in left]
    raise PdaError(
        f"{file}, line {entries[0].line}: cannot tell which of {choices} is the label. Head its column `label`."
    )
