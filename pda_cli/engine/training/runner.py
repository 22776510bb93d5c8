"""Carrying out a plan: finish it, resume it, or find it already done."""

import os
import platform
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from pda_cli import __version__
from pda_cli.console import progress, say
from pda_cli.data.pixels import cores
from pda_cli.engine.device import prepare, threads
from pda_cli.engine.feeding.features import load_names
from pda_cli.engine.feeding.inputs import Inputs, load_inputs, standardise_features
from pda_cli.engine.planning.plan import Plan
from pda_cli.engine.training.journal import Journal
from pda_cli.engine.training.loop import INIT, Trainer
from pda_cli.errors import PdaError
from pda_cli.files import write_json
from pda_cli.methods.base import Method
from pda_cli.models import backbones
from pda_cli.models.names import SMALL_CNN
from pda_cli.runs import folder as files
from pda_cli.runs.folder import Run
from pda_cli.runs.scoring import label_indices

LOG_EVERY = 20  # steps


def is_finished(plan: Plan, runs: Path) -> bool:
    return (runs / plan.id / files.RESULT).exists()


def execute(plan: Plan, runs: Path, force: bool = False) -> Run:
    """Under `torchrun` every process calls this, and the first one does all the writing."""
    device = plan.device
    prepare(device)
    with ExitStack() as stack:
        folder = None
        if device.rank == 0 and (force or not is_finished(plan, runs)):
            folder = stack.enter_context(files.claim(runs, plan.id, force))
        if folder := device.from_first_rank(None if folder and (folder / files.RESULT).exists() else folder):
            _announce(plan)
            _train(plan, folder)
        else:
            say("This run has finished before; --force trains it again.")
    device.from_first_rank(None)  # the others wait for the result to be in place
    return Run.read(runs / plan.id)


def plan_inputs(plan: Plan) -> Inputs:
    sides = plan.source, plan.target, plan.holdout
    paths, digests = (
        [path for side in sides for path in side.paths],
        [digest for side in sides for digest in side.digests],
    )
    return load_inputs(paths, digests, plan.backbone, plan.problem.frozen, plan.settings.flip, plan.device)


def build_method(plan: Plan) -> Method:
    device, settings = plan.device, plan.settings
    loaded = None
    if settings.pretrained_classifier or not plan.problem.frozen:
        loaded = backbones.load(plan.backbone.views[0])
    backbone = loaded.module if loaded and not plan.problem.frozen else None
    device.seed(plan.record.seed, INIT)
    network = plan.entry.cls.build_network(backbone, settings, plan.problem)
    network.dtype = device.dtype
    if settings.pretrained_classifier:
        assert loaded and loaded.classifier
        network.head.classifier.load_state_dict(loaded.classifier.state_dict())
    return plan.entry.cls(network, settings, plan.problem).to(device.place)


def build_trainer(plan: Plan, inputs: Inputs, names: torch.Tensor | None = None) -> Trainer:
    labels = label_indices(plan.source.labels, plan.record.source_classes)
    assert labels is not None
    method = build_method(plan)
    if standardise := method.network.standardise:
        standardise.fit(inputs.in_order(range(plan.problem.n_source)))
        standardise_features(inputs, standardise)
    return Trainer(method, inputs, labels, plan.record.seed, plan.device, names)


def _announce(plan: Plan) -> None:
    record = plan.record
    mode = "head (the backbone is frozen)" if plan.problem.frozen else "full (the whole network trains)"
    say(
        f"{record.method}: {record.source} ({record.n_source:,} images, {plan.problem.classes} classes) → "
        f"{record.target} ({record.n_target:,} images). "
        f"{plan.backbone.name}, tune {mode}, on {plan.device.place}."
    )
    if plan.backbone.name == SMALL_CNN and not plan.backbone.weights_file:
        say(f"{SMALL_CNN} has no pretrained weights: it starts from random ones.")


def _train(plan: Plan, folder: Path) -> None:
    first = plan.device.rank == 0
    try:
        inputs, names = plan_inputs(plan), load_names(plan.backbone, plan.record.source_classes)
        began = time.monotonic()
        with threads(plan.settings.threads):
            trainer = build_trainer(plan, inputs, names)
            if first:
                _open_folder(plan, folder)
            journal = Journal(folder, plan, trainer)
            journal.resume()
            if trainer.done:
                say(f"Resuming from step {trainer.done:,}.")
            _drive(trainer, journal, began)
            if first:
                journal.finish(time.monotonic() - began)
    except Exception as error:
        if first and folder.exists():
            with suppress(OSError):  # the disk may be full
                write_json(folder / files.FAILURE, {"error": str(error) or type(error).__name__})
        if isinstance(error, torch.OutOfMemoryError):
            raise PdaError("The GPU ran out of memory. Lower --set batch_size=..., or use --tune head.") from error
        raise


def _drive(trainer: Trainer, journal: Journal, began: float) -> None:
    """Log, evaluate and checkpoint between steps. None of that changes a weight."""
    device, count = trainer.device, trainer.method.settings.evaluations
    evaluations = {index * trainer.total // count for index in range(1, count)}
    interval = float(os.environ.get("PDA_CHECKPOINT_SECONDS", 60))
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
            if logging or stopping or saving or step in evaluations:
                terms = trainer.read_terms()
                note = "  ".join(f"{name} {value:.3f}" for name, value in terms.items())
                if device.rank == 0:
                    if logging:
                        journal.log("losses", terms)
                    if step in evaluations:
                        journal.evaluate()
                    if stopping or saving:
                        journal.checkpoint(time.monotonic() - began)
                if stopping:
                    device.from_first_rank(None)  # torchrun ends the first process as soon as another exits
                    raise KeyboardInterrupt
                if saving:
                    due = time.monotonic() + interval
            update(step, note)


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


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "torchvision", "timm", "open-clip-torch", "numpy", "pillow")}
    return {"pda": __version__, "python": platform.python_version(), **libraries}


def _open_folder(plan: Plan, folder: Path) -> None:
    if (folder / files.RECORD).exists():
        for leftover in [folder / files.FAILURE, *folder.rglob(".*tmp*")]:
            leftover.unlink(missing_ok=True)
        return
    # The folder itself appears by rename, so that a report never meets one with no record.
    stage = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(stage, ignore_errors=True)
    files.write_images(stage, {role: getattr(plan, role)._asdict() for role in ("source", "target", "holdout")})
    hardware = {
        "device": plan.device.name(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "cores": cores(),
        "system": platform.platform(),
    }
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    record = plan.record.model_copy(update={"created": created, "versions": _versions(), "hardware": hardware})
    write_json(stage / files.RECORD, record.model_dump())
    if folder.exists():
        raise files.DamagedRunError(folder, f"{files.RECORD} is missing")
    stage.rename(folder)
