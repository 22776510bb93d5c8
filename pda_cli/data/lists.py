"""List files: a line for each image, with its path and, optionally, its label."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pda_cli.data.folders import SUFFIXES, Item, is_image
from pda_cli.data.names import name_key
from pda_cli.errors import PdaError, bullets
from pda_cli.files import read_json

MANIFEST = "manifest.json"
MAX_BYTES = 512 * 2**20
_SPACED = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))})\"?)(?:\s+(.*))?", re.IGNORECASE)
_INTEGER = re.compile(r"-?\d+(\.0*)?")
_LABEL_HEADINGS = ("classname", "labelname", "label", "class", "category", "target")


class Row(NamedTuple):
    line: int
    path: str
    label: str | None


def read_list(file: Path, root: Path | None = None, labelled: bool = True) -> list[Item]:
    rows = _locate(file, list(_parse(file, labelled)), root)
    without = [row for row in rows if row.label is None]
    if without and len(without) < len(rows):
        raise PdaError(f"{file}, line {without[0].line}: no label, though other lines have one. Label all or none.")
    if not without:
        numbered = all(_INTEGER.fullmatch(row.label or "") for row in rows)
        rows = _name_numbers(file, rows) if numbered else _settle_spelling(file, rows)
    first: dict[str, Row] = {}
    for row in rows:
        if (earlier := first.setdefault(row.path, row)).label != row.label:
            raise PdaError(f"{file}: lines {earlier.line} and {row.line} give {row.path} different labels.")
    return [Item(row.path, row.label) for row in rows]


def read_manifest(list_file: Path) -> dict[str, Any]:
    """What `pda split` wrote about this list; empty for any other list."""
    path = list_file.with_name(MANIFEST)
    if not path.is_file():
        return {}
    try:
        manifest = read_json(path)
    except ValueError as error:
        raise PdaError(f"{path} is not valid JSON ({error}). Write it again with `pda split --out`.") from error
    return manifest if isinstance(manifest, dict) and isinstance(manifest.get("classes"), list) else {}


def _lines(file: Path) -> list[str]:
    if file.stat().st_size > MAX_BYTES:
        raise PdaError(f"{file} is over the {MAX_BYTES >> 20} MiB limit for a list file.")
    try:
        return file.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise PdaError(f"{file} is not UTF-8 text. Give a folder, or a list file saved as UTF-8.") from error


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        match = _SPACED.fullmatch(line.strip())
        return [cell.strip('"') for cell in match.groups("")] if match else line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a field of over 128 KiB is no path
        return [line]


def _separator(lines: list[str]) -> str:
    """The first separator that cuts an image's name out of a line."""
    for line in lines:
        for separator in "\t,;|":
            cells = _cells(line, separator) if separator in line else []
            if len(cells) > 1 and any(map(is_image, cells[:-1] if _is_lone_path(line, cells) else cells)):
                return separator
        if _SPACED.fullmatch(line.strip()):
            break
    return " "


def _is_lone_path(line: str, cells: list[str]) -> bool:
    """Whether `a/b, c.jpg` is a path with a comma in it, and not a label followed by a path."""
    return is_image(line.strip()) and "/" in cells[0]


def _parse(file: Path, labelled: bool) -> Iterator[Row]:
    lines = [(n, line) for n, line in enumerate(_lines(file), 1) if line.strip(' \t,;|"') and not line.startswith("# ")]
    separator = _separator([line for _, line in lines])
    header: list[str] = []
    started = False
    for number, line in lines:
        cells = _cells(line, separator)
        at = next((index for index, cell in enumerate(cells) if is_image(cell)), None)
        if at is None:
            keys = [name_key(cell) for cell in cells]
            # Titles and headers come first. A line that names a file is an entry, and is never passed over.
            if (started and keys != header) or re.search(r"[/\\]\S*\.\w{2,4}\b", line):
                raise PdaError(f"{file}, line {number}: expected an image's path and a label, got {line[:200]!r}.")
            header = keys
            continue
        started = True
        path, others = cells[at], [cell for index, cell in enumerate(cells) if index != at and cell]
        column = next((header.index(name) for name in _LABEL_HEADINGS if name in header), None)
        if separator != " " and column not in (None, at) and len(header) == len(cells):
            others = [cells[column or 0]]
        elif at and len(others) > 1 and (file.parent / (whole := line[: line.index(path) + len(path)])).is_file():
            path, others = whole, [cell for cell in cells[at + 1 :] if cell]  # an unquoted separator in the path
        if labelled and len(others) > 1:
            raise PdaError(
                f"{file}, line {number}: cannot tell which of {others} is the label. Head its column `label`."
            )
        yield Row(number, path, others[0] if labelled and others and others[0] else None)


def _locate(file: Path, rows: list[Row], root: Path | None) -> list[Row]:
    """Make the paths absolute: against the list's folder or, given a root, by their longest ending under it."""
    located, missing = [], []
    base = os.path.abspath(root or file.parent)
    for row in rows:
        candidates = _under_root(base, row.path) if root else _beside(base, row.path)
        if path := next(filter(os.path.isfile, candidates), None):
            located.append(row._replace(path=os.path.normpath(path)))
        else:
            missing.append(f"line {row.line}: {row.path}")
            if len(missing) == 20:
                break
    if missing:
        remedy = f"They are not under {root}." if root else "If they are elsewhere, give their folder with --root."
        raise PdaError(f"{file} names images that are not there (up to 20 shown). {remedy}{bullets(missing)}")
    return located


def _beside(base: str, path: str) -> Iterator[str]:
    yield os.path.join(base, path)
    yield os.path.join(base, path.replace("\\", "/"))


def _under_root(root: str, path: str) -> Iterator[str]:
    parts = [part for part in re.split(r"[/\\]", path) if part]
    # The class folder is never dropped: file names repeat from class to class.
    for start in range(max(1, len(parts) - 1)):
        yield os.path.join(root, *parts[start:])
        if "images" in parts[start:]:  # copies of Office-31 differ in this level
            yield os.path.join(root, *(part for part in parts[start:] if part != "images"))
    if os.path.isabs(path):
        yield path


def _parent(row: Row) -> str:
    return os.path.basename(os.path.dirname(row.path))


def _name_numbers(file: Path, rows: list[Row]) -> list[Row]:
    """Integer labels take their names from a manifest, or else from the images' folders."""
    classes_file = file.with_name("classes.txt")
    listed = read_manifest(file).get("classes")
    if listed is None and classes_file.is_file():
        listed = [line.strip() for line in _lines(classes_file) if line.strip()]
    listed_keys = {name_key(name) for name in listed or []}
    name_of: dict[int, Row] = {}
    number_of: dict[str, int] = {}
    named = []
    for row in rows:
        number, folder = int(float(row.label or "")), _parent(row)
        where = f"{file}, line {row.line}: label {number}"
        if listed is not None:
            if not 0 <= number < len(listed):
                raise PdaError(f"{where} is outside the manifest, whose classes are numbered 0 to {len(listed) - 1}.")
            if name_key(folder) in listed_keys and name_key(folder) != name_key(listed[number]):
                raise PdaError(f"{where} is {listed[number]!r} in the manifest, but the image is in {folder!r}.")
        elif _parent(name_of.setdefault(number, row)) != folder or number_of.setdefault(folder, number) != number:
            raise PdaError(
                f"{where} conflicts with an earlier line: labels and folders do not pair one to one ({folder!r}). "
                "Correct it, use class names as labels, or put the names, one a line, in classes.txt beside the list."
            )
        named.append(row._replace(label=folder if listed is None else listed[number]))
    return named


def _settle_spelling(file: Path, rows: list[Row]) -> list[Row]:
    """`Mug` and `mug` are one class if their folder says so, and two if they have a folder each."""
    settled, typed = [], set()
    spellings = defaultdict(set)
    for row in rows:
        label, key = row.label or "", name_key(row.label or "")
        if name_key(_parent(row)) == key:
            label = _parent(row)
        else:
            typed.add(key)
        spellings[key].add(label)
        settled.append(row._replace(label=label))
    for key in sorted(typed):
        if len(spellings[key]) > 1:
            raise PdaError(f"{file} spells one label in several ways: {sorted(spellings[key])}. Use one of them.")
    return settled
