"""A run's id: a hash of all that decides its result. A setting at its default is left out, so a new one moves no id."""

import re
from collections.abc import Mapping
from typing import Any

from pda_cli.data import pixels
from pda_cli.engine.feeding import features
from pda_cli.files import fingerprint
from pda_cli.methods.base import Method
from pda_cli.methods.lookup.registry import Entry
from pda_cli.methods.settings import Settings
from pda_cli.methods.sieve.constants import CONSTANTS
from pda_cli.runs.record import Record

REVISION = 5  # the engine's; raise it when a change there alters results


def code_version(entry: Entry, recipe: Mapping[str, Any]) -> str:
    """Runs pool in a table only if they share it. Sieve's constants are in it because they judge every method."""
    revisions = [vars(cls).get("revision", 0) for cls in entry.cls.__mro__ if issubclass(cls, Method)]
    shared = [REVISION, pixels.REVISION, features.PROMPTS, CONSTANTS]
    chosen = entry.cls.settings_type()(**recipe).model_dump(exclude_defaults=True)
    return fingerprint([shared, revisions, entry.digest, chosen])[:8]


def identity(record: Record, settings: Settings, target_names: str | None) -> str:
    words = [record.method.rpartition(":")[2], record.source, record.target]
    slug = "-".join(re.sub(r"[^a-z0-9_-]+", "_", word.lower())[:24].strip("-") for word in words)
    apart = {"id", "backbone", "settings", "tasks", "warnings", "created", "versions", "hardware"}
    deciding = [record.model_dump(exclude=apart, exclude_defaults=True), settings.model_dump(exclude_defaults=True)]
    return f"{slug}-{fingerprint([deciding, record.backbone.key(), target_names])[:12]}"
