"""Saving and loading tensors. Files are safetensors, and appear by rename."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from pda_cli.files import replacing
from pda_cli.runs.folder import DamagedRunError


def save_tensors(path: Path, tensors: dict[str, Tensor], notes: dict[str, str] | None = None) -> None:
    # safetensors refuses tensors that share memory, as tied weights do.
    seen: set[int] = set()
    plain = {}
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.to("cpu", copy=address in seen).contiguous()
        seen.add(address)
    with replacing(path) as temporary:
        try:
            save_file(plain, temporary, notes)
        except SafetensorError as error:
            raise OSError(f"Could not write {path}: {error}") from error
        temporary.chmod(path.parent.stat().st_mode & 0o666)  # it writes owner-only files


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The file's tensors and its notes."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedRunError(path.parent, f"{path.name}: {error}") from error


def load_tensors(path: Path, module: nn.Module) -> dict[str, str]:
    """Fill a module from the file, and return the file's notes."""
    tensors, notes = read_tensors(path)
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        raise DamagedRunError(path.parent, f"{path.name} does not fit its network: {error}") from error
    return notes
