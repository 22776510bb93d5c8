"""The one training loop, for every method, device and tuning mode. It is given no target labels."""

from collections.abc import Callable, Iterator
from itertools import tee

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pda_cli.engine.device import Device
from pda_cli.engine.feeding.inputs import Inputs
from pda_cli.engine.feeding.passes import Passes
from pda_cli.engine.feeding.sampling import Sampler
from pda_cli.engine.training.optimiser import Optimiser
from pda_cli.errors import PdaError
from pda_cli.methods.base import Batch, Method, Stage, Terms

REVISION = 2  # part of every run's id; raise it when a change here alters results
INIT, SOURCE, TARGET, STEP, PASS, JUDGE = range(6)  # separate random streams


class Objective(nn.Module):
    """A method's losses as a `forward`, which is what DDP and torch.compile wrap."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method
        # A few source images are soon fitted. Then nothing holds the other terms back, and they collapse the target.
        enough, per_class = method.settings.full_trust, method.problem.n_source / method.problem.classes
        self.trust = (per_class / enough) ** 2 if per_class < enough else 1

    def forward(self, batch: Batch) -> Terms:
        terms = self.method.losses(batch)
        if self.trust == 1:
            return terms
        return {name: term if name == "source" else self.trust * term for name, term in terms.items()}


class Trainer:
    def __init__(
        self,
        method: Method,
        inputs: Inputs,
        source_labels: np.ndarray,
        seed: int,
        device: Device,
        names: Tensor | None = None,
    ) -> None:
        settings, problem = method.settings, method.problem
        self.method, self.inputs, self.seed, self.device = method, inputs, seed, device
        self.domains = Passes(method.network, inputs, device.put(source_labels), problem.n_target, names)
        self.stages = method.stages()
        self.total = sum(stage.steps for stage in self.stages)
        self.done = 0
        self.optimiser = Optimiser(method, device)

        size = max(2, -(-settings.batch_size // device.world)) * device.world
        self._source = Sampler(problem.n_source, size, [seed, SOURCE], source_labels if settings.balanced else None)
        self._target = Sampler(problem.n_target, size, [seed, TARGET])
        self._progress = torch.zeros((), device=device.place)
        self._terms: Terms = {}
        self._broken: Tensor | None = None  # which terms were the first to be non-finite

        self._objective: Callable[[Batch], Terms] = Objective(method)
        if device.world > 1 and self.total:
            self._objective = DistributedDataParallel(self._objective, find_unused_parameters=True)
        if settings.compile:
            self._objective = torch.compile(self._objective, mode="reduce-overhead" if device.type == "cuda" else None)

    def steps(self) -> Iterator[int]:
        """Train from wherever `done` stands, and yield it after each step."""
        first = 0
        for stage in self.stages:
            if self.done == first:
                self.optimiser.restart()
                self._pass(self.method.begin, stage, 0)
            yield from self._stage(stage, first)
            first += stage.steps
            self.read_terms()
            self._terms, self._broken = {}, None

    def _stage(self, stage: Stage, first: int) -> Iterator[int]:
        refreshes = {count * stage.steps // stage.refreshes for count in range(stage.refreshes)}
        draws, again = tee(self._draw(stage, step) for step in range(self.done, first + stage.steps))
        feed = self.inputs.training(np.concatenate([s, t + self.method.problem.n_source]) for s, t in again)
        for source, target in draws:
            progress = (self.done - first) / stage.steps
            if self.done - first in refreshes:
                self._pass(self.method.refresh, progress, 1)
            if self.done == first or not self.method.network.training or not self._terms:
                self.method.train()
            self.device.seed(self.seed, STEP, self.done, self.device.rank)
            source_index, target_index = self.device.put(source), self.device.put(target)
            labels = self.domains.source_labels[source_index]
            self._step(
                Batch(next(feed), labels, source_index, target_index, self._progress.fill_(progress), stage.name),
                progress,
            )
            self.done += 1
            yield self.done

    def _draw(self, stage: Stage, step: int) -> tuple[np.ndarray, np.ndarray]:
        mine, none = slice(self.device.rank, None, self.device.world), np.empty(0, dtype=np.int64)
        return (
            self._source(step)[mine].copy() if stage.source else none,
            self._target(step)[mine].copy() if stage.target else none,
        )

    def _pass(self, hook: Callable[..., None], argument: object, stream: int) -> None:
        self.read_terms()
        self.device.seed(self.seed, PASS, self.done, stream)
        with torch.no_grad():
            hook(argument, self.domains)

    def _step(self, batch: Batch, progress: float) -> None:
        if self.method.settings.compile:
            torch.compiler.cudagraph_mark_step_begin()
        terms = self._objective(batch)
        values = torch.stack(list(terms.values()))
        self.optimiser.step(values.sum(), progress)
        values = values.detach()
        # Nothing is read here. The first failure is remembered, because a step later every term is NaN.
        broken = ~values.isfinite()
        self._broken = broken if self._broken is None else torch.where(self._broken.any(), self._broken, broken)
        self._terms = dict(zip(terms, values.unbind(), strict=True))

    def read_terms(self) -> dict[str, float]:
        """The latest loss terms. It waits for the device, and raises if any term has been non-finite."""
        if self._broken is None:
            return {}
        flags = self.device.on_any_rank(self._broken).tolist()
        if names := [name for name, broken in zip(self._terms, flags, strict=True) if broken]:
            raise PdaError(
                f"The loss term {' and '.join(map(repr, names))} became non-finite by step {self.done}. "
                "Lower the learning rate (--set lr=...) or that term's weight."
            )
        return {name: value.item() for name, value in self._terms.items()}

    def state(self) -> dict[str, Tensor]:
        """Views of all that a resumed run needs, but for `done`."""
        return {f"method.{name}": tensor for name, tensor in self.method.state_dict().items()} | self.optimiser.state()
