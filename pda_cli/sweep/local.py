"""Running a sweep on this machine: a process for each GPU, or for each core when runs use one thread."""

import multiprocessing
import signal
import threading
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import psutil
import torch

from pda_cli.console import silence
from pda_cli.data.pixels import cores
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.training.runner import Runner
from pda_cli.process import tune_process
from pda_cli.sweep.jobs import Job, Outcome, do_job

WORKER_BYTES = 2 * 2**30
Pipe = Any  # its class differs between Windows and the rest
JOBS_PER_WORKER = 2  # with fewer, starting a process costs more than it saves


def worker_devices(jobs: list[Job], planner: Planner, asked: str | None, workers: int | None) -> list[str]:
    """The device of each worker."""
    if planner.place.type == "cuda":
        devices = [asked] if asked and ":" in asked else [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        count = len(devices)
    else:
        devices = [planner.place.type]
        threads = max(job.threads or cores() for job in jobs) if planner.place.type == "cpu" else cores()
        count = min(cores() // threads, psutil.virtual_memory().available // WORKER_BYTES, len(jobs) // JOBS_PER_WORKER)
    return [devices[index % len(devices)] for index in range(max(1, min(workers or count, len(jobs))))]


def run_locally(jobs: list[Job], planner: Planner, devices: list[str], runner: Runner) -> Iterator[Outcome]:
    if len(devices) == 1:
        yield from (do_job(job, planner, runner) for job in jobs)
        return
    waiting = jobs[::-1]
    busy: dict[Pipe, tuple[BaseProcess, str, Job]] = {}
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    lifeline, holder = context.Pipe(duplex=False)

    def hand_out(pipe: Pipe, process: BaseProcess, device: str) -> None:
        busy[pipe] = process, device, waiting.pop()
        pipe.send(busy[pipe][2])

    def start(device: str) -> None:
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs, lifeline, device, runner))
        process.start()
        theirs.close()
        hand_out(ours, process, device)

    try:
        for device in devices:
            start(device)
        while busy:
            pipe: Pipe = wait(list(busy))[0]
            process, device, job = busy.pop(pipe)
            try:
                outcome = pipe.recv()
                if waiting:
                    hand_out(pipe, process, device)
                else:
                    pipe.close()
                    process.join()
            except (EOFError, ConnectionError):
                process.join()
                outcome = Outcome(
                    job, error=f"Its process died with exit code {process.exitcode}; it may have run out of memory."
                )
                if waiting:
                    start(device)
            yield outcome
    finally:
        holder.close()  # each worker saves a checkpoint, then exits. On Windows, `terminate` would not let it
        for process, _, _ in busy.values():
            process.join()


def _work(pipe: Pipe, lifeline: Pipe, device: str, runner: Runner) -> None:
    silence()
    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes Ctrl-C on
    threading.Thread(target=_stop_with_parent, args=(lifeline,), daemon=True).start()
    planner = Planner(device)
    try:
        while True:
            pipe.send(do_job(pipe.recv(), planner, runner))
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass


def _stop_with_parent(lifeline: Pipe) -> None:
    """Nothing is ever sent. The pipe ends when the parent closes it, or dies."""
    with suppress(EOFError, OSError):
        lifeline.recv()
    signal.raise_signal(signal.SIGTERM)
