"""Run the comparisons, print a table and write a JSON record. Needs `pda download office31`."""

import argparse
import json
import multiprocessing
import platform
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import torch

from benchmarks import commands, everyday, ours, peers, release
from benchmarks.common import Setup, matmul_rate, row, start_side
from pda_cli.data.pixels import cores
from pda_cli.engine.device import choose_precision
from pda_cli.methods.lookup.registry import METHODS
from pda_cli.models.names import OWN_DATA

PEER_METHODS = ("revgrad", "dan", "rtn", "adda")
DISCRIMINATORS = ((31, 256, [1024, 1024], 128), (256, 2048, [256], 72), (1000, 2048, [128], 72))


@contextmanager
def side(ours=True):
    """Each side has its own process, so that neither gains from the other's allocator or thread settings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_side, (ours,)) as pool:
        yield lambda function, *arguments, **options: pool.submit(function, *arguments, **options).result()


class Suite:
    def __init__(self, setup, us, them, scratch):
        self.setup, self.us, self.them, self.scratch = setup, us, them, scratch
        self.precision = choose_precision(torch.device(setup.device), "auto")  # a backbone's
        self.rates = {name: us(matmul_rate, setup, name) for name in {"float32", self.precision}}
        # Two cores take over ten seconds for a full-size step, so a CPU gets a smaller batch on both sides.
        self.full = {
            "batch_size": 36 if setup.gpu else 2 if setup.quick else 8,
            "image_size": 64 if setup.quick else 224,
        }
        self.full_steps = 20 if setup.gpu else 1

    def share(self, seconds, operations, head=False):
        """A `head` step is on one core."""
        limit = self.rates[self.precision] / (cores() if head and not self.setup.gpu else 1)
        return f"{operations / seconds / limit:.0%} of the limit" if operations else ""

    def steps(self, name, count, workers, method, tune, **settings):
        peer, workers = self.them(peers.step_seconds, self.setup, count, workers, method, tune, **settings)
        seconds, operations = self.us(ours.step_seconds, self.setup, count, method, tune, **settings)
        return row(name, 1e3 * seconds, "ms", 1e3 * peer, self.share(seconds, operations, tune == "head")), workers

    def discriminators(self):
        real = self.us(ours.real_weights, self.setup)
        pairs = sum((weights > 1e-4).sum().item() for weights in real) / sum(map(len, real))
        for classes, width, hidden, rows in DISCRIMINATORS[: 1 if self.setup.quick else None]:
            weights = [ours.widen(step, classes, rows, seed) for seed, step in enumerate(real)]
            peer = self.them(peers.discriminator_seconds, self.setup, width, hidden, weights)
            seconds, gap = self.us(ours.discriminator_seconds, self.setup, width, hidden, weights)
            name = f"Discriminators, {classes} × {'-'.join(map(str, [width, *hidden, 1]))}"
            yield row(name, 1e3 * seconds, "ms", 1e3 * peer, f"{pairs:.1f} pairs an image; gradient gap {gap:.0e}")

    def features(self):
        count = 2048 if self.setup.gpu else 16 if self.setup.quick else 96
        paths = self.setup.plan("source-only", "head").source.paths[:count]
        for backbone in ["resnet50"] if self.setup.weights else ["resnet50", OWN_DATA, "clip+dinov2"]:
            peer = self.them(peers.feature_seconds, self.setup, backbone, paths)[0]
            seconds, operations = self.us(ours.feature_seconds, self.setup, backbone, paths)
            note = self.share(seconds, operations)
            yield row(f"Cold features, `{backbone}`, an image", 1e3 * seconds, "ms", 1e3 * peer, note)

    def photos(self):
        """Both sides start a process, import torch and build the models."""
        setup, folder, count = self.setup, self.scratch / "phone", 8 if self.setup.quick else 1000
        photos = commands.phone_photos(folder, setup.plan("source-only", "head").source.paths[: min(count, 32)], count)
        options = ["--source", folder / "source", "--target", folder / "target", "--tune", "head"]
        options += [
            "--device",
            setup.device,
            "--runs",
            folder / "runs",
            *(["--weights", setup.weights] * bool(setup.weights)),
        ]
        for backbone in ["resnet50"] if setup.weights else ["resnet50", OWN_DATA]:
            workers = self.them(peers.feature_seconds, setup, backbone, photos[:32])[1]
            began = time.perf_counter()
            with side(ours=False) as fresh:
                fresh(peers.feature_seconds, setup, backbone, photos, [workers])
            peer, home = time.perf_counter() - began, {"PDA_HOME": str(folder / backbone)}
            seconds = commands.timed("train", *options, "--backbone", backbone, env=home)[0]
            yield row(f"A first `pda train`, `{backbone}`, {count:,} JPEGs of 12 MP", seconds, "s", peer)

    def inputs(self):
        peer, seconds = self.them(peers.input_seconds, self.setup), self.us(ours.input_seconds, self.setup)
        yield row("Input pipeline, an image", 1e3 * seconds, "ms", 1e3 * peer)

    def head(self):
        for method in (*PEER_METHODS, "san"):
            count = 10 if self.setup.quick or method == "san" else 60
            yield self.steps(f"`head` step, {method}", count, [0], method, "head")[0]

    def tuning(self):
        workers = None
        for method in PEER_METHODS:
            result, best = self.steps(f"`full` step, {method}", self.full_steps, workers, method, "full", **self.full)
            workers = [best]
            yield result

    def gpu(self):
        """The rows that matter on a GPU. A CPU runs them only as a rehearsal."""
        setup, workers = self.setup, [max(peers.worker_counts())]
        steps = 500 if setup.gpu else 2
        peer = self.them(peers.whole_run_seconds, setup, steps, workers[0], **self.full)
        seconds = self.us(ours.run_seconds, setup, "revgrad", "full", steps=steps, evaluations=1, **self.full)
        yield row(f"RevGrad, a run of {steps} steps", seconds, "s", peer)
        yield self.steps("`full` step, revgrad", self.full_steps, workers, "revgrad", "full", **self.full)[0]
        for classes, width, hidden, _ in (DISCRIMINATORS[0], DISCRIMINATORS[2]):
            shape = {"classes": classes, "bottleneck": width if setup.gpu else 32, "discriminator": hidden}
            count = 5 if setup.gpu else 1
            yield self.steps(
                f"`full` step, SAN, {classes} classes", count, workers, "san", "full", **shape, **self.full
            )[0]
        alexnet = {"backbone": "alexnet", "weights": ours.alexnet_file(self.scratch)} | ({} if setup.gpu else self.full)
        cases = [("AlexNet", alexnet)] + [("ResNet-50, compiled", self.full | {"compile": True})] * setup.gpu
        for name, settings in cases:
            seconds, operations = self.us(ours.step_seconds, setup, self.full_steps, "san", "full", **settings)
            yield row(f"`full` step, SAN, {name}", 1e3 * seconds, "ms", note=self.share(seconds, operations))

    def methods(self):
        times = {}
        for method in (name for name in METHODS if name != "zero-shot"):  # it needs another backbone
            times[method] = self.us(
                ours.run_seconds, self.setup, method, "head", **({"steps": 20} if self.setup.quick else {})
            )
            yield row(
                f"`head` run, {method}",
                times[method],
                "s",
                note=f"{times[method] / times['source-only']:.1f} × source-only",
            )

    def scale(self):
        n_source, n_target = (2000, 500) if self.setup.quick else (40_000, 10_000)
        with side() as fresh:
            settings = {"bottleneck": 0, "discriminator": [128], "steps": 5}
            seconds, peak = fresh(ours.large_run, self.setup, "san", n_source, n_target, **settings)
        yield row(f"Peak memory, SAN, 1,000 classes, {n_source:,} → {n_target:,} images", peak / 1e9, "GB")
        target = commands.draw_images(self.scratch / "target", 500, 84)
        for count in (1000, 2000) if self.setup.quick else (10_000, 40_000):
            task = ["--source", commands.draw_images(self.scratch / str(count), count, 1000), "--target", target]
            options = ["--backbone", "small-cnn", "--tune", "head", "--steps", 50, "--runs", self.scratch / "scale"]
            seconds, peak, _ = commands.timed(
                "train", "--method", "san", *task, *options, env={"PDA_HOME": str(self.scratch / "home")}
            )
            yield row(f"`pda train`, small-cnn, {count:,} new images", seconds, "s", note=f"{peak / 1e9:.1f} GB")

    def everyday(self):
        return everyday.rows(self.setup, self.scratch)

    def release(self):
        return release.rows(self.setup, self.scratch)

    def commands(self):
        runs, many = self.scratch / "runs", self.scratch / "many"
        options = [
            "--tune",
            "head",
            "--device",
            self.setup.device,
            *(["--weights", self.setup.weights] if self.setup.weights else []),
        ]
        task = ["--source", "amazon", "--target", "webcam"]
        single = commands.timed("train", "--method", "san", *task, *options, "--runs", self.scratch / "single")[0]
        yield row("`pda train`, SAN, A → W, features cached", single, "s")
        sweep = ["sweep", *task, "--methods", "san", "--seeds", "0,1,2,3,4,5,6,7", *options, "--runs", runs]
        yield row("`pda sweep`, 8 such runs, against 8 commands", commands.timed(*sweep)[0], "s", 8 * single)
        yield row("`pda sweep`, repeated", commands.timed(*sweep)[0], "s")
        commands.copy_runs(next(runs.glob("san-*")), many, count := 200 if self.setup.quick else 5000)
        light = {"--help": [], "list": [], "split": task, "report": ["--runs", runs]}
        for name, arguments in light.items():
            loaded = "imports torch" if commands.imports_torch(name, *arguments) else "no torch"
            yield row(f"`pda {name}`", commands.timed(name, *arguments)[0], "s", note=loaded)
        yield row(f"`pda report`, {count:,} runs", commands.timed("report", "--runs", many)[0], "s")
        yield row("`pda report --format html`", commands.timed("report", "--runs", runs, "--format", "html")[0], "s")


def main():
    groups = ["discriminators", "features", "photos", "inputs", "head", "tuning", "gpu", "methods", "scale"]
    groups += ["commands", "everyday", "release"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", nargs="+", choices=groups, help="default: all; on a CPU, all but gpu")
    parser.add_argument("--quick", action="store_true", help="tiny sizes: checks that it runs, and measures nothing")
    parser.add_argument("--weights", type=Path, help="ResNet-50's weights, where there is no network")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args()
    setup = Setup(options.device, options.quick, options.weights)
    with side() as us, side(ours=False) as them, tempfile.TemporaryDirectory() as scratch:
        suite = Suite(setup, us, them, Path(scratch))
        hardware = (
            torch.cuda.get_device_name() if setup.gpu else f"{cores()} {torch.backends.cpu.get_cpu_capability()} cores"
        )
        record = {"hardware": hardware, "system": platform.platform(), "torch": torch.__version__, "quick": setup.quick}
        record |= {"gflops": {name: rate / 1e9 for name, rate in suite.rates.items()}, "rows": []}
        rates = ", ".join(f"{rate:,.0f} GFLOP/s in {name}" for name, rate in record["gflops"].items())
        print(f"{hardware}, {rates}, torch {torch.__version__}\n")
        print("| Measure | pda | Other side | Ratio | Note |\n|---|--:|--:|--:|---|")
        for group in options.only or [group for group in groups if group != "gpu" or setup.gpu]:
            for result in getattr(suite, group)():
                times = [
                    f"{value:.3g} {result['unit']}" if value < 1000 else f"{value:,.0f} {result['unit']}"
                    for value in (result["ours"], result["peer"])
                    if value
                ]
                compared = [times[1], f"{result['ratio']:.1f}×"] if result["peer"] else ["", ""]
                print(f"| {' | '.join([result['name'], times[0], *compared, result['note']])} |", flush=True)
                record["rows"].append(result)
                options.out.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
