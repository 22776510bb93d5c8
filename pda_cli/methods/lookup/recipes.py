"""A run's settings: the method's defaults, then `recipes.toml` and `searched.toml`, then the user's overrides."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pda_cli.errors import UsageError, unknown
from pda_cli.methods.lookup.registry import ABLATIONS, Entry
from pda_cli.methods.ranges import ranges_of
from pda_cli.methods.settings import Settings

RECIPES = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text(encoding="utf-8"))
SEARCHED = tomllib.loads(Path(__file__).with_name("searched.toml").read_text(encoding="utf-8")).get("set", {})
Table = dict[str, Any]


def recipe(
    entry: Entry, tune: str, benchmark: str, backbone: str, transformer: bool = False, optimizer: str | None = None
) -> dict[str, Any]:
    """A plug-in takes the recipe of the method that it extends, except where it sets defaults of its own.

    `optimizer` is the user's choice, which brings rates that suit it.
    """
    mode, kind = RECIPES[tune], entry.cls.settings_type()
    methods = entry.lineage[:1]
    while methods and (like := mode["methods"].get(methods[0], {}).get("like")):
        methods.insert(0, like)
    # A rate that a plug-in chose for SGD would not suit AdamW.
    transformer = transformer and ("lr" not in entry.own_settings or "optimizer" in entry.own_settings)
    layers: list[Table] = [
        mode,
        _searched(entry) if tune == "head" else {},
        mode["backbones"].get(backbone, {}),
        mode.get("transformers", {}) if transformer else {},
    ]
    values: Table = {}
    for layer in layers:
        for table in _tables(layer, benchmark, methods):
            values |= table
    takes = kind.model_fields.keys() - entry.own_settings
    chosen = kind.model_fields["optimizer"].default if "optimizer" not in takes else values.get("optimizer")
    if str(optimizer or chosen).lower() == "adamw":
        for layer in layers:
            values |= layer.get("adamw", {})
    if entry.plugin:  # it scales every term not named "source", which a plug-in must ask for
        values.pop("full_trust", None)
    return kind(**{key: value for key, value in values.items() if key in takes}).model_dump()


def _searched(entry: Entry) -> Table:
    """What won the development search, for the nearest built-in method. An ablation takes its method's."""
    name = next(iter(entry.lineage), "")
    ranged = ranges_of(entry.cls.settings_type())
    return {key: value for key, value in SEARCHED.get(ABLATIONS.get(name, name), {}).items() if key in ranged}


def _tables(layer: Table, benchmark: str, methods: list[str]) -> Iterator[Table]:
    """From the most general to the most particular."""
    for table in (layer, *(layer.get("methods", {}).get(method, {}) for method in methods)):
        yield table
        yield table.get("benchmarks", {}).get(benchmark, {})


def scaled_steps(values: Mapping[str, Any], tune: str, n_images: int) -> int:
    """Steps for the user's own data: some passes over the larger domain, within bounds."""
    rule = RECIPES[tune]["scaling"]
    steps = math.ceil(rule["epochs"] * n_images / values["batch_size"])
    return int(min(max(steps, rule["least_steps"]), rule["most_steps"]))


def ignored_settings(entry: Entry, settings: Settings, tune: str) -> set[str]:
    """Those that can have no effect on this run."""
    idle = {"backbone_lr", "flip", "train_crop"} if tune == "head" else set()
    idle |= {"nesterov"} if settings.optimizer != "sgd" else set()
    idle |= {"lr_decay"} if settings.lr_schedule != "inverse" else set()
    idle |= {"bottleneck_norm"} if not settings.bottleneck else set()
    declared = entry.declared("ignores") or {}
    return (idle - entry.own_settings) | declared.get("any", set()) | declared.get(tune, set())


def apply_overrides(
    entry: Entry, values: Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[Settings, dict[str, Any]]:
    """The settings, and those of them that differ from the recipe."""
    for key in overrides:
        if key not in values:
            raise unknown(f"setting for {entry.name}", key, values)
    try:
        settings = entry.cls.settings_type()(**{**values, **overrides})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else "settings"
        raise UsageError(f"Bad value {first['input']!r} for {key}: {first['msg']}.") from error
    resolved = settings.model_dump()
    return settings, {key: resolved[key] for key in sorted(overrides) if resolved[key] != values[key]}
