"""Figures that others have published. They stand beside measurements, and never in place of one."""

import csv
import io
import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pda_cli.data.names import MISSING, name_key
from pda_cli.errors import UsageError
from pda_cli.report.keys import Column, TaskName
from pda_cli.report.table import Cell

MAX_BYTES = 2**20
RULES = {"oracle": "checkpoint picked with the target's labels", "last": "last checkpoint"}
AVERAGES = ("avg", "average", "mean")
WORDS = ("method", "source", "benchmark", "backbone", "rule")
_FIGURE = re.compile(r"(\d+(?:\.\d+)?)%?(?:(?:±|\+/?-)(\d+(?:\.\d+)?)%?)?")


@dataclass(frozen=True)
class Published:
    method: str
    source: str
    benchmark: str  # the user's may leave these two empty, for any
    backbone: str
    rule: str  # how the checkpoint was chosen
    tasks: dict[TaskName, Cell]
    average: Cell
    fine_tuned: bool = False  # known to be

    def cell(self, column: Column) -> Cell:
        return next((cell for name, cell in self.tasks.items() if name.names(column)), Cell())

    @property
    def credit(self) -> str:
        rule = RULES.get(self.rule.lower(), f"checkpoint rule {self.rule or 'not stated'}")
        return "; ".join([self.source, *["fine-tuned"] * self.fine_tuned, rule])


@cache
def built_in() -> list[Published]:
    rows = []
    for row in tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))["row"]:
        average = Cell(row["accuracy"].pop("average"))
        tasks = {TaskName.parse(task): Cell(value) for task, value in row.pop("accuracy").items()}
        rows.append(Published(**row, tasks=tasks, average=average, fine_tuned=True))
    return rows


def read_published(path: Path) -> list[Published]:
    """The user's CSV file: a row for each method, with its `source` and a column for each task."""
    (start, header), *lines = _lines(path)
    keys = [name_key(name) for name in header]
    tasks = {}
    for index, (name, key) in enumerate(zip(header, keys, strict=True)):
        if key and keys.count(key) > 1:
            raise UsageError(f"{path}, line {start}: the heading {name!r} is there twice.")
        if key and key not in (*WORDS, *AVERAGES) and key.removesuffix("s") not in ("note", "remark", "comment"):
            try:
                tasks[index] = TaskName.parse(name)
            except UsageError as error:
                known = ", ".join([*WORDS, "avg"])
                raise UsageError(f"{path}: the heading {name!r} is no SOURCE:TARGET, nor one of {known}.") from error
    if not lines:
        raise UsageError(f"{path} has no rows under its headings.")
    return [_row(f"{path}, line {number}", cells, keys, tasks) for number, cells in lines]


def _lines(path: Path) -> list[tuple[int, list[str]]]:
    """From the header on, without the empty ones."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the {MAX_BYTES >> 20} MiB limit for published figures.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
            for index, (_, cells) in enumerate(lines):
                if len(cells) > 1 and "method" in map(name_key, cells):
                    return lines[index:]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{path} cannot be read ({error}). Save it as CSV UTF-8.") from error
    raise UsageError(f"{path} needs a row of headings, such as: method,source,amazon:webcam,avg")


def _row(where: str, cells: list[str], keys: list[str], tasks: dict[int, TaskName]) -> Published:
    named = dict(zip(keys, cells, strict=False))
    if len(cells) < len(keys) and any(keys[len(cells) :]):
        raise UsageError(f"{where} has fewer cells than there are headings. Leave a missing figure's cell empty.")
    if any(cell for index, cell in enumerate(cells) if index >= len(keys) or not keys[index]):
        raise UsageError(f"{where} has a cell with no heading. Put text that holds the separator in quotes.")
    if missing := [word for word in ("method", "source") if not named.get(word)]:
        raise UsageError(f"{where} has no {missing[0]}. Each row needs a method, and the source that published it.")
    figures = {name: cell for index, name in tasks.items() if (cell := _figure(where, cells[index])).mean is not None}
    if not figures:
        raise UsageError(f"{where} has no figure under a task.")
    if all((cell.mean or 0) <= 1 for cell in figures.values()):
        raise UsageError(f"{where} seems to hold shares of 1. Give accuracies in percent.")
    average = _figure(where, next((named[key] for key in AVERAGES if key in named), ""))
    return Published(**{word: named.get(word, "") for word in WORDS}, tasks=figures, average=average, fine_tuned=False)


def _figure(where: str, text: str) -> Cell:
    if MISSING.fullmatch(text) or text in ("–", "—"):
        return Cell()
    # No accuracy has a thousands separator, so a comma is a decimal one.
    match = _FIGURE.fullmatch("".join(text.split()).replace(",", "."))
    if not match or float(match[1]) > 100:
        raise UsageError(f"{where}: {text!r} is not an accuracy in percent, such as 91.2 or 91.2 ± 0.4.")
    return Cell(float(match[1]), float(match[2]) if match[2] else None)
