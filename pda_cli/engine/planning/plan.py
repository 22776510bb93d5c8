"""From what the user asked for to everything that a run needs."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import torch

from pda_cli.data.catalogue import BENCHMARKS
from pda_cli.data.description import Facts, warnings
from pda_cli.data.digests import digest_files
from pda_cli.data.images import Images, hold_out
from pda_cli.data.reading import Reader
from pda_cli.data.splits import Split, Task, make_split
from pda_cli.engine.device import Device, describe_device, find_device
from pda_cli.engine.feeding.tabular import check_fit
from pda_cli.engine.planning import start
from pda_cli.engine.planning.identity import code_version, identity
from pda_cli.engine.planning.request import Request
from pda_cli.engine.planning.resolve import choose_tune, choose_views, matrix_backbone, recipe_of, resolve_settings
from pda_cli.errors import UsageError
from pda_cli.files import fingerprint
from pda_cli.methods.base import Problem
from pda_cli.methods.lookup.recipes import apply_overrides, ignored_settings, recipe
from pda_cli.methods.lookup.registry import Entry, find_method
from pda_cli.methods.ranges import draw
from pda_cli.methods.settings import Settings
from pda_cli.models.backbones import identify
from pda_cli.runs.folder import Run
from pda_cli.runs.record import Backbone, Record

TUNING_CROP = 0.875  # at most, so that random crops have room to move


@dataclass(frozen=True)
class Plan:
    request: Request
    entry: Entry
    settings: Settings
    ignored: list[str]  # settings that were given, and can have no effect
    device: Device
    problem: Problem
    source: Images
    target: Images
    holdout: Images
    earlier: Run | None  # the run that it starts from
    record: Record  # what run.json will hold
    target_names: str | None
    read: Facts

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def backbone(self) -> Backbone:
        return self.record.backbone

    @property
    def readable_source(self) -> Images:
        return self.source.take([]) if self.record.source_free else self.source

    def id_at(self, precision: str) -> str:
        return identity(self.record.model_copy(update={"precision": precision}), self.settings, self.target_names)


class Loaded(NamedTuple):
    split: Split
    contents: str
    target_names: str | None


class Planner:
    """It scans and hashes each domain once, so keep one only as long as the files can be taken as unchanged.

    Without `download`, a backbone that has never been used here is left unknown, and so are its runs' ids.
    """

    def __init__(self, device: str | torch.device | None = None, download: bool = True) -> None:
        self.place = device if isinstance(device, torch.device) else find_device(device)
        self.download = download
        self._reader = Reader()
        self._identify = cache(identify)
        self._method = cache(find_method)
        self._run = cache(Run.read)
        self._task = lru_cache(maxsize=8)(self._load_task)

    def _load_task(self, task: Task, from_run: Path | None, source_free: bool) -> Loaded:
        recorded = None
        if from_run and not task.source:
            recorded = domain, read = start.recorded_source(self._run(from_run))
            if not source_free:
                # A data set may live elsewhere on this machine, and a feature file is read again.
                if again := domain.name if domain.dataset else self._run(from_run).images()["source"].get("file"):
                    return self._load_task(replace(task, source=again), from_run, False)
                if digest_files(read.images.paths) != read.images.digests:
                    raise UsageError(
                        f"The source images of {from_run.name} have moved or changed. Give them with --source."
                    )
        split = make_split(task, self._reader, recorded)
        contents = fingerprint([(side.digests, side.labels) for side in (split.source, split.target)])[:16]
        # predictions.csv names the user's files, so renaming them makes a new run. A benchmark's may move freely.
        names = None if split.benchmark in BENCHMARKS else fingerprint([split.target.paths, split.target.unreadable])
        return Loaded(split, contents, names)

    def _settled(self, request: Request) -> tuple[Request, Entry, Loaded, bool]:
        """The request with its tuning mode, its method, its images, and whether it does without the source's."""
        entry = self._method(request.method)
        if request.from_run:
            request = start.inherit(request, entry, self._run(request.from_run))
        source_free = not request.task.source and bool(entry.declared("source_free"))
        task = self._task(request.task, request.from_run, source_free)
        tune = choose_tune(request, entry, task.split.benchmark, self.place)
        return replace(request, tune=tune), entry, task, source_free

    def tune(self, request: Request) -> str:
        return str(self._settled(request)[0].tune)

    def _backbone(self, request: Request, entry: Entry, split: Split) -> Backbone:
        if split.source.matrix or split.target.matrix:
            return matrix_backbone(request, entry, split)
        tune = str(request.tune)
        names = choose_views(request, entry, split.benchmark, tune)
        values = recipe(entry, tune, recipe_of(request, split), "+".join(names))
        image_size = apply_overrides(entry, values, request.overrides)[0].image_size
        views = [self._identify(name, image_size, request.weights, self.download) for name in names]
        if tune == "full":
            views = [view.model_copy(update={"crop": min(view.crop, TUNING_CROP)}) for view in views]
        return Backbone.of(views)

    def plan(self, request: Request) -> Plan:
        request, entry, task, source_free = self._settled(request)
        split, tune = task.split, str(request.tune)
        earlier = self._run(request.from_run) if request.from_run else None
        if earlier and set(split.classes) != set(earlier.record.source_classes):
            raise UsageError(f"{earlier.id} was trained on other classes than {split.source_name} has.")
        split = replace(split, classes=earlier.record.source_classes) if earlier else split
        backbone = earlier.record.backbone.at(request.weights) if earlier else self._backbone(request, entry, split)
        matrices = [side.matrix for side in (split.source, split.target) if side.matrix]
        for matrix in matrices:
            check_fit(backbone, matrix, tune == "head")
        if split.benchmark not in BENCHMARKS and not matrices:
            backbone = Backbone.of([view.seeing_whole(tune == "head") for view in backbone.views])
        kind = entry, tune, recipe_of(request, split), backbone.name, backbone.views[0].transformer
        values = recipe(*kind, request.overrides.get("optimizer"))
        inherited = start.inherited_settings(earlier) if earlier else {}
        settings, overrides, ignored = resolve_settings(request, entry, values, inherited, split, backbone)
        fixed = {*request.overrides, *inherited, *ignored_settings(entry, settings, tune)}
        if drawn := draw(type(settings), settings.model_dump(), request.trial, fixed):
            request = replace(request, overrides={**request.overrides, **drawn})
            settings, overrides, ignored = resolve_settings(request, entry, values, inherited, split, backbone)
        if source_free and (settings.holdout or (earlier and earlier.record.format == 1)):
            raise UsageError("A holdout, or a start from a run of format 1, needs the source's images. Give --source.")
        source, holdout = hold_out(split.source, settings.holdout, request.seed)
        device = describe_device(self.place, settings.precision, backbone.name)
        begun = start.start_of(earlier, split.target_name, source_free) if earlier else None
        record = Record(
            id="",
            method=entry.name,
            title=entry.declared("title"),
            code=code_version(entry, recipe(*kind)),
            plugin=entry.digest,
            head=entry.head_builder and (earlier.record.head if earlier else entry.head_builder),
            start=begun,
            tune=tune,
            seed=request.seed,
            backbone=backbone,
            settings=settings.model_dump(),
            overrides=overrides | ({"from": begun.label} if begun else {}),
            trial=request.trial if drawn else 0,
            drawn=sorted(drawn.keys() & overrides.keys()),
            **split.summary(),
            tasks=list(request.task.benchmark.tasks) if request.task.benchmark else [],
            from_features=bool(matrices),
            warnings=warnings(split.read),
            n_holdout=len(holdout.paths),
            data=task.contents,
            device=device.type,
            precision=device.precision,
            world_size=device.world,
        )
        record = record.model_copy(update={"id": identity(record, settings, task.target_names)})
        images = source, split.target, holdout
        return Plan(
            request,
            entry,
            settings,
            ignored,
            device,
            Problem.of(record),
            *images,
            earlier,
            record,
            task.target_names,
            split.read,
        )
