"""What both sides of a comparison share: the task, the recipe and the clock."""

import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F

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


def matmul_rate(setup, precision):
    """The most operations a second that any library here reaches on large matrices."""
    size, dtype = 8192 if setup.gpu else 2048, getattr(torch, precision)
    a = torch.randn(size, size, device=setup.device, dtype=dtype)
    products = [lambda: a @ a]
    if not setup.gpu:  # torch's own choice of library is often not the fastest
        weight = a.view(size, size, 1, 1).contiguous(memory_format=torch.channels_last)
        products.append(lambda: F.conv2d(a.view(8, 16, 16, size).permute(0, 3, 1, 2), weight))
        products += [lambda: a.numpy() @ a.numpy()] * (dtype == torch.float32)
        if torch.backends.mkldnn.is_available():
            blocked = a.to_mkldnn()
            products.append(lambda: F.linear(blocked, blocked))
    return 2 * size**3 / min(seconds_each(product, 1, repeats=1) for product in products for _ in range(3))


def row(name, ours, unit, peer=None, note=""):
    return {"name": name, "ours": ours, "peer": peer, "unit": unit, "ratio": peer and peer / ours, "note": note}
