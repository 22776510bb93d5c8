"""From what the user asked for to everything that a run needs."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import torch

from pda_cli.data.catalogue import CUSTOM
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import read_domain
from pda_cli.data.images import Images, hold_out
from pda_cli.data.splits import Split, Task, make_split
from pda_cli.engine.device import Device, describe_device, find_device
from pda_cli.engine.planning.identity import code_version, identity
from pda_cli.engine.planning.resolve import Request, choose_tune, choose_views, resolve_settings
from pda_cli.files import fingerprint
from pda_cli.methods.base import Problem
from pda_cli.methods.lookup.recipes import apply_overrides, recipe
from pda_cli.methods.lookup.registry import Entry, find_method
from pda_cli.methods.settings import Settings
from pda_cli.models.backbones import identify
from pda_cli.runs.record import Backbone, Record

TUNING_CROP = 0.875  # at most, so that random crops have room to move


@dataclass(frozen=True)
class Plan:
    entry: Entry
    settings: Settings
    device: Device
    problem: Problem
    source: Images
    target: Images
    holdout: Images
    record: Record  # what run.json will hold

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def backbone(self) -> Backbone:
        return self.record.backbone


class Loaded(NamedTuple):
    split: Split
    source: Images
    target: Images
    contents: str
    target_names: str | None


class Planner:
    """It scans and hashes each domain once, so keep one only as long as the files can be taken as unchanged."""

    def __init__(self, device: str | torch.device | None = None) -> None:
        self.place = device if isinstance(device, torch.device) else find_device(device)
        self._read = cache(read_domain)
        self._identify = cache(identify)
        self._method = cache(find_method)
        self._task = lru_cache(maxsize=8)(self._load_task)
        self._digests: dict[str, str] = {}

    def _load_task(self, task: Task) -> Loaded:
        split = make_split(task, self._read)
        sides = []
        for items in (split.source, split.target):
            new = [item.path for item in items if item.path not in self._digests]
            self._digests.update(zip(new, digest_files(new), strict=True))
            sides.append(Images.of(items, [self._digests[item.path] for item in items]))
        contents = fingerprint([(side.digests, side.labels) for side in sides])[:16]
        # predictions.csv names the user's files, so renaming them makes a new run. A benchmark's may move freely.
        names = fingerprint(sides[1].paths) if split.benchmark == CUSTOM else None
        return Loaded(split, sides[0], sides[1], contents, names)

    def tune(self, request: Request) -> str:
        return choose_tune(request, self._method(request.method), self._task(request.task).split.benchmark, self.place)

    def plan(self, request: Request) -> Plan:
        entry, task, tune = self._method(request.method), self._task(request.task), self.tune(request)
        names = choose_views(request, entry, task.split.benchmark, tune)
        values = recipe(entry, tune, request.recipe or task.split.benchmark, "+".join(names))
        image_size = apply_overrides(entry, values, request.overrides)[0].image_size
        views = [self._identify(name, image_size, request.weights) for name in names]
        if tune == "full":
            views = [view.model_copy(update={"crop": min(view.crop, TUNING_CROP)}) for view in views]
        backbone = Backbone.of(views)
        settings, overrides = resolve_settings(request, entry, values, task.split, backbone, tune)
        source, holdout = hold_out(task.source, settings.holdout, request.seed)
        device = describe_device(self.place, settings.precision)
        record = Record(
            id="",
            method=entry.name,
            code=code_version(entry, values),
            plugin=entry.source_digest,
            head=entry.head_builder,
            tune=tune,
            seed=request.seed,
            backbone=backbone,
            settings=settings.model_dump(),
            overrides=overrides,
            **task.split.summary(),
            n_holdout=len(holdout.paths),
            data=task.contents,
            device=device.type,
            precision=device.precision,
            world_size=device.world,
        )
        record = record.model_copy(update={"id": identity(record, task.target_names)})
        return Plan(entry, settings, device, Problem.of(record), source, task.target, holdout, record)
