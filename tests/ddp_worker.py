"""Run under torchrun: trains several methods, and saves each process's state for the test to compare."""

import atexit
import os
import sys
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from helpers import small_batch, small_method
from safetensors.torch import save_file

from pda_cli.cli.app import run
from pda_cli.engine.training import runner as training


@atexit.register  # before pda's own handler, so that it runs after it
def save_threads():
    time.sleep(2)  # Linux lists a thread for a moment after it is joined
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    Path(f"threads-{os.environ['RANK']}.txt").write_text("".join(names))


drive = training.drive
FIXMATCH = f"{os.path.dirname(__file__)}/../examples/fixmatch.py:FixMatch"
for name in ("san", "adda", "arpm", "shot", "fixmatch"):

    def drive_and_save(trainer, *arguments, name=name, **options):
        drive(trainer, *arguments, **options)
        # Batch statistics are each process's own until the next step broadcasts the first one's.
        state = {key: value.contiguous() for key, value in trainer.method.state_dict().items() if "running_" not in key}
        save_file(state, f"{name}-{os.environ['RANK']}.safetensors")

    training.drive = drive_and_save
    more = ["--set", "critic_steps=3", "--set", "rho=0.2"] if name == "arpm" else []
    method = name
    if name == "fixmatch":
        method, more = FIXMATCH, ["--set", "teacher_decay=0.8"]
    if code := run([method if argument == "METHOD" else argument for argument in sys.argv[1:]] + more):
        sys.exit(code)

# Losses that compare images see the whole batch: the processes' mean gradient is that of one process with all of it.
for name in ("dan", "rtn", "jumbot"):
    method, batch, rank = small_method(name), small_batch(), dist.get_rank()
    mine = batch._replace(inputs=batch.inputs[rank::2], labels=batch.labels[rank::2])
    weight = method.network.head.classifier.weight
    (shared,) = torch.autograd.grad(sum(method.losses(mine).values()), weight)
    dist.all_reduce(shared)
    with mock.patch.object(dist, "is_initialized", return_value=False):
        (whole,) = torch.autograd.grad(sum(method.losses(batch).values()), weight)
    torch.testing.assert_close(shared / 2, whole)
