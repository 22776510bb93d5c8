"""A sweep's runs: checking them all before any starts, and doing one without letting its failure spread."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from pda_cli.console import track
from pda_cli.data.reading import check_readable
from pda_cli.engine.device import prepare
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.engine.training.build import plan_inputs, plan_names
from pda_cli.engine.training.runner import Runner
from pda_cli.errors import DivergedError, PdaError, unknown
from pda_cli.files import fingerprint
from pda_cli.methods.lookup.registry import find_method
from pda_cli.runs.folder import find_run
from pda_cli.sweep.grid import Grid


@dataclass(frozen=True)
class Job:
    request: Request
    id: str  # empty if the backbone is not known yet
    title: str
    finished: bool
    threads: int
    inputs: str  # the same for jobs that read the same images in the same way


@dataclass(frozen=True)
class Outcome:
    job: Job
    run_dir: Path | None = None
    error: str | None = None
    lost: bool = False  # a search's trial diverged, which is a result and no failure


def requests(grid: Grid, runs: Path) -> Iterator[Request]:
    """Runs on one task are neighbours, so that they share its decoded images."""
    keys = {method: list(find_method(method).cls.settings_type().model_fields) for method in grid.methods}
    known = list(dict.fromkeys(key for names in keys.values() for key in names))
    if strangers := [key for key in grid.set if key not in known]:
        raise unknown("setting for these methods", strangers[0], known)
    weights = Path(grid.weights) if grid.weights else None
    earlier = find_run(grid.from_run, runs).path.absolute() if grid.from_run else None
    for task in grid.task_list():
        for method in grid.methods:
            for overrides, trial, seed in product(
                grid.settings_for(method, keys[method]), range(grid.trials), grid.seeds
            ):
                yield Request(
                    method, task, grid.backbone, weights, grid.tune, seed, overrides, grid.recipe, earlier, trial
                )


def plan_jobs(grid: Grid, planner: Planner, runner: Runner, remote: bool = False) -> list[Job]:
    """Raises on the first mistake in the data or the settings. Requests that are the same run count once.

    `remote` machines may have bfloat16 or lack it, so a run counts as finished either way.
    """
    jobs, asked = {}, list(requests(grid, runner.runs))
    # One mode serves the whole sweep, so by default it is `full` only if that is the default of every run.
    tune = grid.tune or ("full" if all(planner.tune(request) == "full" for request in asked) else "head")
    for request in track((replace(request, tune=tune) for request in asked), "Checking runs"):
        plan = planner.plan(request)
        record = plan.record
        draw = "" if record.split_seed is None else f", draw {record.split_seed}"
        trial = f", trial {record.trial}" if record.trial else ""
        changed = "".join(f", {key}={value}" for key, value in record.overrides.items())
        classes = len(record.target_classes) or "unknown"
        task = f"{record.source} → {record.target} ({classes} classes{draw})"
        title = f"{record.method}, {task}, seed {request.seed}{trial}{changed}"
        inputs = fingerprint([record.data, plan.backbone.key(), record.precision])
        unsure = remote and plan.settings.precision == "auto"
        other = "float16" if plan.device.type == "cuda" else "float32"
        ids = [plan.id, *(map(plan.id_at, ("bfloat16", other)) if unsure else ())]
        finished = next(filter(runner.is_finished, ids), None)
        run_id = (finished or plan.id) if plan.backbone.views[0].digest else ""
        jobs[plan.id] = Job(request, run_id, title, bool(finished), plan.settings.threads, inputs)
    return list(jobs.values())


def load_data(jobs: list[Job], planner: Planner, runner: Runner) -> None:
    """Decode every image, or compute its features with all the cores, so that bad files are named before any run."""
    for job in {job.inputs: job for job in jobs}.values():
        plan = planner.plan(job.request)
        prepare(plan.device)
        runner.describe(plan)
        if plan.problem.frozen:
            plan_inputs(plan)
            plan_names(plan)
        else:
            for side in (plan.readable_source, plan.target, plan.holdout):
                check_readable(side.paths, side.digests)


def do_job(job: Job, planner: Planner, runner: Runner) -> Outcome:
    try:
        return Outcome(job, runner.execute(planner.plan(job.request)).path)
    except DivergedError as error:
        return Outcome(job, lost=True) if job.request.trial else Outcome(job, error=str(error))
    except Exception as error:  # a plug-in can raise anything, and the other runs must go on
        return Outcome(job, error=str(error) if isinstance(error, PdaError) else f"{type(error).__name__}: {error}")
