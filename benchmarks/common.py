"""What both sides of a comparison share: the task, the recipe and the clock."""

import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from pda_cli.console import silence
from pda_cli.data.splits import Task
from pda_cli.engine.planning.plan import Planner
from pda_cli.engine.planning.request import Request
from pda_cli.process import tune_process

TASK = Task("amazon", "webcam")


@dataclass(frozen=True)
class Setup:
    device: str
    quick: bool
    weights: Path | None

    @property
    def gpu(self):
        return self.device != "cpu"

    def plan(self, method, tune, classes=31, backbone=None, weights=None, **settings):
        """A → W's plan. More classes widen the network and leave the images as they are."""
        if method == "revgrad" and tune == "full":  # the network and the crops that the peer is given
            settings = {"bottleneck_norm": False, "discriminator_norm": False} | settings
        settings = {"train_crop": "fixed"} | settings
        request = Request(method, TASK, backbone, weights or self.weights, tune, overrides=settings)
        plan = Planner(self.device).plan(request)
        return replace(plan, problem=replace(plan.problem, classes=classes))


def start_side(ours):
    silence()
    if ours:
        tune_process()


def wait():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds_each(work, count, warm_up=1, repeats=3):
    """The median, over repeats, of the mean time of `count` calls."""
    for _ in range(warm_up):
        work()
    times = []
    for _ in range(repeats):
        wait()
        began = time.perf_counter()
        for _ in range(count):
            work()
        wait()
        times.append((time.perf_counter() - began) / count)
    return statistics.median(times)


def matmul_rate(setup):
    """Operations a second on large matrices, in the arithmetic that a backbone uses here."""
    size, dtype = (8192, torch.bfloat16) if setup.gpu else (2048, torch.float32)
    a = torch.randn(size, size, device=setup.device, dtype=dtype)
    out = torch.empty_like(a)
    return 2 * size**3 / min(seconds_each(lambda: torch.mm(a, a, out=out), 3, repeats=1) for _ in range(5))
