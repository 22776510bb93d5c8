"""Saving and loading tensors. Files are safetensors, and appear by rename."""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pda_cli.files import replacing
from pda_cli.runs.folder import DamagedRunError


def save_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, int] | None = None) -> None:
    # safetensors refuses tensors that share memory, as tied weights do.
    seen: set[int] = set()
    plain = {}
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.to("cpu", copy=address in seen).contiguous()
        seen.add(address)
    with replacing(path) as temporary:
        try:
            save_file(plain, temporary, {key: str(value) for key, value in (notes or {}).items()})
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from error
        temporary.chmod(path.parent.stat().st_mode & 0o666)  # it writes owner-only files


@torch.no_grad()
def load_tensors(path: Path, into: dict[str, Tensor]) -> dict[str, int]:
    """Copy the file's tensors into those of the same names, and return its notes."""
    try:
        with safe_open(path, "pt") as file:
            for name, tensor in into.items():
                stored = file.get_tensor(name)
                if stored.shape != tensor.shape:
                    raise ValueError(f"{name} has another shape")
                tensor.copy_(stored)
            return {key: int(value) for key, value in (file.metadata() or {}).items()}
    except (SafetensorError, FileNotFoundError, ValueError) as error:
        raise DamagedRunError(path.parent, f"{path.name}: {error}") from error
