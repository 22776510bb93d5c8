"""Runs in long form: a row for each, as the CSV file and `api.results` give them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pda_cli.files import csv_text
from pda_cli.report.labels import column_label, settings_text
from pda_cli.report.scores import Score, score_runs
from pda_cli.report.searches import Results, Selection
from pda_cli.runs.folder import Run

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = [
    *("run_id", "status", "benchmark", "task", "method", "backbone", "tune", "seed", "split_seed", "overrides"),
    *("selection", "accuracy", "class_mean_accuracy", "step", "seconds", "source", "target", "target_classes"),
    *("n_target", "precision", "device", "world_size", "run_dir", "h_score", "auroc", "trial", "picked", "code"),
]


def _row(score: Score, selection: str, picked: bool) -> dict[str, Any]:
    run, record = score.run, score.run.record
    same = ("benchmark", "method", "tune", "seed", "split_seed", "source", "target", "n_target", "precision", "device")
    return {
        **{key: getattr(record, key) for key in (*same, "world_size", "trial", "code")},
        **{key: score.value(key) for key in ("accuracy", "h_score", "auroc", "step")},
        "class_mean_accuracy": score.value("class_mean"),
        "run_id": run.id,
        "run_dir": str(run.path),
        "status": run.status,
        "task": column_label(score.column._replace(version=1)),
        "target_classes": score.column.target_classes,
        "backbone": record.backbone.name,
        "overrides": settings_text(score.variant.overrides),
        "selection": selection,
        "picked": picked,
        "seconds": run.result.seconds if run.result else None,
    }


def long_rows(runs: Sequence[Run], selection: Selection) -> list[dict[str, Any]]:
    picked = {score.run.id for score in Results.of(runs, selection).picked_rows()}
    tasks = "" if selection.on is None else f" on {','.join(map(str, selection.on)) or 'the searched tasks'}"
    scores = sorted(score_runs(runs, selection.checkpoint_rule), key=lambda score: score.run.path.name)
    return [_row(score, selection.rule + tasks, score.run.id in picked) for score in scores]


def to_csv(rows: Sequence[dict[str, Any]]) -> str:
    spelled = (row | {"picked": str(row["picked"]).lower()} for row in rows)
    return csv_text(COLUMNS, ([row[name] for name in COLUMNS] for row in spelled))


def long_frame(runs: Sequence[Run], rule: str = "last") -> "pd.DataFrame":
    import pandas as pd

    numbers = dict.fromkeys(("accuracy", "class_mean_accuracy", "h_score", "auroc", "seconds"), float)
    frame = pd.DataFrame(long_rows(runs, Selection(rule)), columns=COLUMNS)
    return frame.astype(numbers | {"split_seed": "Int64", "step": "Int64"})
