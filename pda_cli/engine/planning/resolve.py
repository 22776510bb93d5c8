"""Filling in what a request leaves open: its backbone, its tuning mode and its settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.data.splits import Split, Task
from pda_cli.errors import UsageError, unknown
from pda_cli.methods.lookup.recipes import apply_overrides, scaled_steps
from pda_cli.methods.lookup.registry import Entry
from pda_cli.methods.settings import Settings
from pda_cli.models.names import CLIP, OWN_DATA, RESNET50, view_names
from pda_cli.runs.record import Backbone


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

    def __post_init__(self) -> None:
        if self.tune not in (None, "full", "head"):
            raise unknown("tuning mode", self.tune or "", ("full", "head"))
        if self.recipe not in (None, CUSTOM, *BENCHMARKS):
            raise unknown("recipe", self.recipe or "", (*BENCHMARKS, CUSTOM))
        if self.seed < 0:
            raise UsageError(f"A seed cannot be negative: {self.seed}.")


def choose_tune(request: Request, entry: Entry, benchmark: str, place: torch.device) -> str:
    """By default, fine-tuning is for the field's benchmarks on an NVIDIA GPU."""
    joined = len(view_names(request.backbone or RESNET50)) > 1
    if request.tune == "full" and joined:
        raise UsageError("Joined backbones stay frozen. Use --tune head, or name one backbone.")
    if request.tune == "full" and entry.cls.names_only:
        raise UsageError(f"{entry.name} trains nothing. Use --tune head.")
    tunable = benchmark != CUSTOM and place.type == "cuda" and not joined and not entry.cls.names_only
    return request.tune or ("full" if tunable else "head")


def choose_views(request: Request, entry: Entry, benchmark: str, tune: str) -> list[str]:
    names = view_names(request.backbone) if request.backbone else None
    if request.method.strip().lower() == "alexnet":
        if names not in (None, ["alexnet"]):
            raise UsageError(
                f"--method alexnet is source-only on AlexNet. For {request.backbone}, use --method source-only."
            )
        return ["alexnet"]
    if names and len(names) > 1 and request.weights:
        raise UsageError("--weights holds one backbone's weights. To join local models, name each as local-dir:FOLDER.")
    if benchmark == CUSTOM and tune == "head" and not request.weights:
        return names or view_names(OWN_DATA)
    return names or [CLIP if entry.cls.names_only else RESNET50]


def resolve_settings(
    request: Request, entry: Entry, recipe: Mapping[str, Any], split: Split, backbone: Backbone, tune: str
) -> tuple[Settings, dict[str, Any]]:
    """The recipe fitted to the task and then overridden, and the settings that differ from it."""
    values, recipe_name = dict(recipe), request.recipe or split.benchmark
    if recipe_name == CUSTOM:
        values["steps"] = scaled_steps(values, tune, max(len(split.source), len(split.target)))
    keepable = split.source_name == "imagenet" and len(split.classes) == 1000 and entry.cls.plain_head
    keepable = keepable and [view.has_classifier for view in backbone.views] == [True]
    if keepable and apply_overrides(entry, values, request.overrides)[0].pretrained_classifier:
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
    if entry.cls.names_only and not any(view.text for view in backbone.views):
        raise UsageError(
            f"{entry.name} needs an image-text backbone, which {backbone.name} is not. Try --backbone clip."
        )
    return settings, overrides | ({"recipe": recipe_name} if recipe_name != split.benchmark else {})
