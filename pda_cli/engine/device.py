"""Choosing and setting up the device, its arithmetic, and the process group of a `torchrun` launch."""

import atexit
import gc
import importlib
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from pda_cli.console import say, silence
from pda_cli.errors import PdaError, UsageError
from pda_cli.models.names import SMALL_CNN

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Device:
    place: torch.device
    precision: str = "float32"  # the backbone's, and on a CPU that of a frozen backbone's bottleneck
    rank: int = 0
    world: int = 1

    @property
    def type(self) -> str:
        return self.place.type

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def name(self) -> str:
        return torch.cuda.get_device_name(self.place) if self.type == "cuda" else f"{platform.machine()} {self.type}"

    def put(self, host: np.ndarray | Tensor) -> Tensor:
        """Copy to the device. From pinned memory that does not wait for the GPU's queued work."""
        tensor = torch.as_tensor(host)
        return tensor.pin_memory().to(self.place, non_blocking=True) if self.type == "cuda" else tensor.to(self.place)

    def adopt(self, module: M) -> M:
        """Move a module here. Channels-last is faster, but on Apple's MPS it breaks batch norm's backward pass."""
        layout = torch.contiguous_format if self.type == "mps" else torch.channels_last
        return module.to(self.place, memory_format=layout)  # type: ignore[call-overload]

    def seed(self, *parts: int) -> None:
        """Restart the random stream. Seeding every step leaves a resumed run no generator state to restore."""
        value = int(np.random.SeedSequence(parts).generate_state(1)[0])
        torch.default_generator.manual_seed(value)
        if self.type == "cuda":
            torch.cuda.manual_seed(value)
        elif self.type == "mps":
            torch.mps.manual_seed(value)

    def from_first_rank(self, value: T) -> T:
        """The first process's value, on every process."""
        box = [value]
        if self.world > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def share(self, module: nn.Module) -> None:
        """Give every process the first one's parameters and buffers."""
        for tensor in module.state_dict().values() if self.world > 1 else ():
            sent = tensor.contiguous()
            dist.broadcast(sent, 0)
            tensor.copy_(sent)

    def on_any_rank(self, flags: Tensor) -> Tensor:
        if self.world > 1:
            flags = flags.to(self.place, torch.int32)
            dist.all_reduce(flags, dist.ReduceOp.MAX)
        return flags.bool()


def find_device(name: str | None) -> torch.device:
    name = (name or "auto").strip().lower()
    if name == "auto":
        if torch.cuda.is_available() and (fault := _too_old(0)):
            say(f"{fault} Using the CPU.")
            return torch.device("cpu")
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise UsageError(f"Unknown device {name!r}. Choose cpu, cuda, cuda:N or mps.")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if (kind == "cuda" and number >= torch.cuda.device_count()) or (
        kind == "mps" and not torch.backends.mps.is_available()
    ):
        raise PdaError(f"PyTorch finds no device {name!r} on this machine. Use --device cpu, or leave --device out.")
    if kind == "cuda" and (fault := _too_old(number)):
        raise PdaError(fault)
    return torch.device(kind, number) if kind == "cuda" else torch.device(kind)


def _too_old(index: int) -> str | None:
    """PyTorch lists a GPU even if its wheel holds no kernels for it."""
    built = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability(index)
    if not built or 10 * major + minor >= min(built):
        return None
    return (
        f"This PyTorch needs a GPU of sm_{min(built)} or later, and {torch.cuda.get_device_name(index)} is "
        f"sm_{major}{minor}. Install a PyTorch built for an older CUDA."
    )


def has_bfloat16(device: torch.device) -> bool:
    """Whether it is native there. Elsewhere it is emulated, which is slower than float32."""
    if device.type == "cuda":  # a machine that merely plans for GPUs elsewhere assumes recent ones
        return not torch.cuda.is_available() or torch.cuda.get_device_capability(device)[0] >= 8
    features, limit = torch.cpu.get_capabilities(), os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    allowed = any(word in limit for word in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10"))
    native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return device.type == "cpu" and native and allowed and torch.backends.mkldnn.is_available()


def choose_precision(device: torch.device, asked: str, backbone: str = "") -> str:
    if asked != "auto":
        return asked
    if backbone == SMALL_CNN and device.type == "cpu":  # there is no time to save
        return "float32"
    return "bfloat16" if has_bfloat16(device) else "float16" if device.type == "cuda" else "float32"


def describe_device(device: torch.device, precision: str, backbone: str = "") -> Device:
    rank, world = (int(os.environ[key]) for key in ("RANK", "WORLD_SIZE")) if launched_by_torchrun() else (0, 1)
    return Device(device, choose_precision(device, precision, backbone), rank, world)


def launched_by_torchrun() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()


def prepare(device: Device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device.place)
    if device.world > 1 and not dist.is_initialized():
        # DDP imports this module. Imported once there is a group, it keeps the group for ever as a default argument.
        importlib.import_module("torch.distributed.nn")
        # The others wait while the first process scores a large target.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=6))
        atexit.register(_leave_group)
        if device.rank:
            silence()


def _leave_group() -> None:
    """Gloo's threads end only when nothing holds the group, and one that outlives Python can abort the process."""
    gc.collect()  # a finished DDP wrapper holds it too
    dist.destroy_process_group()


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use `count` CPU threads within the block; 0 changes nothing."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
