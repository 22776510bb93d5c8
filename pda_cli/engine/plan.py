"""From what the user asked for to everything that decides a run's result, and so to its id."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pda_cli.data import pixels
from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import read_domain
from pda_cli.data.folders import Item
from pda_cli.data.splits import Split, Task, make_split
from pda_cli.engine import loop
from pda_cli.engine.device import Device, default_tune, describe_device, find_device
from pda_cli.errors import UsageError, unknown
from pda_cli.files import fingerprint
from pda_cli.methods.base import Method, Problem
from pda_cli.methods.recipes import apply_overrides, recipe, scaled_steps
from pda_cli.methods.registry import Entry, find_method
from pda_cli.methods.settings import Settings
from pda_cli.models.backbones import Backbone, canonical, identify
from pda_cli.runs.folder import FORMAT


@dataclass(frozen=True)
class Request:
    method: str
    task: Task
    backbone: str | None = None
    weights: Path | None = None
    tune: str | None = None
    seed: int = 0
    overrides: Mapping[str, Any] = field(default_factory=dict)
    recipe: str | None = None  # a benchmark whose recipe to use in place of the task's own


class Images(NamedTuple):
    """In order of content, so that names and target labels cannot change what training sees."""

    paths: list[str]
    digests: list[str]
    labels: list[str | None]

    @classmethod
    def of(cls, items: Sequence[Item], digests: Sequence[str] | None = None) -> "Images":
        digests = digest_files([item.path for item in items]) if digests is None else digests
        order = sorted(range(len(items)), key=lambda i: (digests[i], items[i].label or "", items[i].path))
        return cls([items[i].path for i in order], [digests[i] for i in order], [items[i].label for i in order])

    def where(self, keep: Sequence[bool]) -> "Images":
        return Images(*(list(compress(column, keep)) for column in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Plan:
    entry: Entry
    settings: Settings
    backbone: Backbone
    device: Device
    problem: Problem
    source: Images
    target: Images
    holdout: Images
    record: dict[str, Any]  # what run.json will hold

    @property
    def id(self) -> str:
        return self.record["id"]


class Planner:
    """It scans and hashes each domain once, so keep one only as long as the files can be taken as unchanged."""

    def __init__(self, device: str | torch.device | None = None) -> None:
        self.place = device if isinstance(device, torch.device) else find_device(device)
        self._read = cache(read_domain)
        self._identify = cache(identify)
        self._method = cache(find_method)
        self._images = lru_cache(maxsize=8)(self._load_images)
        self._digests: dict[str, str] = {}

    def _load_images(self, task: Task) -> tuple[Split, Images, Images, str, str | None]:
        split = make_split(task, self._read)
        sides = []
        for items in (split.source, split.target):
            new = [item.path for item in items if item.path not in self._digests]
            self._digests.update(zip(new, digest_files(new), strict=True))
            sides.append(Images.of(items, [self._digests[item.path] for item in items]))
        contents = fingerprint([(side.digests, side.labels) for side in sides])[:16]
        # predictions.csv names the user's files, so renaming them makes a new run. A benchmark's may move freely.
        names = fingerprint(sides[1].paths) if split.benchmark == CUSTOM else None
        return split, sides[0], sides[1], contents, names

    def plan(self, request: Request) -> Plan:
        entry = self._method(request.method)
        backbone_name = _backbone_name(request)
        tune = request.tune or default_tune(self.place)
        _check(request, tune)
        split, source, target, contents, names = self._images(request.task)

        recipe_name = request.recipe or split.benchmark
        values = recipe(entry, tune, recipe_name, backbone_name)
        code = fingerprint([loop.REVISION, pixels.REVISION, _revisions(entry), entry.source_digest, values])[:8]
        if recipe_name == CUSTOM:
            values["steps"] = scaled_steps(values, tune, max(len(source.paths), len(target.paths)))
        asked = apply_overrides(entry, values, request.overrides)[0]
        backbone = self._identify(backbone_name, asked.image_size, request.weights)
        keepable = split.source_name == "imagenet" and len(split.classes) == 1000
        keepable = keepable and backbone.has_classifier and entry.cls.plain_head
        if asked.pretrained_classifier and keepable:
            values |= {"bottleneck": 0, "feature_norm": 0.0}
        else:
            values["pretrained_classifier"] = False
        settings, overrides = apply_overrides(entry, values, request.overrides)
        if settings.pretrained_classifier and (settings.bottleneck or not keepable):
            raise UsageError(
                "pretrained_classifier needs ImageNet as the source, a backbone and a method with a plain "
                "1,000-class classifier, and no bottleneck. Add --set pretrained_classifier=false."
            )
        if settings.feature_norm and tune == "full":
            raise UsageError("feature_norm standardises frozen features, so it goes with --tune head.")
        if recipe_name != split.benchmark:
            overrides["recipe"] = recipe_name

        held = _held_out(source, settings.holdout, request.seed)
        source, holdout = source.where([not flag for flag in held]), source.where(held)
        device = describe_device(self.place, settings.precision)
        static = device.type != "cpu" or device.world > 1 or settings.compile
        problem = Problem(
            backbone.width, len(split.classes), len(source.paths), len(target.paths), tune == "head", static
        )
        deciding = {
            "method": entry.name,
            "code": code,
            "tune": tune,
            "seed": request.seed,
            **split.summary(),
            "data": contents,
            "settings": settings.model_dump(),
            "overrides": overrides,
            "device": device.type,
            "precision": device.precision,
            "world_size": device.world,
        }
        words = [entry.name.rpartition(":")[2], split.source_name, split.target_name]
        slug = "-".join(re.sub(r"[^a-z0-9_-]+", "_", word.lower())[:24].strip("-") for word in words)
        record = {
            "format": FORMAT,
            "id": f"{slug}-{fingerprint([deciding, backbone.key(), names])[:12]}",
            **deciding,
            "backbone": asdict(backbone),
            "problem": asdict(problem),
            "plugin": entry.source_digest,
            "head": _head_builder(entry),
        }
        return Plan(entry, settings, backbone, device, problem, source, target, holdout, record)


def _check(request: Request, tune: str) -> None:
    if tune not in ("full", "head"):
        raise unknown("tuning mode", tune, ("full", "head"))
    if request.recipe not in (None, CUSTOM, *BENCHMARKS):
        raise unknown("recipe", request.recipe or "", (*BENCHMARKS, CUSTOM))
    if request.seed < 0:
        raise UsageError(f"A seed cannot be negative: {request.seed}.")


def _backbone_name(request: Request) -> str:
    name = canonical(request.backbone) if request.backbone else None
    if request.method.strip().lower() != "alexnet":
        return name or "resnet50"
    if name not in (None, "alexnet"):
        raise UsageError(f"--method alexnet is source-only on AlexNet. For {name}, use --method source-only.")
    return "alexnet"


def _revisions(entry: Entry) -> list[int]:
    return [vars(cls).get("revision", 0) for cls in entry.cls.__mro__ if issubclass(cls, Method)]


def _head_builder(entry: Entry) -> str | None:
    """A built-in method that can rebuild the saved head. None if only the plug-in can."""
    builder = vars(next(cls for cls in entry.cls.__mro__ if "build_head" in vars(cls)))["build_head"]
    for name in [*entry.lineage, "source-only"]:
        if find_method(name).cls.build_head.__func__ is builder.__func__:  # type: ignore[attr-defined]
            return name
    return None


def _held_out(source: Images, share: float, seed: int) -> list[bool]:
    """A share of each class, split by content so that copies of an image stay on one side."""
    if not share:
        return [False] * len(source.paths)
    by_class = defaultdict(set)
    for digest, label in zip(source.digests, source.labels, strict=True):
        by_class[label].add(digest)
    held, kept = set(), set()
    for digests in by_class.values():
        order = sorted(digests, key=lambda digest: fingerprint([seed, digest]))
        held.update(order[: round(share * len(order))])
        kept.add(order[-1])  # every class keeps an image to train on
    held -= kept
    if not held:
        raise UsageError(f"holdout={share} holds out no image of this small source. Raise it, or leave it out.")
    return [digest in held for digest in source.digests]
