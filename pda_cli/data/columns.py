"""Cutting a list file into each image's cell and its label's. The files that exist tell which column is which."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pda_cli.data.folders import named_as_image
from pda_cli.data.names import name_key
from pda_cli.errors import PdaError

SEPARATORS = "\t,;| "
SAMPLE = 40  # rows that the layout is judged by
MOST_COLUMNS = 64  # the images' is among the first so many
MOST_JOINED = 12  # cells, in a path that holds the separator
LABEL_HEADINGS = "classname labelname label labels class classid labelid category categoryid target y".split()  # noqa: SIM905
PATH_HEADINGS = "path filepath imagepath imgpath file filename fname image img imagename imageid id name".split()  # noqa: SIM905
# Columns that are never the label.
OTHER_HEADINGS = {"", "index", "idx", "unnamed:0", "row", "width", "height", "size", "split", "fold", "usage", "url"}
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


def _lines(file: Path, text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator)
    try:
        for cells in reader:
            if "".join(cells).strip(SEPARATORS) and not separator.join(cells).lstrip().startswith("# "):
                cells = cells[next(i for i, cell in enumerate(cells) if cell) :] if separator == " " else cells
                yield Line(reader.line_num, cells)
    except csv.Error as error:
        raise PdaError(f"{file}, line {reader.line_num}: {error}. Is a quote left open?") from error


def _clean(cell: str) -> str:
    return cell.strip().strip('"')


def _cut(cells: list[str], column: int, separator: str, finds: Finds) -> tuple[str, list[str], bool]:
    """The image's cell, the others, and whether it names an image. An unquoted path may span several cells."""
    ends = range(column + 1, min(len(cells), column + MOST_JOINED) + 1)
    spans = [(_clean(separator.join(cells[column:end])), end) for end in ends]
    # A file that is not there is known by its suffix.
    found = next((span for test in (finds, named_as_image) for span in spans if test(span[0])), None)
    cell, end = found or (spans or [("", column)])[0]
    return cell, [_clean(other) for other in cells[:column] + cells[end:]], bool(found)


def read_table(file: Path, text: str, finds: Finds, by_suffix: bool = True) -> Table | None:
    """None if no column holds what `finds` accepts. Without `by_suffix`, a row may name its image by a bare id."""
    layouts: list[tuple[list[int], str, int]] = []
    for rank, separator in enumerate(SEPARATORS):
        sample = list(islice(_lines(file, text[: csv.field_size_limit() - 1], separator), SAMPLE))
        for column in range(min(MOST_COLUMNS, max((len(line.cells) for line in sample), default=0))):
            cells = (_cut(line.cells, column, separator, finds)[0] for line in sample)
            hits = {cell for cell in cells if cell and finds(cell)}
            headings = {name_key(line.cells[column]) for line in sample[:5] if column < len(line.cells)}
            headed = bool(headings & set(PATH_HEADINGS)) - bool(headings & set(LABEL_HEADINGS))
            # Of columns that find as many files, the right one has the fullest names, or else a path's heading.
            fullness = sum(len(cell) for cell in hits if named_as_image(cell))
            layouts += [([len(hits), fullness, headed, -rank, -column], separator, column)] * bool(hits)
    if not layouts:
        return None
    _, separator, column = max(layouts)
    return _entries(file, _lines(file, text, separator), separator, column, finds, by_suffix)


def _entries(file: Path, lines: Iterator[Line], separator: str, column: int, finds: Finds, by_suffix: bool) -> Table:
    entries: list[Entry] = []
    header: list[str] = []
    headed = False  # by a row with a known heading, so that no later one is a title
    for number, cells in lines:
        cell, others, found = _cut(cells, column, separator, finds)
        words = [] if found else [_clean(cell) for cell in cells if cell or separator != " "]
        keys = list(map(name_key, words))
        known = len(keys) > column and (keys[column] in PATH_HEADINGS or bool(set(LABEL_HEADINGS) & set(keys)))
        known = known and (separator != " " or keys[column] in PATH_HEADINGS)  # a title can say "label" too
        if words and words == header:
            continue
        if found or (not by_suffix and (entries or (headed and not known))):
            entries.append(Entry(number, cell, others))
        elif entries or ("/" in cell and "." in cell[-5:] and not known):  # a line that names a file is no title
            line = separator.join(cells)[:200]
            raise PdaError(f"{file}, line {number}: expected an image's path and a label, got {line!r}.")
        elif known or not headed:
            header, headed = words, known or (not by_suffix and len(words) > max(1, column))
    # A title has other cells than the rows have.
    widths = {len(entry.others) + 1 for entry in entries[:SAMPLE]}
    usable = headed or (separator != " " and len(header) in widths and all(header[1:]))
    return Table(entries, header[:column] + header[column + 1 :] if usable else [], separator, column)


def label_cells(file: Path, table: Table) -> list[str]:
    """Each entry's label as it is written; empty where it has none."""
    entries, headings = table.entries, table.headings
    if table.separator == " ":
        if len(headings) < 2:
            return [" ".join(filter(None, entry.others)) for entry in entries]
        entries = [entry._replace(others=list(filter(None, entry.others))) for entry in entries]
    width = max(len(entry.others) for entry in entries)
    columns = [[entry.others[i] if i < len(entry.others) else "" for entry in entries] for i in range(width)]
    for entry in entries if headings else ():
        if any(entry.others[len(headings) :]):
            raise PdaError(
                f"{file}, line {entry.line}: more cells than the header has. Quote a label with a separator."
            )
    names = [*map(name_key, headings), *["?"] * width][:width]
    if named := [names.index(heading) for heading in LABEL_HEADINGS if heading in names]:
        return columns[named[0]]
    left = [i for i, name in enumerate(names) if any(columns[i]) and name not in {*OTHER_HEADINGS, *PATH_HEADINGS}]
    if len(left) < 2:
        return columns[left[0]] if left else [""] * len(entries)
    rows = list(zip(*(columns[i] for i in left), strict=True))
    if headings and all(
        sorted(cell.removesuffix(".0") for cell in row) == [*"0" * (len(row) - 1), "1"] for row in rows
    ):
        return [headings[left[[cell[0] for cell in row].index("1")]] for row in rows]  # a column for each class
    raise PdaError(
        f"{file}, line {entries[0].line}: cannot tell which of {list(rows[0])} is the label. Head its column `label`."
    )
