"""Filling in what a request leaves open: its backbone, its tuning mode and its settings."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import ValidationError

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.data.splits import Split
from pda_cli.engine.feeding.tabular import view_of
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
    tunable = benchmark in BENCHMARKS and place.type == "cuda" and not joined and not entry.cls.names_only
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
    if benchmark not in BENCHMARKS and tune == "head" and not request.weights:
        return names or view_names(OWN_DATA)
    return names or [CLIP if entry.cls.names_only else RESNET50]


def recipe_of(request: Request | None, split: Split) -> str:
    """The benchmark whose recipe serves."""
    return (request and request.recipe) or (split.benchmark if split.benchmark in BENCHMARKS else CUSTOM)


def matrix_backbone(request: Request, entry: Entry, split: Split) -> Backbone:
    """That of a task with a feature file: the one that `pda features` noted there, or else none."""
    matrices = [side.matrix for side in (split.source, split.target) if side.matrix]
    if request.tune == "full" or entry.cls.names_only:
        raise UsageError(f"{matrices[0].name} holds features. They serve --tune head, and every method but zero-shot.")
    if all(matrix.backbone for matrix in matrices):
        try:
            backbone = Backbone.model_validate(matrices[0].backbone)
        except ValidationError as error:
            raise UsageError(f"{matrices[0].name} has a damaged pda_backbone. Write it again.") from error
    elif len(matrices) == 2:
        backbone = Backbone.of([view_of(split.source)])
    else:
        raise UsageError(
            f"{matrices[0].name} holds features of unknown origin, so the other domain must be features too."
        )
    if request.backbone and "+".join(view_names(request.backbone)) != backbone.name:
        raise UsageError(f"{matrices[0].name} holds features already. Leave out --backbone.")
    return backbone.at(request.weights)


def resolve_settings(
    request: Request,
    entry: Entry,
    recipe: Mapping[str, Any],
    inherited: Mapping[str, Any],
    split: Split,
    backbone: Backbone,
) -> tuple[Settings, dict[str, Any], list[str]]:
    """The recipe fitted to the task and then overridden, the settings that differ from it, and those passed over."""
    tune, recipe_name = str(request.tune), recipe_of(request, split)
    fitted = entry.cls.recipe_for(len(split.classes), tune == "head")
    if recipe_name == CUSTOM:
        fitted["steps"] = scaled_steps(recipe, tune, max(len(split.source.paths), len(split.target.paths)))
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
    idle |= {"image_size", "names"} if split.source.matrix and split.target.matrix else set()
    ignored = sorted(overrides.keys() & idle)
    settings, overrides = apply_overrides(entry, values, {k: v for k, v in overrides.items() if k not in idle})
    if settings.pretrained_classifier and not inherited and (settings.bottleneck or not keepable):
        raise UsageError(
            "pretrained_classifier needs ImageNet as the source, a backbone and a method with a plain "
            "1,000-class classifier, and no bottleneck. Add --set pretrained_classifier=false."
        )
    _check_mode(entry, settings, backbone, tune)
    return settings, overrides | ({"recipe": recipe_name} if recipe_name != recipe_of(None, split) else {}), ignored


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
