"""Filling in what a request leaves open: its backbone, its tuning mode and its settings."""

from collections.abc import Mapping
from typing import Any

import torch

from pda_cli.data.catalogue import CUSTOM
from pda_cli.data.splits import Split
from pda_cli.engine.planning.request import Request
from pda_cli.errors import UsageError
from pda_cli.methods.lookup.recipes import apply_overrides, ignored_settings, scaled_steps
from pda_cli.methods.lookup.registry import Entry
from pda_cli.methods.settings import Settings
from pda_cli.models.names import CLIP, OWN_DATA, RESNET50, view_names
from pda_cli.runs.record import Backbone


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
    if str(request.method).strip().lower() == "alexnet":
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
    request: Request,
    entry: Entry,
    recipe: Mapping[str, Any],
    inherited: Mapping[str, Any],
    split: Split,
    backbone: Backbone,
) -> tuple[Settings, dict[str, Any], list[str]]:
    """The recipe fitted to the task and then overridden, the settings that differ from it, and those passed over."""
    tune, recipe_name = str(request.tune), request.recipe or split.benchmark
    fitted = entry.cls.recipe_for(len(split.classes), tune == "head")
    if recipe_name == CUSTOM:
        fitted["steps"] = scaled_steps(recipe, tune, max(len(split.source), len(split.target)))
    values = {**recipe, **{key: value for key, value in fitted.items() if key not in entry.own_settings}}
    keepable = split.source_name == "imagenet" and len(split.classes) == 1000 and entry.cls.plain_head
    keepable = keepable and [view.has_classifier for view in backbone.views] == [True]
    if keepable and apply_overrides(entry, values, request.overrides)[0].pretrained_classifier:
        values |= {"bottleneck": 0, "feature_norm": 0.0}
    else:
        values["pretrained_classifier"] = False
    values |= inherited

    settings, overrides = apply_overrides(entry, values, request.overrides)
    if fixed := sorted(overrides.keys() & inherited.keys()):
        raise UsageError(f"{fixed[0]} shapes the network, so --from-run takes it from that run: {values[fixed[0]]}.")
    idle = ignored_settings(entry, settings, tune) | ({"source_share", "source_epochs"} if inherited else set())
    ignored = sorted(overrides.keys() & idle)
    settings, overrides = apply_overrides(entry, values, {k: v for k, v in overrides.items() if k not in idle})
    if settings.pretrained_classifier and not inherited and (settings.bottleneck or not keepable):
        raise UsageError(
            "pretrained_classifier needs ImageNet as the source, a backbone and a method with a plain "
            "1,000-class classifier, and no bottleneck. Add --set pretrained_classifier=false."
        )
    _check_mode(entry, settings, backbone, tune)
    return settings, overrides | ({"recipe": recipe_name} if recipe_name != split.benchmark else {}), ignored


def _check_mode(entry: Entry, settings: Settings, backbone: Backbone, tune: str) -> None:
    if settings.feature_norm and tune == "full":
        raise UsageError("feature_norm standardises frozen features, so it goes with --tune head.")
    if tune == "head" and entry.cls.extra_views(settings):
        raise UsageError(
            f"{entry.name} asks for augmented views, but --tune head computes each image's features only once. "
            "Use --tune full."
        )
    if entry.cls.names_only and backbone.views[0].digest and not any(view.text for view in backbone.views):
        raise UsageError(
            f"{entry.name} needs an image-text backbone, which {backbone.name} is not. Try --backbone clip."
        )
