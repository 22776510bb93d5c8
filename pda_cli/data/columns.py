"""Cutting a list file into each image's cell and the rest. Headings, and the files that exist, tell which is which."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from pda_cli.data.folders import named_as_image
from pda_cli.data.names import name_key
from pda_cli.errors import PdaError

SEPARATORS = "\t,;| "
SAMPLE = 40  # rows that the layout is judged by
MOST_COLUMNS = 64  # the images' is among the first so many
MOST_JOINED = 12  # cells, in a path that holds the separator
# Headings are compared as `name_key` spells them. The first of these that a file has is its label's.
LABEL_HEADINGS = ("classname", "labelname", "label", "labels", "class", "classid", "labelid", "category", "target")
FILE_HEADING = re.compile(r"(image|img|photo|picture|file|f(?=name))?(file)?(path|name|id)?")
ROW_HEADING = re.compile(r"|index|idx|row|unnamed:\d+")
Finds = Callable[[str], object]


class Line(NamedTuple):
    number: int
    cells: list[str]


class Entry(NamedTuple):
    line: int
    cell: str  # names the image
    others: list[str]  # the rest of its row


class Table(NamedTuple):
    entries: list[Entry]
    headings: list[str]  # of the other columns, as they are spelled; empty with no header
    separator: str
    column: int  # the images'
    doubtful: list[str]  # lines that were taken for a title or a header, and could be entries


def _lines(file: Path, text: str, separator: str, strict: bool = False) -> Iterator[Line]:
    reader, start = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            if "".join(cells).strip(SEPARATORS) and not separator.join(cells).startswith("# "):
                yield Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise PdaError(f"{file}, line {start}: {error}. Is a quote left open?") from error


def _cut(cells: list[str], column: int, separator: str, finds: Finds) -> tuple[str, list[str], bool]:
    """The image's cell, the others, and whether it names an image. An unquoted path may span several cells."""
    ends = range(column + 1, min(len(cells), column + MOST_JOINED) + 1)
    spans = [(glue.join(cells[column:end]).strip(), end) for end in ends for glue in (separator, f"{separator} ")]
    # A file that is not there is known by its suffix.
    found = next((span for test in (finds, named_as_image) for span in spans if test(span[0])), None)
    cell, end = found or (spans or [("", column)])[0]
    return cell, [other.strip() for other in cells[:column] + cells[end:]], bool(found)


def _promise(heading: str) -> int:
    """How surely a heading is the images'."""
    key = name_key(heading)
    if key in LABEL_HEADINGS or ROW_HEADING.fullmatch(key):
        return -1
    return 0 if not FILE_HEADING.fullmatch(key) else 1 if key in ("id", "name") else 2


def read_table(file: Path, text: str, finds: Finds, by_suffix: bool = True) -> Table | None:
    """None if no column holds what `finds` accepts. Without `by_suffix`, a row may name its image by a bare id."""
    layouts = []
    for rank, separator in enumerate(SEPARATORS):
        sample = list(islice(_lines(file, text[: csv.field_size_limit() - 1], separator), SAMPLE))
        for column in range(min(MOST_COLUMNS, max((len(line.cells) for line in sample), default=0))):
            cells = [_cut(line.cells, column, separator, finds)[0] for line in sample]
            if hits := {cell for cell in cells if cell and finds(cell)}:
                above = list(takewhile(lambda cell, hits=hits: cell not in hits, cells))  # type: ignore[misc]
                promise = max(map(_promise, above), key=abs, default=0)
                merit = promise, any(map(named_as_image, hits)), not counts_rows(cells[len(above) :]), len(hits)
                layouts.append((merit, -rank, -column, separator))
    # Row numbers can name files too, so finding the most is not enough.
    most = max((merit[-1] for merit, *_ in layouts), default=0)
    if not most:
        return None
    _, _, back, separator = max(layout for layout in layouts if 2 * layout[0][-1] >= most)
    return _entries(file, _lines(file, text, separator, strict=True), separator, -back, finds, by_suffix)


def counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(start + index) for index in range(len(cells))] for start in (0, 1))


def _entries(file: Path, lines: Iterator[Line], separator: str, column: int, finds: Finds, by_suffix: bool) -> Table:
    entries: list[Entry] = []
    header, doubtful = Line(0, []), []
    headed = False  # by a row that looks like a header, so that no later one is a title
    for number, cells in lines:
        cell, others, found = _cut(cells, column, separator, finds)
        words = [] if found else [cell.strip() for cell in cells if cell or separator != " "]
        # A title can say "label" too, so among spaces only the images' own heading counts.
        known = _promise(cell) > 0 or (separator != " " and any(name_key(word) in LABEL_HEADINGS for word in words))
        if words and words == header.cells:
            continue
        if found or (not by_suffix and (entries or (headed and not known))):
            entries.append(Entry(number, cell, others))
        elif entries or ("/" in cell and "." in cell[-5:] and not known):  # a line that names a file is no title
            line = separator.join(cells)[:200]
            raise PdaError(f"{file}, line {number}: expected an image's path and a label, got {line!r}.")
        elif known or not headed:
            header, headed = Line(number, words), known or (not by_suffix and sum(map(bool, words)) > max(1, column))
            doubtful = [] if known or by_suffix else [f"line {number}: {separator.join(cells)[:80]}"]
    names, widths = header.cells, {len(entry.others) + 1 for entry in entries[:SAMPLE]}
    if widths == {len(names) + 1} and column and all(entry.others[0].isdecimal() for entry in entries[:SAMPLE]):
        names = ["", *names]  # R gives its row names no heading
    # A title has other cells than the rows have.
    usable = headed or (separator != " " and len(names) in widths and all(names[1:]))
    return Table(entries, names[:column] + names[column + 1 :] if usable else [], separator, column, doubtful)
