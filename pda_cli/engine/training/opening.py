"""Making a run's folder, with all that is known before it trains."""

import platform
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from pda_cli import __version__
from pda_cli.data.pixels import cores
from pda_cli.engine.labelling.saved import built_in_network
from pda_cli.engine.planning.plan import Plan
from pda_cli.files import replacing, write_json, write_text
from pda_cli.models.network import Network
from pda_cli.runs import folder as files


def open_folder(plan: Plan, runs: Path, folder: Path, network: Network) -> None:
    if (folder / files.RECORD).exists():
        for leftover in [folder / files.FAILURE, *folder.rglob(".*tmp*")]:
            leftover.unlink(missing_ok=True)
        return
    # The folder itself appears by rename, so that a report never meets one with no record.
    stage = folder.with_name(f".{folder.name}.tmp")
    shutil.rmtree(stage, ignore_errors=True)
    files.write_images(stage, {role: getattr(plan, role).stored() for role in ("source", "target", "holdout")})
    _keep_code(plan, stage, runs / plan.id)
    hardware = {
        "device": plan.device.name(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "cores": cores(),
        "system": platform.platform(),
    }
    created = datetime.now(UTC).isoformat(timespec="microseconds")
    known = {"created": created, "versions": _versions(), "hardware": hardware, "head": _head(plan, network)}
    write_json(stage / files.RECORD, plan.record.model_copy(update=known).model_dump())
    if folder.exists():
        raise files.DamagedRunError(folder, f"{files.RECORD} is missing")
    stage.rename(folder)


def _keep_code(plan: Plan, folder: Path, home: Path) -> None:
    """The command, and a plug-in's files. The command names those copies, so it repeats the run after any edit."""
    plugin, method = plan.entry.plugin, plan.entry.name
    if plugin:
        for name, text in plugin.texts.items():
            with replacing(folder / files.PLUGIN / name) as temporary:
                temporary.write_bytes(text)
        if not plugin.files:
            return  # no command can name a class in a script or a notebook
        method = f"{home.absolute() / files.PLUGIN / next(iter(plugin.texts))}:{method.rpartition(':')[2]}"
    if not (isinstance(plan.request.task.source, str) and isinstance(plan.request.task.target, str)):
        return  # nor arrays
    request = replace(plan.request, method=method, backbone=None if plan.record.from_features else plan.backbone.name)
    write_text(folder / files.COMMAND, request.command(plan.device.type))


def _head(plan: Plan, network: Network) -> str | None:
    """A plug-in can also change its network in `setup`, or score another. Then no built-in method can rebuild it."""
    if not plan.entry.plugin or not plan.record.head:
        return plan.record.head
    with torch.random.fork_rng(devices=[]):
        return plan.record.head if _shape(built_in_network(plan.record)) == _shape(network) else None


def _shape(network: Network) -> list[object]:
    # Synchronised batch norm is plain batch norm when it is scored.
    layers = [
        (name, "BatchNorm" in type(module).__name__ or (type(module), module.extra_repr()), bool(module._forward_hooks))
        for name, module in network.named_modules()
    ]
    return [layers, {name: tensor.shape for name, tensor in network.state_dict().items()}]


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "torchvision", "timm", "open-clip-torch", "numpy", "pillow")}
    return {"pda": __version__, "python": platform.python_version(), **libraries}
