"""Run under torchrun: trains several methods, and saves each process's state for the test to compare."""

import os
import sys

from safetensors.torch import save_file

from pda_cli.cli.app import run
from pda_cli.engine.training import runner as training

drive = training.drive
for name in ("san", "adda", "arpm", "shot"):

    def drive_and_save(trainer, *arguments, name=name, **options):
        drive(trainer, *arguments, **options)
        # Batch statistics are each process's own until the next step broadcasts the first one's.
        state = {key: value.contiguous() for key, value in trainer.method.state_dict().items() if "running_" not in key}
        save_file(state, f"{name}-{os.environ['RANK']}.safetensors")

    training.drive = drive_and_save
    more = ["--set", "critic_steps=3", "--set", "rho=0.2"] if name == "arpm" else []
    if code := run([name if argument == "METHOD" else argument for argument in sys.argv[1:]] + more):
        sys.exit(code)
