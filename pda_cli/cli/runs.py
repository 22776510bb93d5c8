import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from pda_cli.cli import finding as f
from pda_cli.cli.output import print_table
from pda_cli.console import say
from pda_cli.errors import PdaError, UsageError, bullets

if TYPE_CHECKING:
    from pda_cli.runs.folder import Run


def runs(
    delete: Annotated[bool, typer.Option("--delete", help="Delete the listed runs, after asking.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --delete, do not ask.")] = False,
    runs: f.Folders = None,
    benchmark: f.Benchmarks = None,
    backbone: f.Backbones = None,
    tune: f.Tunes = None,
    methods: f.Methods = None,
    tasks: f.Tasks = None,
    seeds: f.Seeds = None,
    split_seeds: f.SplitSeeds = None,
    status: f.Status = None,
    code: f.Code = None,
    where: f.Where = None,
) -> None:
    """List runs, or delete those that fit the filters."""
    from pda_cli.report.filters import Filters
    from pda_cli.report.scores import code_ages
    from pda_cli.runs import removal

    if yes and not delete:
        raise UsageError("--yes goes with --delete.")
    every = f.read_folders(runs)[0]
    filters = Filters(benchmark, backbone, tune, methods, tasks, seeds, split_seeds, status, code, where or [])
    found, ages = sorted(filters.apply(every), key=lambda run: run.record.created), code_ages(every)
    if not delete:
        _print_runs(found, ages)
        return say(f"{len(found):,} run(s).")

    reasons = {run.path: reason for run in found if (reason := removal.reason_to_keep(run))}
    if doomed := [run for run in found if run.path not in reasons]:
        _print_runs(doomed, ages)
        if not yes:
            _confirm(f"Delete these {len(doomed):,} of {len(every):,} run(s)?")
        late = [run for run in doomed if not removal.delete(run)]
        reasons |= {run.path: removal.IN_PROGRESS for run in late}
        say(f"Deleted {len(doomed) - len(late):,} run(s).")
    if reasons:
        raise PdaError(
            f"{len(reasons):,} run(s) were kept:{bullets(f'{path}: {why}' for path, why in reasons.items())}"
        )


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise UsageError("Nothing was deleted. There is no terminal to ask on: add --yes to delete these runs.")
    if not typer.confirm(question, err=True):
        raise PdaError("Nothing was deleted.")


def _print_runs(found: "Sequence[Run]", ages: dict[str, int]) -> None:
    """`evaluate` and `predict` take the hash that ends an id, which fits on a line where the id would not."""
    from pda_cli.report.keys import grouped, settings_of
    from pda_cli.report.labels import column_label, group_title, settings_text
    from pda_cli.report.scores import column_of, group_of
    from pda_cli.runs.removal import in_progress

    for (folder, group), own in sorted(grouped(found, lambda run: (run.path.parent, group_of(run.record))).items()):
        rows = []
        for run in own:
            record = run.record
            notes = [f"trial {record.trial}:"] if record.trial else []
            notes += [settings_text(settings_of(record.overrides)), f"(older code={record.code})" * bool(ages[run.id])]
            state = "running" if not run.result and in_progress(run) else run.status
            seeds = f"{record.seed}" + ("" if record.split_seed is None else f", split {record.split_seed}")
            method = " ".join(filter(None, [record.method, *notes]))
            result = state if run.accuracy is None else f"{run.accuracy:.1f}"
            rows.append([run.id.rpartition("-")[2], column_label(column_of(record)), seeds, result, method])
        print(f"{group_title(group)}, in {folder}")
        print_table(["Run", "Task", "Seed", "Accuracy", "Method"], rows)
        print()
