"""Between steps: logging, evaluating, checkpointing, and stopping on a signal. None of that changes a weight."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pda_cli.console import progress
from pda_cli.engine.training.journal import Journal
from pda_cli.engine.training.loop import Trainer

LOG_EVERY = 20  # steps
CHECKPOINT_SECONDS = 60
CHECKPOINT_BYTES_A_SECOND = 8 * 2**20  # a larger checkpoint is written less often


def checkpoint_interval(trainer: Trainer) -> float:
    size = 2 * sum(tensor.nbytes for tensor in trainer.method.state_dict().values())  # with the momentum
    return float(os.environ.get("PDA_CHECKPOINT_SECONDS", max(CHECKPOINT_SECONDS, size / CHECKPOINT_BYTES_A_SECOND)))


def drive(trainer: Trainer, journal: Journal, scored_after: int = 0, until: int | None = None) -> None:
    """Train to the end, or to the step `until`. Evaluations are spread over the steps after `scored_after`."""
    device, count = trainer.device, trainer.method.settings.evaluations
    evaluations = {scored_after + index * (trainer.total - scored_after) // count for index in range(1, count)}
    evaluations -= {scored_after, trainer.total}
    interval = checkpoint_interval(trainer)
    due = time.monotonic() + interval
    with _deferring_signals() as stop, progress("Step", trainer.total, trainer.done) as update:
        note = ""
        for step in trainer.steps():
            logging = step % LOG_EVERY == 0 or step in (1, trainer.total)
            stopping, saving = stop.is_set(), time.monotonic() >= due
            if device.world > 1:  # the processes must agree, and talk only when they log
                stopping, saving = (
                    device.on_any_rank(torch.tensor([stopping, saving])).tolist() if logging else (False, False)
                )
            if logging or stopping or saving or step in evaluations or step == until:
                terms = trainer.read_terms()
                note = "  ".join(f"{name} {value:.3f}" for name, value in terms.items())
                if device.rank == 0:
                    if logging:
                        journal.log("losses", terms)
                    if step in evaluations:
                        journal.evaluate()
                    if stopping or saving:
                        journal.checkpoint()
                if stopping:
                    device.from_first_rank(None)  # torchrun ends the first process as soon as another exits
                    raise KeyboardInterrupt
                if saving:
                    due = time.monotonic() + interval
            update(step, note)
            if step == until:
                break


@contextmanager
def _deferring_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the run can stop on a checkpoint. A second Ctrl-C does not wait."""
    stop, seen = threading.Event(), set()

    def handle(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in seen:
            raise KeyboardInterrupt
        seen.add(number)
        stop.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if stop.is_set():  # it came during a closed-form fit, or after the last step
        raise KeyboardInterrupt
