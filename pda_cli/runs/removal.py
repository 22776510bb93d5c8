"""Deleting run folders, and nothing else."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from pda_cli.runs import folder as files
from pda_cli.runs.folder import Run

OWN = {
    *(files.RECORD, files.RESULT, files.FAILURE, files.IMAGES, files.METRICS, files.PREDICTIONS, files.MODEL),
    *(files.CHECKPOINT, files.EMBEDDINGS, files.JUDGE, files.REVIEW, files.COMMAND, files.PLUGIN),
    *("evaluations", "tensorboard", ".DS_Store"),
}
IN_PROGRESS = "it is in progress"


@contextmanager
def _unclaimed(run: Run) -> Iterator[bool]:
    """Whether no process is training the run. If so, none can start on it until the block ends."""
    path = run.path.resolve().parent / ".work" / f"{run.id}.lock"
    lock = FileLock(path)
    try:
        if path.parent.is_dir():  # training makes it before it claims a run
            lock.acquire(timeout=0)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


def in_progress(run: Run) -> bool:
    try:
        with _unclaimed(run) as free:
            return not free
    except OSError:  # a folder that we may only read cannot be locked
        return False


def reason_to_keep(run: Run) -> str | None:
    if run.path.is_symlink():
        return "it is a link to a folder elsewhere"
    strangers = [name for name in os.listdir(run.path) if name not in OWN and not name.endswith(".tmp")]
    if strangers:
        return f"it holds {min(strangers)}, which pda did not put there"
    return IN_PROGRESS if in_progress(run) else None


def delete(run: Run) -> bool:
    """False if it has started again since it was listed."""
    with _unclaimed(run) as free:
        if free:
            # It vanishes by rename, so that no report meets half a run.
            folder = run.path.resolve()
            doomed = folder.with_name(f".{folder.name}.deleted")
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(folder.rename(doomed))
            # An interrupted --force would otherwise resume, or take the deleted run's place.
            shutil.rmtree(folder.parent / ".work" / f"{folder.name}.new", ignore_errors=True)
        return free
