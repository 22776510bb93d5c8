"""Whole commands, timed from outside as a user meets them."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.methods.lookup.registry import METHODS
from pda_cli.runs import folder as files

BLANK = b"--------"


def timed(*arguments, python=(), env=None, tree=None):
    """Seconds, peak bytes and stderr of one `pda` command. `tree` holds another version's source."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        command = [sys.executable, *python, "-m", "pda_cli", *map(str, arguments)]
        streams = {"stdout": subprocess.DEVNULL, "stderr": log}
        process = subprocess.Popen(command, **streams, cwd=tree, env=os.environ | (env or {}))
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        log.seek(0)
        errors = log.read()
    if status:
        raise RuntimeError(f"pda {arguments} failed: {errors}")
    return seconds, 1024 * usage.ru_maxrss, errors


def imports_torch(*arguments):
    return bool(re.search(r"\| +torch$", timed(*arguments, python=["-X", "importtime"])[2], re.MULTILINE))


def copy_runs(run, runs, count):
    """A folder of `count` runs: copies of a real one under other methods, tasks and seeds."""
    record, result = (json.loads((run / name).read_text()) for name in (files.RECORD, files.RESULT))
    cells = [(method, task) for method in METHODS for task in BENCHMARKS["office31"].tasks]
    for index in range(count):
        method, task = cells[index % len(cells)]
        source, target = task.split(":")
        folder = runs / f"run-{index}"
        folder.mkdir(parents=True)
        changes = {"id": folder.name, "method": method, "source": source, "target": target, "seed": index // len(cells)}
        (folder / files.RECORD).write_text(json.dumps(record | changes, indent=1))
        (folder / files.RESULT).write_text(json.dumps(result, indent=1))
        for name in (files.IMAGES, files.PREDICTIONS):
            os.link(run / name, folder / name)


def draw_images(folder, count, classes):
    rng = np.random.default_rng(count)
    for index in range(count):
        path = folder / f"{index % classes:04}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path)
    return Path(folder)


def phone_photos(folder, paths, count):
    """`count` files of the images at 4,000 × 3,000, with a sensor's grain, which is what makes such files large.

    A tenth are a source of four classes, and the rest a target. Each has its own comment, so that none is cached.
    """
    grain, encoded, photos = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.int16), [], []
    for path in paths:
        large = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))) + grain
        Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(
            file := io.BytesIO(), "JPEG", quality=92, comment=BLANK
        )
        encoded.append(file.getvalue())
    for index in range(count):
        side = f"source/class {index % 4}" if index < max(4, count // 10) else "target"
        photos.append(folder / side / f"{index}.jpg")
        photos[-1].parent.mkdir(parents=True, exist_ok=True)
        photos[-1].write_bytes(encoded[index % len(encoded)].replace(BLANK, b"%08d" % index, 1))
    return photos
