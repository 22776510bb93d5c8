"""Carrying out a plan: finish it, resume it, or find it already done."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch

from pda_cli.console import say
from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.data.description import side_lines
from pda_cli.engine.device import prepare, threads
from pda_cli.engine.feeding.inputs import Loader
from pda_cli.engine.planning.plan import Plan
from pda_cli.engine.training.board import Board, check_log
from pda_cli.engine.training.build import build_trainer, plan_inputs, plan_names
from pda_cli.engine.training.drive import drive
from pda_cli.engine.training.journal import Journal
from pda_cli.engine.training.opening import open_folder
from pda_cli.engine.training.sharing import share_source_stage, source_steps
from pda_cli.errors import PdaError
from pda_cli.files import write_json
from pda_cli.models.names import SMALL_CNN
from pda_cli.runs import folder as files
from pda_cli.runs.folder import Run


@dataclass
class Runner:
    """It holds the last run's decoded images for the next, so their memory is free when it is."""

    runs: Path
    force: bool = False
    log: str | None = None
    stages: Path | None = None  # where runs leave their source stages for each other
    loader: Loader = field(default_factory=Loader)
    described: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        check_log(self.log)

    def is_finished(self, run_id: str) -> bool:
        return not self.force and (self.runs / run_id / files.RESULT).exists()

    def execute(self, plan: Plan) -> Run:
        """Under `torchrun` every process calls this, and the first one does all the writing."""
        device = plan.device
        prepare(device)
        if plan.entry.plugin:
            plan.entry.plugin.activate()
        if plan.ignored:
            say(f"This run of {plan.entry.name} has no use for {', '.join(plan.ignored)}.")
        with ExitStack() as stack:
            folder = None
            if device.rank == 0 and not self.is_finished(plan.id):
                folder = stack.enter_context(files.claim(self.runs, plan.id, self.force))
            if folder := device.from_first_rank(None if folder and (folder / files.RESULT).exists() else folder):
                self.describe(plan)
                _announce(plan)
                self._train(plan, folder)
        device.from_first_rank(None)  # the others wait for the result to be in place
        run = Run.read(self.runs / plan.id)
        if not folder and device.rank == 0:
            run.check_files()
            self.describe(plan)
            say("This run has finished before; --force trains it again.")
            if self.log:
                Board(run.path).close()
        return run

    def describe(self, plan: Plan) -> None:
        """What was read, once for each task. Of a benchmark, only what is wrong with it."""
        if plan.record.data not in self.described:
            self.described.add(plan.record.data)
            for role in ("source", "target") if plan.record.benchmark not in BENCHMARKS else ():
                say("\n".join(side_lines(role, plan.read[role])))
            for warning in plan.record.warnings:
                say(f"Warning: {warning}")

    def _train(self, plan: Plan, folder: Path) -> None:
        first = plan.device.rank == 0
        try:
            inputs, names = plan_inputs(plan, self.loader), plan_names(plan)
            with threads(plan.settings.threads):
                trainer = build_trainer(plan, inputs, names)
                if first:
                    open_folder(plan, self.runs, folder, trainer.method.scored_network())
                with closing(Journal(folder, plan, trainer, board=bool(self.log) and first)) as journal:
                    if trainer.done:
                        say(f"Resuming from step {trainer.done:,}.")
                    if self.stages:
                        share_source_stage(plan, trainer, journal, self.stages)
                    drive(trainer, journal, scored_after=source_steps(plan, trainer))
                    if first:
                        journal.finish()
        except Exception as error:
            if first and folder.exists():
                with suppress(OSError):  # the disk may be full
                    write_json(folder / files.FAILURE, {"error": str(error) or type(error).__name__})
            if isinstance(error, torch.OutOfMemoryError):
                raise PdaError("The GPU ran out of memory. Lower --set batch_size=..., or use --tune head.") from error
            raise


def _announce(plan: Plan) -> None:
    record = plan.record
    mode = "head (the backbone is frozen)" if plan.problem.frozen else "full (the whole network trains)"
    unit = "rows" if record.from_features else "images"
    images = "no" if record.source_free else f"{record.n_source:,}"
    say(
        f"{record.method}: {record.source} ({images} {unit}, {plan.problem.classes} classes) → "
        f"{record.target} ({record.n_target:,} {unit}). "
        f"{plan.backbone.name}, tune {mode}, on {plan.device.place}."
    )
    if plan.earlier:
        say(f"Starting from the model of {plan.earlier.id}.")
    elif plan.backbone.name == SMALL_CNN and not plan.backbone.weights_file:
        say(f"{SMALL_CNN} has no pretrained weights: it starts from random ones.")
