"""The one training loop, for every method, device and tuning mode. It is given no target labels."""

from collections.abc import Callable, Iterator
from itertools import tee

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pda_cli.engine.device import Device
from pda_cli.engine.feeding.inputs import Inputs, Views
from pda_cli.engine.feeding.passes import Passes
from pda_cli.engine.feeding.sampling import Sampler
from pda_cli.engine.training.optimiser import Optimiser
from pda_cli.engine.training.terms import Watch
from pda_cli.methods.base import Batch, Method, Stage, Terms
from pda_cli.models.replay import Replay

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
    """With `replayable`, a step on one NVIDIA GPU is recorded once and replayed."""

    def __init__(
        self,
        method: Method,
        inputs: Inputs,
        source_labels: np.ndarray,
        seed: int,
        device: Device,
        names: Tensor | None = None,
        replayable: bool = False,
    ) -> None:
        settings, problem = method.settings, method.problem
        self.method, self.inputs, self.seed, self.device = method, inputs, seed, device
        self.domains = Passes(method.network, inputs, device.put(source_labels), problem.n_target, names)
        self.stages = method.stages()
        self.total = sum(stage.steps for stage in self.stages)
        self.done = 0
        self.optimiser: Optimiser | None = None  # the current stage's
        self.watch = Watch(device)

        self._size = max(2, -(-settings.batch_size // device.world))  # this process's share of a batch
        size, balance = self._size * device.world, source_labels if settings.balanced and len(source_labels) else None
        self._source = Sampler(len(source_labels), size, [seed, SOURCE], balance)
        self._target = Sampler(problem.n_target, size, [seed, TARGET])
        self._progress = torch.zeros((), device=device.place)
        groups = [group | {"params": list(group["params"])} for group in method.parameter_groups()]
        self._groups = [group for group in groups if group["params"]]
        self._restored: dict[str, Tensor] = {}
        self._replayed = replayable and device.type == "cuda" and device.world == 1

        self._objective: Callable[[Batch], Terms] = Objective(method)
        if device.world > 1 and self.total:
            self._objective = DistributedDataParallel(self._objective, find_unused_parameters=True)
        if settings.compile:
            self._objective = torch.compile(self._objective)

    def steps(self) -> Iterator[int]:
        """Train from wherever `done` stands, and yield it after each step."""
        first = 0
        for stage in self.stages:
            if self.done == first:
                self._pass(self.method.begin, stage, 0)
            if stage.steps and self.done <= first + stage.steps:
                yield from self._stage(stage, first)
                self.read_terms()
            first += stage.steps

    def _stage(self, stage: Stage, first: int) -> Iterator[int]:
        self.optimiser = optimiser = Optimiser(self.method, self._groups, self.device, self._replayed)
        if self.done > first:
            optimiser.restore(self._restored)
        self._restored, self.watch = {}, Watch(self.device)
        refreshes = {count * stage.steps // stage.refreshes for count in range(stage.refreshes)}
        draws, again = tee(self._draw(stage, step) for step in range(self.done, first + stage.steps))
        views, labels = self._views(stage), self.domains.source_labels
        feed = self.inputs.training((np.concatenate([s, t + len(labels)]) for s, t in again), views)

        def learn(source: Tensor, target: Tensor, inputs: Tensor, *others: Tensor) -> None:
            more = dict(zip(views, others, strict=True))
            self._step(Batch(inputs, labels[source], source, target, self._progress, stage.name, more), optimiser)

        step = Replay(learn) if optimiser.replayed else learn
        self.method.train()
        for source, target in draws:
            progress = (self.done - first) / stage.steps
            if self.done - first in refreshes:
                self._pass(self.method.refresh, progress, 1)
            self.device.seed(self.seed, STEP, self.done, self.device.rank)
            self._progress.fill_(progress)
            optimiser.schedule(self.done - first, stage.steps)
            step(self.device.put(source), self.device.put(target), *next(feed))
            self.done += 1
            yield self.done

    def _step(self, batch: Batch, optimiser: Optimiser) -> None:
        optimiser.step(self.watch.total(self._objective(batch), batch.progress))
        with torch.no_grad():
            self.method.after_step(batch)

    def _views(self, stage: Stage) -> Views:
        n_source = self._size * stage.source
        rows = {"source": slice(n_source), "target": slice(n_source, None), "both": slice(None)}
        held = {"source": stage.source, "target": stage.target, "both": True}
        asked = self.method.extra_views(self.method.settings)
        return {name: (rows[view.domain], view.transform) for name, view in asked.items() if held[view.domain]}

    def _draw(self, stage: Stage, step: int) -> tuple[np.ndarray, np.ndarray]:
        mine, none = slice(self.device.rank, None, self.device.world), np.empty(0, dtype=np.int64)
        return (
            self._source(step)[mine].copy() if stage.source else none,
            self._target(step)[mine].copy() if stage.target else none,
        )

    def _pass(self, hook: Callable[..., None], argument: object, stream: int) -> None:
        self.read_terms()
        self.device.seed(self.seed, PASS, self.done, stream)
        # Each process has its own batch statistics before the pass, and its own rounding in it.
        self.device.share(self.method)
        with torch.no_grad():
            hook(argument, self.domains)
        self.device.share(self.method)
        self.method.train()

    def read_terms(self) -> dict[str, float]:
        """The latest loss terms. It waits for the device, and raises if any term has been non-finite."""
        return self.watch.read(self.done)

    def state(self) -> dict[str, dict[str, Tensor]]:
        """All that a resumed run needs, but for `done`."""
        return {"method": self.method.state_dict(), "optimiser": self.optimiser.state() if self.optimiser else {}}

    def restore(self, state: dict[str, dict[str, Tensor]], done: int) -> None:
        self.method.load_state_dict(state.get("method", {}))
        self._restored, self.done = state.get("optimiser", {}), done
