"""Today's code against the first release's, which git supplies."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.commands import timed
from benchmarks.common import row
from pda_cli.files import data_home
from pda_cli.methods.lookup.registry import METHODS

RELEASE, HERE = "3b02c32", Path(__file__).parents[1]
SCRIPT = """
import json
from benchmarks import ours
from benchmarks.common import Setup
{}
setup = Setup("cpu", False, None)
print(json.dumps({}))
"""


def sweeps(setup, tree, home):
    """The seconds of a sweep of Sieve alone, which fills an empty cache, and then of a sweep of every method."""
    home.mkdir()
    (home / "data").symlink_to(data_home())
    tasks = ["--tasks", "dslr:webcam", "--set", "image_size=32"] if setup.quick else ["--benchmark", "office31"]
    sweep = ["sweep", *tasks, "--tune", "head", "--device", "cpu", "--runs", home / "runs", "--force"]
    every = [",".join(name for name in METHODS if name != "zero-shot"), *(["--steps", 20] * setup.quick)]
    return [
        timed(*sweep, "--methods", *methods, env={"PDA_HOME": str(home)}, tree=tree)[0]
        for methods in (["sieve"], every)
    ]


def rows(setup, scratch):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / RELEASE, filter="data")

    def both(expression):
        starts = {HERE: "from pda_cli.process import tune_process; tune_process()", scratch / RELEASE: ""}
        for tree, start in starts.items():
            command = [sys.executable, "-c", SCRIPT.format(start, expression)]
            yield json.loads(subprocess.run(command, cwd=tree, capture_output=True, check=True).stdout)

    (cold, now), (old_cold, then) = (
        sweeps(setup, tree, scratch / f"home-{tree.name}") for tree in (HERE, scratch / RELEASE)
    )
    name = f"All 19 methods on {'one task' if setup.quick else 'the six tasks'}, against 0.1.0"
    yield row(f"{name}, features cached", now, "s", then)
    yield row("The same, with the features to compute", cold + now, "s", old_cold + then)
    n_source, n_target = (2000, 2500) if setup.quick else (40_000, 50_000)
    now, then = both(f"ours.large_run(setup, 'sieve', {n_source}, {n_target}, threads=0)")
    name = f"Sieve, 1,000 classes, {n_source:,} → {n_target:,} images, against 0.1.0"
    yield row(name, now[0], "s", then[0], f"{now[1] / 1e9:.1f} GB against {then[1] / 1e9:.1f}")
