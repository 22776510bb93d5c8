"""A run's settings: the method's defaults, then `recipes.toml`, then the user's overrides."""

import inspect
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pda_cli.errors import UsageError, unknown
from pda_cli.methods.lookup.registry import Entry
from pda_cli.methods.settings import Settings

RECIPES = tomllib.loads(Path(__file__).with_name("recipes.toml").read_text(encoding="utf-8"))


def recipe(entry: Entry, tune: str, benchmark: str, backbone: str) -> dict[str, Any]:
    """A plug-in takes the recipe of the method that it extends, except where it sets defaults of its own."""
    mode = RECIPES[tune]
    layers = [mode, mode["backbones"].get(backbone, {})]
    sections = [section for layer in layers for section in (layer, layer.get("benchmarks", {}).get(benchmark, {}))]
    method = entry.lineage[0] if entry.lineage else ""
    fields = entry.cls.settings_type().model_fields
    own = {
        name
        for cls in entry.cls.settings_type().__mro__
        if cls.__module__.startswith("pda_plugin_")
        for name in inspect.get_annotations(cls)
    }
    values: dict[str, Any] = {}
    for section in sections:
        methods = section.get("methods", {})
        like = mode["methods"].get(method, {}).get("like")
        for layer in (section, methods.get(like, {}), methods.get(method, {})):
            values |= {key: value for key, value in layer.items() if key in fields and key not in own}
    if entry.source_digest:  # it scales every term not named "source", which a plug-in must ask for
        values.pop("full_trust", None)
    return entry.cls.settings_type()(**values).model_dump()


def scaled_steps(values: Mapping[str, Any], tune: str, n_images: int) -> int:
    """Steps for the user's own data: some passes over the larger domain, within bounds."""
    rule = RECIPES[tune]["scaling"]
    steps = math.ceil(rule["epochs"] * n_images / values["batch_size"])
    return int(min(max(steps, rule["least_steps"]), rule["most_steps"]))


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
