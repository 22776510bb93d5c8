"""Running a sweep as a Slurm job array, through submitit. The nodes must share this machine's files."""

import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from pda_cli.console import say
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.training.runner import Runner
from pda_cli.errors import PdaError, UsageError
from pda_cli.process import tune_process
from pda_cli.runs.folder import RESULT
from pda_cli.sweep.jobs import Job, Outcome, do_job

MAX_ARRAY = 1000  # Slurm's default MaxArraySize is 1001
HEAD_RUNS_PER_TASK = 16  # they take seconds each, so they share a start-up
POLL_SECONDS = 1
DEFAULT_MINUTES = 240


def node_device(partition: str, asked: str | None) -> torch.device:
    """The device that the runs will have, which this machine may lack."""
    if asked not in (None, "cpu", "cuda"):
        raise UsageError("With --slurm, --device is cpu or cuda.")
    if not shutil.which("sinfo"):
        raise PdaError("--slurm needs Slurm's commands (sinfo, sbatch), and they are not on PATH.")
    reply = subprocess.run(
        ["sinfo", "--noheader", f"--partition={partition}", "--format=%G"], capture_output=True, text=True
    )
    if reply.returncode or not reply.stdout.strip():
        raise PdaError(f"Slurm has no partition {partition!r}; `sinfo` lists them. {reply.stderr.strip()}".strip())
    return torch.device(asked or ("cuda" if "gpu" in reply.stdout else "cpu"))


def minutes(text: str) -> int:
    """A time as `sbatch` takes it, rounded up as it does. 0 is no limit."""
    if text.lower() in ("unlimited", "infinite"):
        return 0
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        raise UsageError(f"--sbatch time is minutes, H:M:S or D-H:M:S, not {text!r}.")
    days, _, clock = text.rpartition("-")
    units = (3600, 60, 1) if days or clock.count(":") == 2 else (60, 1)
    seconds = 86400 * int(days or 0) + sum(
        unit * int(part) for unit, part in zip(units, clock.split(":"), strict=False)
    )
    return -(-seconds // 60)


@dataclass
class Chunk:
    """One array task. Started again after pre-emption, it skips what it finished and resumes the rest."""

    jobs: list[Job]
    device: str
    runner: Runner
    forced_at: float | None

    def __call__(self) -> list[Outcome]:
        tune_process()
        planner = Planner(self.device)
        return [self._finish(job, planner) for job in self.jobs]

    def _finish(self, job: Job, planner: Planner) -> Outcome:
        runner = self.runner
        if self.forced_at is not None:  # planned again, because this node's GPU decides the precision
            result = runner.runs / planner.plan(job.request).id / RESULT
            runner = replace(runner, force=not (result.exists() and result.stat().st_mtime > self.forced_at))
        while True:
            try:
                return do_job(job, planner, runner)
            except KeyboardInterrupt:
                # Pre-emption begins with SIGTERM. Exiting would fail the job; Slurm requeues one that it has to kill.
                say("Saved a checkpoint on a signal.")

    def checkpoint(self) -> Any:
        """submitit calls this on Slurm's warning signal, and requeues what it returns."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def run_on_slurm(
    jobs: list[Job], partition: str, device: str, options: dict[str, str | bool], runner: Runner
) -> Iterator[Outcome]:
    try:
        import submitit
    except ImportError as error:
        raise UsageError("--slurm needs submitit: pip install submitit") from error

    runs, force = runner.runs.absolute(), runner.force
    size = max(HEAD_RUNS_PER_TASK if jobs[0].request.tune == "head" else 1, -(-len(jobs) // MAX_ARRAY))
    forced_at = time.time() if force else None
    chunks = [
        Chunk(jobs[start : start + size], device, replace(runner, runs=runs), forced_at)
        for start in range(0, len(jobs), size)
    ]
    resources = {"cpus-per-task": "8" if device == "cuda" else "1"} | ({"gres": "gpu:1"} if device == "cuda" else {})
    executor = submitit.SlurmExecutor(runs / ".slurm", max_num_timeout=20)
    executor.update_parameters(
        job_name="pda",
        partition=partition,
        time=minutes(
            str(options.get("time", DEFAULT_MINUTES))
        ),  # from this, submitit tells a time-out from pre-emption
        signal_delay_s=60,
        additional_parameters={"requeue": True, **resources, **{k: v for k, v in options.items() if k != "time"}},
    )
    try:
        with executor.batch():
            submitted = [executor.submit(chunk) for chunk in chunks]
    except submitit.core.utils.FailedJobError as error:
        raise PdaError(f"Slurm refused the job: {error}\nSet what it asks for with --sbatch KEY=VALUE.") from error
    array = submitted[0].job_id.partition("_")[0]
    say(f"Submitted job {array} with {len(chunks)} task(s). It outlives this command; `scancel {array}` ends it.")

    waiting = dict(zip(submitted, chunks, strict=True))
    polls = 0
    while waiting:
        time.sleep(POLL_SECONDS)
        polls += 1
        gone = polls % 10 == 0 and not _is_queued(array)
        for task in [task for task in waiting if gone or task.paths.result_pickle.exists()]:
            chunk = waiting.pop(task)
            try:
                if not task.paths.result_pickle.exists():
                    raise PdaError("it ended with no result")
                yield from task.result()
            except Exception as error:
                cause = (
                    f"Slurm task {task.job_id} failed ({str(error).strip().splitlines()[0]}); see {task.paths.stderr}"
                )
                for job in chunk.jobs:
                    done = not force and (runs / job.id / RESULT).exists()
                    yield Outcome(job, runs / job.id) if done else Outcome(job, error=cause)


def _is_queued(array: str) -> bool:
    """submitit would ask `sacct`, which not every cluster has, and then wait for ever on a cancelled job."""
    reply = subprocess.run(["squeue", "--noheader", f"--jobs={array}", "--format=%i"], capture_output=True, text=True)
    return bool(reply.stdout.strip()) or (reply.returncode != 0 and "Invalid job id" not in reply.stderr)
