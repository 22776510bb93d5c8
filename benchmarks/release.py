"""Today's code against the first release's, which git supplies. Each side times itself with its own benchmark."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.common import row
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


def rows(setup, scratch):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / RELEASE, filter="data")

    def both(expression):
        starts = {HERE: "from pda_cli.process import tune_process; tune_process()", scratch / RELEASE: ""}
        for tree, start in starts.items():
            command = [sys.executable, "-c", SCRIPT.format(start, expression)]
            yield json.loads(subprocess.run(command, cwd=tree, capture_output=True, check=True).stdout)

    # The first run fills the cache of features, and is not counted.
    methods, steps = ["source-only", *(name for name in METHODS if name != "zero-shot")], 20 if setup.quick else 600
    now, then = both(f"[ours.run_seconds(setup, method, 'head', steps={steps}) for method in {methods}][1:]")
    yield row("All 19 methods on A → W, against 0.1.0", sum(now), "s", sum(then))
    n_source, n_target = (2000, 2500) if setup.quick else (40_000, 50_000)
    now, then = both(f"ours.large_run(setup, 'sieve', {n_source}, {n_target}, threads=0)")
    name = f"Sieve, 1,000 classes, {n_source:,} → {n_target:,} images, against 0.1.0"
    yield row(name, now[0], "s", then[0], f"{now[1] / 1e9:.1f} GB against {then[1] / 1e9:.1f}")
