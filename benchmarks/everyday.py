"""Labelling, the thumbnail page and reading data, on generated inputs."""

import os
import time
from unittest import mock

import numpy as np
from scipy.io import savemat

from benchmarks import commands
from benchmarks.common import row
from pda_cli.data.folders import Item
from pda_cli.data.images import Images
from pda_cli.engine.labelling.review import review_page
from pda_cli.models.names import OWN_DATA
from pda_cli.runs.folder import Run
from pda_cli.runs.scoring import Predictions


def rows(setup, scratch):
    many, home = 200 if setup.quick else 10_000, {"PDA_HOME": str(scratch / "everyday")}
    source, photos = (commands.draw_images(scratch / f"photos-{count}", count, 10) for count in (40, many))
    task = ["--source", source, "--target", source]

    def command(name, *arguments):
        return row(name, commands.timed(*arguments, env=home)[0], "s")

    def trained(backbone):
        commands.timed("train", *task, "--backbone", backbone, "--runs", scratch / backbone, env=home)
        return next((scratch / backbone).glob("sieve-*"))

    one = next(photos.rglob("*.jpg"))
    yield command(f"`pda predict`, one image, `{OWN_DATA}`", "predict", trained(OWN_DATA), one)
    run = trained("small-cnn")
    yield command(f"`pda predict`, {many:,} new images, `small-cnn`", "predict", run, photos)
    yield command("The same again", "predict", run, photos)
    with mock.patch.dict(os.environ, home):
        yield row(f"The thumbnail page, {many:,} images", page_seconds(Run.read(run), source, photos), "s")

    features = {"features": np.random.default_rng(0).random((5 * many, 2048), np.float32)}
    labels = {"labels": np.arange(5 * many) % 100}
    np.savez(scratch / "features.npz", **features, **labels)
    savemat(scratch / "features.mat", {"fts": features["features"], **labels})
    for file in (scratch / "features.npz", scratch / "features.mat"):
        name = f"`pda split`, a `{file.suffix}` file of {5 * many:,} × 2,048 on both sides"
        yield command(name, "split", "--source", file, "--target", file)
    for count in (many * 5 // 2, many * 10):
        folder = commands.draw_images(scratch / f"scan-{count}", count, 10)
        yield command(f"`pda split`, {count:,} new images", "split", "--source", source, "--target", folder)


def page_seconds(run, source, target):
    sides = [Images.of([Item(str(p), p.parent.name) for p in side.rglob("*.jpg")]) for side in (source, target)]
    rng, classes, count = np.random.default_rng(0), run.record.source_classes, len(sides[1].paths)
    answers = rng.integers(len(classes), size=count), rng.random(count)
    predictions = Predictions(classes, sides[1].paths, *answers, sides[1].labels, rng.random(count))
    began = time.perf_counter()
    review_page(run.record, *sides, predictions)
    return time.perf_counter() - began
