"""Tables in the paper's layout: methods down, tasks across. Every output format draws from these."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.methods.lookup.registry import METHODS
from pda_cli.report.frame import TABLE, labelled, long_frame, with_chosen_settings
from pda_cli.report.published import published_rows
from pda_cli.runs.folder import Run
from pda_cli.runs.selection import RULES, merit, select

AVERAGE = "Avg"


@dataclass(frozen=True)
class Cell:
    mean: float | None = None
    spread: float | None = None  # the sample standard deviation
    scored: int = 0
    tried: int = 0
    best: bool = False
    remark: str = ""  # why there is no mean

    @property
    def whole(self) -> bool:
        return self.mean is not None and self.scored == self.tried

    def __str__(self) -> str:
        count = f"{self.scored}/{self.tried}" if self.scored < self.tried else str(self.scored or "")
        if self.mean is None:
            return self.remark or count
        spread = "" if self.spread is None else f" ± {self.spread:.1f}"
        return f"{self.mean:.1f}{spread}" + (f" ({count})" if count else "")


@dataclass(frozen=True)
class Row:
    label: str
    method: str
    cells: list[Cell]
    published: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    benchmark: str
    network: str
    columns: list[str]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)


def title_of(benchmark: str, network: str, tune: str) -> str:
    title = BENCHMARKS[benchmark].title if benchmark in BENCHMARKS else "Own data" if benchmark == CUSTOM else benchmark
    return f"{title}, {network}, tune {tune}"


def tasks_of(frame: pd.DataFrame) -> list[str]:
    """Of one benchmark's runs. The user's own is as the latest of them found it."""
    benchmark = frame.benchmark.iloc[0]
    return BENCHMARKS[benchmark].tasks if benchmark in BENCHMARKS else frame.sort_values("created").tasks.iloc[-1]


def method_rank(method: str) -> int:
    return list(METHODS).index(method) if method in METHODS else len(METHODS)


def row_order(frame: pd.DataFrame) -> list[tuple[str, str]]:
    """(method, row label) pairs in the order that tables and figures show them."""
    pairs = set(zip(frame.method, frame.row, strict=True))
    return sorted(pairs, key=lambda pair: (method_rank(pair[0]), pair[1]))


def column_order(frame: pd.DataFrame) -> pd.DataFrame:
    """A run from each column: the benchmark's own tasks first, then the most classes first."""
    tasks, columns = tasks_of(frame), frame.drop_duplicates("column")
    pairs = (columns.source + ":" + columns.target).tolist()
    columns = columns.assign(
        pair=pairs,
        position=[tasks.index(pair) if pair in tasks else len(tasks) for pair in pairs],
        unusual=(columns.subset != "standard") | (columns.version > 1),
        fewer=-columns.target_classes,
    )
    return columns.sort_values(["unusual", "position", "pair", "fewer", "column"])


def build_tables(runs: Sequence[Run], rule: str = "last") -> list[Table]:
    """One for each benchmark, backbone and tuning mode.

    Another choice of classes that has run on all of a benchmark's tasks has an average, and so a table of its own.
    """
    if not runs:
        return []
    frame = with_chosen_settings(labelled(long_frame(runs, rule)), rule)
    tables = []
    for (benchmark, network, tune), group in frame.groupby(TABLE):
        entry = BENCHMARKS.get(benchmark)
        for subset, columns, averaged in _blocks(column_order(group), tasks_of(group)):
            title = title_of(benchmark, network, tune) + (f", {subset} target classes" if subset else "")
            title += {"last": "", "oracle": ", ORACLE (picked with the target's labels)"}.get(
                rule, f", selected by {rule}"
            )
            block = group[group.column.isin(columns.column)]
            table = _table(Table(title, benchmark, network, [], []), block, columns, averaged, "accuracy")
            tables.append(table if subset else _with_published(table, columns))
            if entry and entry.class_mean:
                shell = Table(f"{title}, mean of the classes' accuracies", benchmark, network, [], [])
                tables.append(_table(shell, block, columns, averaged, "class_mean_accuracy"))
            if len(opened := block[block.h_score.notna()]):
                shell = Table(f"{title}, H-score", benchmark, network, [], [])
                shown = columns[columns.column.isin(opened.column)]
                tables.append(_table(shell, opened, shown, None, "h_score"))
    return tables


def _blocks(columns: pd.DataFrame, tasks: list[str]) -> Iterator[tuple[str, pd.DataFrame, list[str] | None]]:
    """(subset, its columns, those of them that its average needs). An empty list means that a task is missing."""
    counted = columns[columns.pair.isin(tasks) & (columns.version == 1)]
    complete = {
        subset: group for subset, group in counted.groupby("subset", sort=False) if set(group.pair) == set(tasks)
    }
    if len(tasks) < 2:
        complete = {subset: group for subset, group in complete.items() if subset == "standard"}
    apart = {subset: group for subset, group in complete.items() if subset != "standard"}
    main = columns.drop([index for group in apart.values() for index in group.index])
    if len(main):
        averaged = complete["standard"].column.tolist() if "standard" in complete else []
        yield "", main, averaged if (counted.subset == "standard").any() else None
    for subset, group in apart.items():
        yield str(subset), group, group.column.tolist()


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _table(shell: Table, frame: pd.DataFrame, columns: pd.DataFrame, averaged: list[str] | None, metric: str) -> Table:
    stats = frame.groupby(["row", "column"]).agg(
        mean=(metric, "mean"),
        spread=(metric, "std"),
        scored=(metric, "count"),
        tried=(metric, "size"),
        done=("done", "all"),
        labels=("target_classes", "max"),
    )
    cells = {
        key: Cell(
            _number(mean),
            _number(spread),
            scored,
            tried,
            remark=("n/a" if labels else "no labels") * (bool(done) and not scored),
        )
        for key, mean, spread, scored, tried, done, labels in stats.itertuples()
    }
    names = columns.column.tolist()
    if averaged is not None:
        names.insert(sum(~columns.unusual) or len(names), AVERAGE)
        # A repeat is one seed and draw over all the tasks. The spread is between whole repeats.
        repeats = frame[frame.column.isin(averaged)].groupby(["row", "seed", "draw"])[metric].agg(["mean", "count"])
        spreads = repeats[repeats["count"] == len(averaged)]["mean"].groupby("row").std()
        for _, row in row_order(frame):
            parts = [cells.get((row, name), Cell()) for name in averaged]
            if parts and all(part.mean is not None for part in parts):
                mean = sum(part.mean or 0 for part in parts) / len(parts)
                scored, failed = min(part.scored for part in parts), max(part.tried - part.scored for part in parts)
                cells[row, AVERAGE] = Cell(mean, _number(spreads.get(row, math.nan)), scored, scored + failed)
    order = row_order(frame)
    for name in names:
        rivals = {row: round(cell.mean or 0, 1) for _, row in order if (cell := cells.get((row, name), Cell())).whole}
        for row, mean in rivals.items():
            cells[row, name] = replace(cells[row, name], best=len(order) > 1 and mean == max(rivals.values()))
    rows = [Row(row, method, [cells.get((row, name), Cell()) for name in names]) for method, row in order]
    what = "H-score" if metric == "h_score" else "Accuracy"
    notes = [f"{what} in percent: mean ± standard deviation (runs); 2/3 marks a failed or unfinished run."]
    if any(cell.remark == "n/a" for cell in cells.values()):
        notes.append("n/a: the rule needs held-out source images. Train with --set holdout=0.2.")
    return replace(shell, columns=names, rows=rows, notes=notes)


def _with_published(table: Table, columns: pd.DataFrame) -> Table:
    standard = columns[~columns.unusual]
    keys = dict(zip(standard.column, standard.source + ">" + standard.target, strict=True)) | {AVERAGE: "average"}
    sources: dict[tuple[str, str], int] = {}
    rows = []
    for entry in sorted(published_rows(table.benchmark, table.network), key=lambda entry: method_rank(entry["method"])):
        cells = [Cell(entry["accuracy"].get(keys.get(name))) for name in table.columns]
        if any(cell.mean is not None for cell in cells):
            number = sources.setdefault((entry["source"], entry["rule"]), len(sources) + 1)
            rows.append(Row(f"{entry['method']} (published [{number}])", entry["method"], cells, published=True))
    rules = {
        "oracle": "checkpoint picked with the target's labels",
        "last": "last checkpoint",
        "not stated": "checkpoint rule not stated",
    }
    notes = [
        f"[{number}] Published, not measured here: {source}; fine-tuned; {rules[rule]}."
        for (source, rule), number in sources.items()
    ]
    return replace(table, rows=table.rows + rows, notes=table.notes + notes)


def selection_tables(runs: Sequence[Run]) -> list[Table]:
    """What each label-free rule loses against the oracle, in points, averaged over a row's runs."""
    finished = [run for run in runs if run.accuracy is not None]
    if not finished:
        return []
    base = labelled(long_frame(finished))
    evaluations = {run.id: run.result.evaluations for run in finished if run.result}
    picks = {}
    for rule in RULES:
        chosen = [select(evaluations[run_id], rule) or {} for run_id in base.run_id]
        frame = base.assign(
            accuracy=pd.Series([pick.get("accuracy") for pick in chosen], base.index, float),
            merit=pd.Series([merit(pick, rule) for pick in chosen], base.index, float),
        )
        # Among settings `last` has nothing to go on, so it has no such row.
        frame = with_chosen_settings(frame, rule)
        frame["row"] = frame.row.str.replace(f"({rule} pick of", "(pick of", regex=False)
        picks[rule] = frame.set_index([*TABLE, "method", "row", "column", "seed", "draw"]).accuracy
    losses = pd.DataFrame(picks)
    losses = losses.rsub(losses.pop("oracle"), axis=0).dropna(axis=1, how="all")
    tables = []
    for (benchmark, network, tune), group in losses.groupby(TABLE):
        means, counts = group.groupby("row").mean(), group.groupby("row").count()
        rows = [
            Row(
                row,
                method,
                [Cell(_number(mean), None, n, n) for mean, n in zip(means.loc[row], counts.loc[row], strict=True)],
            )
            for method, row in row_order(group.reset_index())
        ]
        title = f"{title_of(benchmark, network, tune)}: points lost against the oracle"
        tables.append(
            Table(title, benchmark, network, list(group), rows, ["Mean over the row's runs (count). Lower is better."])
        )
    return tables
