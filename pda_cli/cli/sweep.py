import shutil
import time
from typing import TYPE_CHECKING, Annotated

import typer

from pda_cli.cli import options as o
from pda_cli.console import duration, say
from pda_cli.errors import PdaError, UsageError, bullets

if TYPE_CHECKING:
    from collections.abc import Iterable

    from pda_cli.sweep.jobs import Outcome


def sweep(
    preset: Annotated[
        str | None, typer.Argument(metavar="[PRESET_OR_TOML]", help="`pda list` shows the presets.")
    ] = None,
    benchmark: Annotated[
        str | None, typer.Option(help="Every task of these benchmarks: names, folders of domains, or TOML files.")
    ] = None,
    tasks: Annotated[str | None, typer.Option(help="SOURCE:TARGET,...")] = None,
    methods: Annotated[
        str | None, typer.Option("--methods", "--method", help="Default: the paper's eight rows.")
    ] = None,
    seeds: Annotated[str | None, typer.Option("--seeds", "--seed", help="As in 0,1,2. Default: 0.")] = None,
    split_seeds: Annotated[
        str | None, typer.Option("--split-seeds", "--split-seed", help="A random draw of target classes for each.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Search: so many draws of each method's settings, the first its recipe.")
    ] = None,
    target_classes: Annotated[str | None, typer.Option(help="Counts, as in 5,10,20, or one list of names.")] = None,
    source: Annotated[str | None, typer.Option(help="With --target, a single task.")] = None,
    target: Annotated[str | None, typer.Option(help="With --source, a single task.")] = None,
    unlabelled: o.Unlabelled = False,
    open_set: o.OpenSet = False,
    root: o.Root = None,
    backbone: o.Backbone = None,
    weights: o.Weights = None,
    tune: o.TuneMode = None,
    steps: o.Steps = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeat a key to try each value."),
    ] = None,
    recipe: o.Recipe = None,
    from_run: o.FromRun = None,
    log: o.Log = None,
    device: o.Device = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Runs at once. Default: one for each GPU, or core.")
    ] = None,
    slurm: Annotated[
        str | None, typer.Option(metavar="PARTITION", help="Submit a job array to this Slurm partition.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=VALUE]", help="An sbatch option, as in time=60 or exclusive.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and show the plan.")] = False,
    force: o.Force = False,
    runs: o.Runs = o.RUNS,
) -> None:
    """Run methods × tasks × seeds × settings. Repeating the command skips what is done and resumes the rest."""
    from pda_cli.sweep.grid import load_grid

    if bool(source or (from_run and target)) != bool(target) or (target and tasks):
        raise UsageError("Give --source and --target together, or --tasks.")
    if sbatch and not slurm:
        raise UsageError("--sbatch goes with --slurm PARTITION.")
    paths = {"root": root and str(root), "weights": weights and str(weights)}
    axes = {"methods": methods, "seeds": seeds, "split_seeds": split_seeds, "target_classes": target_classes}
    choices = {"backbone": backbone, "tune": tune and tune.value, "recipe": recipe, "from_run": from_run}
    flags = {"unlabelled": unlabelled or None, "open_set": open_set or None}
    where = {"benchmarks": benchmark, "tasks": [f"{source or ''}:{target}"] if target else tasks}
    grid = load_grid(preset).updated(
        {**paths, **axes, **choices, **flags, **where, "trials": trials, "set": o.parse_overrides(overrides, steps)}
    )
    grid.task_list()  # a mistake is answered before torch loads

    from pda_cli.cli.report import print_tables
    from pda_cli.engine.planning.plan import Planner
    from pda_cli.engine.training.runner import Runner
    from pda_cli.files import fingerprint
    from pda_cli.report.tables import build_tables
    from pda_cli.runs.folder import read_runs
    from pda_cli.sweep import local
    from pda_cli.sweep import slurm as cluster
    from pda_cli.sweep.jobs import load_data, plan_jobs

    planner = Planner(cluster.node_device(slurm, device) if slurm else device, download=not dry_run)
    runner = Runner(runs, force, log)
    jobs = plan_jobs(grid, planner, runner, remote=bool(slurm))
    runner.stages = runs.absolute() / ".work" / f"stages-{fingerprint([job.title for job in jobs])[:12]}"
    todo = [job for job in jobs if not job.finished]
    plan = f"{len(jobs):,} runs, {len(jobs) - len(todo):,} finished, {len(todo):,} to do; "
    plan += f"tune {jobs[0].request.tune} on {planner.place.type}."
    if dry_run:
        for job in jobs:
            print(
                f"{'done ' if job.finished else 'to do'}  {job.id or '(no id until the weights are here)'}  {job.title}"
            )
        print(plan)
        return
    say(plan)
    outcomes: list[Outcome] = []
    if todo and slurm:
        given = (option.strip().lstrip("-").partition("=") for option in sbatch or [])
        options = {key.strip().lower().replace("_", "-"): value.strip() or True for key, _, value in given}
        outcomes = _follow(cluster.run_on_slurm(todo, slurm, planner.place.type, options, runner), len(todo))
    elif todo:
        load_data(todo, planner, runner)
        devices = local.worker_devices(todo, planner, device, workers)
        outcomes = _follow(local.run_locally(todo, planner, devices, runner), len(todo))
    shutil.rmtree(runner.stages, ignore_errors=True)

    ids = {job.id for job in jobs} | {outcome.run_dir.name for outcome in outcomes if outcome.run_dir}
    found, faults = read_runs(runs, ids)
    print_tables(build_tables(found))
    if failures := [f"{outcome.job.title}: {outcome.error}" for outcome in outcomes if outcome.error] or faults:
        raise PdaError(f"{len(failures)} of {len(jobs)} runs failed:{bullets(failures)}")


def _follow(outcomes: "Iterable[Outcome]", total: int) -> "list[Outcome]":
    began, done = time.monotonic(), []
    for outcome in outcomes:
        done.append(outcome)
        left = (time.monotonic() - began) / len(done) * (total - len(done))
        ending = ": FAILED" if outcome.error else ": diverged, so it cannot win" if outcome.lost else ""
        say(f"[{len(done)}/{total}, {duration(left)} left] {outcome.job.title}{ending}")
    return done
