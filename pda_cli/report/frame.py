"""Runs as one long DataFrame, a row for each, labelled so that only runs which differ in the seed pool."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.runs.folder import Run
from pda_cli.runs.selection import merit, select

COLUMNS = [
    *("run_id", "status", "benchmark", "task", "method", "backbone", "tune", "seed", "split_seed", "overrides"),
    *("selection", "accuracy", "class_mean_accuracy", "step", "seconds", "source", "target", "target_classes"),
    *("n_target", "precision", "device", "world_size", "run_dir", "h_score", "auroc"),
]
_INTERNAL = ["subset", "merit", "weights", "digest", "data", "code", "created", "tasks"]
TABLE = ["benchmark", "network", "tune"]


def task_label(benchmark: str, source: str, target: str, source_classes: int, target_classes: int, subset: str) -> str:
    """As the SAN paper writes it: A 31 → W 10."""
    letters = BENCHMARKS[benchmark].letters if benchmark in BENCHMARKS else {}
    kind = subset.partition(" ")[2]
    count = f" {target_classes}" if target_classes else ""
    return f"{letters.get(source, source)} {source_classes} → {letters.get(target, target)}{count}" + (
        f" ({kind})" if kind else ""
    )


def _row(run: Run, rule: str) -> dict[str, Any]:
    record = run.record
    chosen = (select(run.result.evaluations, rule) if run.result else None) or {}
    counts = len(record.source_classes), len(record.target_classes)
    same = ("benchmark", "method", "tune", "seed", "split_seed", "source", "target", "n_target", "precision", "device")
    return {
        **{key: getattr(record, key) for key in (*same, "world_size", "subset", "data", "code", "created", "tasks")},
        "run_id": run.id,
        "run_dir": str(run.path),
        "status": run.status,
        "task": task_label(record.benchmark, record.source, record.target, *counts, record.subset),
        "target_classes": counts[1],
        "backbone": record.backbone.name,
        "digest": record.backbone.digest[:6],
        "weights": record.backbone.digest[:6] if record.backbone.weights_file else "",
        "overrides": " ".join(f"{key}={_value(value)}" for key, value in sorted(record.overrides.items())),
        "selection": rule,
        "merit": merit(chosen, rule),
        "accuracy": chosen.get("accuracy"),
        "class_mean_accuracy": chosen.get("class_mean"),
        "h_score": chosen.get("h_score"),
        "auroc": chosen.get("auroc"),
        "step": chosen.get("step"),
        "seconds": run.result.seconds if run.result else None,
    }


def _value(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def long_frame(runs: Iterable[Run], rule: str = "last") -> pd.DataFrame:
    frame = pd.DataFrame([_row(run, rule) for run in runs], columns=COLUMNS + _INTERNAL)
    numbers = dict.fromkeys(("accuracy", "class_mean_accuracy", "h_score", "auroc", "merit", "seconds"), float)
    return frame.astype(numbers | {"split_seed": "Int64", "step": "Int64"})


def labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """Add `network`, `row` and `column`. Whatever else differs between a table's runs becomes part of a label."""
    frame = frame.sort_values("created", kind="stable").copy()
    frame["network"] = frame.backbone + (" with weights " + frame.weights).where(frame.weights != "", "")
    frame["draw"] = frame.split_seed.fillna(-1).astype(int)

    notes = frame.overrides
    alike = frame.groupby([*TABLE, "method", "overrides"])
    prefixes = {"device": "", "precision": "", "world_size": "processes=", "code": "code=", "digest": "weights="}
    for key, prefix in prefixes.items():
        varies = alike[key].transform("nunique") > 1
        notes = notes + (" " + prefix + frame[key].astype(str)).where(varies, "")
    frame["notes"] = notes.str.strip()
    frame["row"] = frame.method + (" (" + frame.notes + ")").where(frame.notes != "", "")

    # One task name can stand for different images, as when a user's folder has changed between runs.
    task = ["benchmark", "task", "subset", "draw"]
    first = frame.drop_duplicates([*task, "data"])
    first = first.assign(version=first.groupby(task).cumcount() + 1)[[*task, "data", "version"]]
    frame = frame.merge(first, on=[*task, "data"])
    frame["column"] = frame.task + (" [data " + frame.version.astype(str) + "]").where(frame.version > 1, "")
    # The same images under other names are the same run.
    frame["done"] = frame.status == "finished"
    return frame.sort_values("done", kind="stable").drop_duplicates(
        [*TABLE, "row", "column", "seed", "draw"], keep="last"
    )


def with_chosen_settings(frame: pd.DataFrame, rule: str) -> pd.DataFrame:
    """Add a row for each method that ran with several settings, holding the run that the rule picks among them."""
    usable = frame[frame.merit.notna()]
    if rule == "last" or usable.empty:
        return frame
    same = [*TABLE, "method", "code", "device", "world_size"]
    count = usable.groupby(same).overrides.transform("nunique")
    swept = usable.assign(count=count)[count > 1]
    best = swept.sort_values("merit", kind="stable").drop_duplicates([*same, "column", "seed", "draw"], keep="last")
    others = pd.Series(
        [notes.removeprefix(own).strip() for notes, own in zip(best.notes, best.overrides, strict=True)],
        best.index,
        str,
    )
    notes = (f"{rule} pick of " + best["count"].astype(str) + " settings " + others).str.strip()
    return pd.concat([frame, best.assign(notes=notes, row=best.method + " (" + notes + ")")], ignore_index=True)
