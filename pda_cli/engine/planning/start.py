"""Starting from an earlier run's model: what the new run takes from it, and what must match."""

from dataclasses import replace
from typing import Any

from pda_cli.data.catalogue import DOMAINS
from pda_cli.data.domains import Domain
from pda_cli.data.folders import Item
from pda_cli.data.images import Images
from pda_cli.data.reading import Read
from pda_cli.engine.planning.request import Request
from pda_cli.errors import UsageError
from pda_cli.files import file_digest
from pda_cli.methods.lookup.registry import Entry
from pda_cli.methods.settings import NetworkSettings, Settings
from pda_cli.models.names import view_names
from pda_cli.runs.folder import MODEL, Run
from pda_cli.runs.record import FORMAT1_SIEVE, Start

INHERITED = [*NetworkSettings.model_fields, "image_size"]


def inherit(request: Request, entry: Entry, earlier: Run) -> Request:
    """The request with the earlier run's tuning mode and backbone, which it may not contradict."""
    record = earlier.record
    if record.frozen and record.head in ("sieve", "zero-shot", FORMAT1_SIEVE):
        raise UsageError(f"{earlier.id} is a closed-form fit, with no trained network to start from. Use source-only.")
    if "steps" in (entry.declared("ignores") or {}).get(record.tune, ()) or entry.cls.names_only:
        raise UsageError(f"With --tune {record.tune}, {entry.name} trains no network. Leave out --from-run.")
    if not record.head and entry.head_builder:
        raise UsageError(f"A plug-in built the network of {earlier.id}, so only one that builds the same can go on.")
    given = {"--tune": request.tune, "--backbone": request.backbone and "+".join(view_names(request.backbone))}
    for (option, value), own in zip(given.items(), (record.tune, record.backbone.name), strict=True):
        if value not in (None, own):
            raise UsageError(f"{earlier.id} has {option} {own}, and so will a run that starts from it.")
    return replace(request, tune=record.tune, backbone=record.backbone.name)


def inherited_settings(earlier: Run) -> dict[str, Any]:
    return {key: earlier.record.settings.get(key, Settings.model_fields[key].default) for key in INHERITED}


def recorded_source(earlier: Run) -> tuple[Domain, Read]:
    """The earlier run's source as it was then. No image is opened."""
    record, images = earlier.record, earlier.images()
    paths, digests, labels = (images["source"][key] + images["holdout"][key] for key in ("paths", "digests", "labels"))
    dataset, items = DOMAINS.get(record.source), list(map(Item, paths, labels))
    named = dataset if dataset and set(dataset.table) == set(record.source_classes) else None
    return Domain(record.source, items, named), Read(Images.of(items, digests), [])


def start_of(earlier: Run, target: str, source_free: bool) -> Start:
    record = earlier.record
    notes = [f"{key}={value}" for key, value in sorted(record.overrides.items())]
    notes += [f"target={record.target}"] if record.method != "source-only" and record.target != target else []
    return Start(
        run=earlier.id,
        label=record.method + (f"[{' '.join(notes)}]" if notes else ""),
        digest=(earlier.result and earlier.result.digests.get(MODEL)) or file_digest(earlier.path / MODEL),
        settings=record.start.settings if record.start else record.settings,
        source_free=source_free,
    )
