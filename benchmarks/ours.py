"""Our side, through the engine that `pda train` uses."""

import itertools
import os
import resource
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import seconds_each
from pda_cli.engine.device import prepare, threads
from pda_cli.engine.feeding import features
from pda_cli.engine.feeding.inputs import Features
from pda_cli.engine.labelling.inference import unlabelled_images
from pda_cli.engine.training.build import build_method, build_trainer, plan_inputs
from pda_cli.engine.training.loop import Trainer
from pda_cli.engine.training.optimiser import Optimiser
from pda_cli.engine.training.runner import Runner
from pda_cli.methods.losses import domain_labels
from pda_cli.models import backbones

ENDLESS = 10**6  # steps


def _trainer(plan):
    prepare(plan.device)
    return build_trainer(plan, plan_inputs(plan))


def step_seconds(setup, count, method, tune, **settings):
    """The time of a step, and its arithmetic operations."""
    if method == "adda":
        settings["source_share"] = 0  # the adapting stage, which is all that the peer has
    plan = setup.plan(method, tune, steps=ENDLESS, **settings)
    with threads(plan.settings.threads):
        steps = _trainer(plan).steps()
        with nullcontext() if plan.settings.compile else FlopCounterMode(display=False) as counter:
            next(steps)  # the first, because a replayed step shows no operations
        seconds = seconds_each(lambda: next(steps), count, warm_up=max(3, count // 4))
    return seconds, counter and counter.get_total_flops()


def run_seconds(setup, method, tune, **settings):
    """A whole run: loading, training, every evaluation and the run folder."""
    with tempfile.TemporaryDirectory() as runs:
        began = time.perf_counter()
        Runner(Path(runs)).execute(setup.plan(method, tune, **settings))
        return time.perf_counter() - began


def real_weights(setup):
    """The weights that SAN gives its discriminators on A → W, at ten evenly spaced steps of a `head` run."""
    trainer, seen = _trainer(setup.plan("san", "head")), []
    trainer.method.discriminators.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[1].cpu()))
    for _ in trainer.steps():
        pass
    return seen[59::60]


def widen(weights, classes, rows, seed):
    """Each image keeps its real weights, moved to other classes: the source's to any, the target's to 84."""
    if classes == weights.shape[1]:
        return weights
    generator = torch.Generator().manual_seed(seed)
    kept = torch.cat([weights[: rows // 2], weights[-rows // 2 :]])
    places = [
        torch.randperm(classes if row < rows // 2 else 84, generator=generator)[: kept.shape[1]] for row in range(rows)
    ]
    return torch.zeros(rows, classes).scatter_(1, torch.stack(places), kept)


def discriminator_seconds(setup, width, hidden, all_weights):
    """The time of a step with its optimiser, and the worst relative gap to the dense kernel's feature gradient."""
    plan = setup.plan("san", "head", all_weights[0].shape[1], bottleneck=width, discriminator=hidden)
    prepare(plan.device)
    method = build_method(plan)
    bank, optimiser = method.discriminators, Optimiser(method, method.parameter_groups(), plan.device)
    all_weights = [weights.to(setup.device) for weights in all_weights]
    embeddings = torch.randn(len(all_weights[0]), width, device=setup.device, requires_grad=True)
    domains, cycle = domain_labels(embeddings, len(embeddings) // 2), itertools.cycle(all_weights)
    seconds = seconds_each(
        lambda: optimiser.step(bank(embeddings, next(cycle), domains) / len(embeddings)), len(all_weights), warm_up=3
    )
    for layer in bank.hidden:
        if layer.lend:
            layer.lend(list(range(len(layer.weight))))  # catches the idle ones up
    gaps = []
    for weights in all_weights[::4]:
        gradients = []
        for routed in (not plan.problem.static, False):
            bank.eval().routed = routed
            gradients.append(torch.autograd.grad(bank(embeddings, weights, domains), embeddings)[0])
        gaps.append(((gradients[0] - gradients[1]).norm() / gradients[1].norm()).item())
    return seconds, max(gaps)


def feature_seconds(setup, backbone, paths):
    """Checking, hashing and decoding each file, into an empty cache. As for the peer, building models is not timed."""
    plan = setup.plan("source-only", "head", backbone=backbone)
    prepare(plan.device)
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        for view in plan.backbone.views:
            backbones.load(view).module.eval()(torch.zeros(1, 3, 224, 224))
    runners = {view.name: features._runner(view, plan.device) for view in plan.backbone.views}

    def extract(paths):
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, PDA_HOME=home):
            Path(home, "list.txt").write_text("\n".join(paths))
            features.features_of(plan.backbone, plan.device, unlabelled_images(str(Path(home, "list.txt"))))

    with mock.patch.object(features, "_runner", lambda view, _: runners[view.name]):
        extract(paths[:2])
        return seconds_each(lambda: extract(paths), 1, warm_up=0, repeats=1) / len(paths), counter.get_total_flops()


def input_seconds(setup):
    plan = setup.plan("revgrad", "full")
    prepare(plan.device)
    rng = np.random.default_rng(0)
    batches = plan_inputs(plan).training((rng.integers(3112, size=72) for _ in itertools.count()), {})
    return seconds_each(lambda: next(batches), 30, warm_up=3) / 72


def large_run(setup, method, n_source, n_target, **settings):
    """Seconds and peak bytes for 1,000 classes of generated 2,048-wide features. It needs a fresh process."""
    plan = setup.plan(method, "head", 1000, **settings)
    plan = replace(plan, problem=replace(plan.problem, n_source=n_source, n_target=n_target))
    prepare(plan.device)
    torch.manual_seed(0)
    labels = torch.cat([torch.arange(n_source) % 1000, torch.randint(84, (n_target,))])
    rows = torch.randn(1000, 2048)[labels].add_(torch.randn(len(labels), 2048), alpha=2).relu_()
    began = time.perf_counter()
    trainer = Trainer(build_method(plan), Features(rows, plan.device), labels[:n_source].numpy(), 0, plan.device)
    for _ in trainer.steps():
        pass
    trainer.domains.target("logits")
    return time.perf_counter() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def alexnet_file(folder):
    """Random weights time the same as trained ones."""
    from torchvision.models import alexnet

    torch.save(alexnet().state_dict(), folder / "alexnet.pt")
    return folder / "alexnet.pt"
