"""Training a source stage once for all the runs of a sweep that begin with it."""

from pathlib import Path

from pda_cli.engine.checkpoints import load_tensors, save_tensors
from pda_cli.engine.planning.plan import Plan
from pda_cli.engine.training.drive import drive
from pda_cli.engine.training.journal import Journal
from pda_cli.engine.training.loop import Trainer
from pda_cli.files import fingerprint, locked


def source_steps(plan: Plan, trainer: Trainer) -> int:
    """The length of a first stage that no target changes, or else 0."""
    first = trainer.stages[0]
    return first.steps if plan.entry.declared("adapting_settings") is not None and not first.target else 0


def share_source_stage(plan: Plan, trainer: Trainer, journal: Journal, folder: Path) -> None:
    """Bring the run to the end of that stage, by training it or by taking another run's. The result is the same."""
    record, steps = plan.record, source_steps(plan, trainer)
    if not trainer.done < steps < trainer.total or plan.device.world > 1:
        return
    later = plan.entry.declared("adapting_settings") | {"steps", "source_share", "evaluations"}
    deciding = record.model_dump(include={"method", "code", "tune", "seed", "device", "precision", "start"})
    images = plan.source.digests, plan.source.labels
    key = fingerprint([deciding, plan.backbone.key(), plan.settings.model_dump(exclude=later), steps, images])
    path = folder / f"{key[:24]}.safetensors"
    with locked(path.with_suffix(".lock"), "the same source stage"):
        if path.exists():
            notes = load_tensors(path, trainer.method.network)
            journal.skip_to(steps, notes["metrics"], float(notes["seconds"]))
        else:
            drive(trainer, journal, scored_after=steps, until=steps)
            notes = {"metrics": journal.metrics.read_text(encoding="utf-8"), "seconds": str(journal.seconds())}
            save_tensors(path, trainer.method.network.state_dict(), notes)
