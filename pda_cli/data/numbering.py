"""Giving a list's integer labels their names."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from pda_cli.data.names import name_key
from pda_cli.data.textfiles import read_manifest, read_text
from pda_cli.errors import PdaError

CLASSES_FILE = "classes.txt"
SORTED_SHARE = 0.75  # folders are classes if this share of the images keeps to one pairing of them with labels
_HEADINGS = {"id", "index", "name", "names", "class", "classes", "classname", "label", "labels", "category"}
_NUMBERED = re.compile(r"(?P<number>\d+)[\s,;:]+(?P<name>.+)"), re.compile(r"(?P<name>.+?)\s*[\t,;:]\s*(?P<number>\d+)")


class Row(NamedTuple):
    line: int
    path: str
    label: str

    @property
    def folder(self) -> str:
        return os.path.basename(os.path.dirname(self.path))


def listed_classes(file: Path) -> list[tuple[int | None, str]]:
    """Each line's name, with its number if the lines count up from 0 or 1."""
    lines = [line.strip() for line in read_text(file).split("\n") if line.strip()] if file.is_file() else []
    lines = [line for line in lines if not line.startswith("#")]
    if lines and set(re.findall("[a-z]+", lines[0].lower()) or [""]) <= _HEADINGS and not re.search(r"\d", lines[0]):
        lines = lines[1:]
    for pattern in _NUMBERED:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        numbers = sorted(int(match["number"]) for match in matches)
        if numbers in (list(range(len(lines))), list(range(1, len(lines) + 1))):
            return [(int(match["number"]), match["name"]) for match in matches]
    return [(None, line) for line in lines]


def name_numbers(
    file: Path, rows: list[Row], known: Collection[str], source: Mapping[int, str], spelled: Mapping[int, str]
) -> dict[int, str]:
    """From a manifest or classes.txt, else the images' folders, else the `source` list's numbers, else `spelled`."""
    numbers = {int(row.label) for row in rows}
    if (manifest := read_manifest(file).get("classes")) is not None:
        return _checked(file, rows, dict(enumerate(manifest)), "the manifest")
    if listed := listed_classes(file.with_name(CLASSES_FILE)):
        return _checked(file, rows, _from_listing(file, rows, listed, source), CLASSES_FILE)
    # Folders of patients or batches each have one label too, but a label does not have one folder.
    pairs, folders = Counter((row.folder, row.label) for row in rows), {row.folder for row in rows}
    usual = ({pair[side]: count for pair, count in reversed(pairs.most_common())} for side in (0, 1))
    paired = len(folders) > 1 and min(sum(counts.values()) for counts in usual) >= SORTED_SHARE * len(rows)
    if paired or {*map(name_key, folders)} <= {*map(name_key, known)}:
        return _from_folders(file, rows)
    return {number: source.get(number) or spelled.get(number, str(number)) for number in numbers}


def _from_listing(
    file: Path, rows: list[Row], listed: list[tuple[int | None, str]], source: Mapping[int, str]
) -> dict[int, str]:
    if listed[0][0] is not None:
        return {number or 0: name for number, name in listed}
    numbers = {int(row.label) for row in rows}
    options = [dict(enumerate((name for _, name in listed), start)) for start in (0, 1)]
    fitting = [names for names in options if numbers <= names.keys()]
    if len(fitting) < 2:
        return (fitting or options)[0]
    evidence = {(int(row.label), name_key(row.folder)) for row in rows} | {(n, name_key(k)) for n, k in source.items()}
    support = [sum((number, name_key(name)) in evidence for number, name in names.items()) for names in options]
    if support[0] == support[1]:
        first = int(rows[0].label)
        raise PdaError(
            f"{file}: its labels could count from 0 or from 1, so {first} is {options[0][first]!r} or "
            f"{options[1][first]!r}. Start each line of {CLASSES_FILE} with its number, or use names as labels."
        )
    return options[support[1] > support[0]]


def _checked(file: Path, rows: list[Row], names: dict[int, str], origin: str) -> dict[int, str]:
    keys = {name_key(name) for name in names.values()}
    for row in {(row.label, row.folder): row for row in reversed(rows)}.values():
        where, name = f"{file}, line {row.line}: label {row.label}", names.get(int(row.label))
        if name is None:
            raise PdaError(f"{where} is outside {origin}, whose classes are numbered {min(names)} to {max(names)}.")
        if name_key(row.folder) in keys and name_key(row.folder) != name_key(name):
            raise PdaError(f"{where} is {name!r} in {origin}, but the image is in {row.folder!r}.")
    return names


def _from_folders(file: Path, rows: list[Row]) -> dict[int, str]:
    names: dict[int, str] = {}
    numbers: dict[str, int] = {}
    for row in rows:
        number, folder = int(row.label), row.folder
        if names.setdefault(number, folder) != folder or numbers.setdefault(folder, number) != number:
            raise PdaError(
                f"{file}, line {row.line}: label {number} conflicts with an earlier line: labels and folders do not "
                f"pair one to one ({folder!r}). Correct it, use class names as labels, or put the names, one a line, "
                f"in {CLASSES_FILE} beside the list."
            )
    return names
