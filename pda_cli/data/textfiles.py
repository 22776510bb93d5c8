"""Reading the text files that users write."""

import json
from pathlib import Path
from typing import Any

from pda_cli.errors import PdaError

MANIFEST = "manifest.json"
MAX_BYTES = 512 * 2**20


def read_text(file: Path) -> str:
    if file.stat().st_size > MAX_BYTES:
        raise PdaError(f"{file} is over the {MAX_BYTES >> 20} MiB limit for a list file.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise PdaError(
            f"{file} is not UTF-8 text. Give a folder, an archive, a feature file, or a list saved as CSV UTF-8."
        ) from error


def read_manifest(list_file: Path) -> dict[str, Any]:
    """What `pda split` wrote about this list; empty for any other list."""
    path = list_file.with_name(MANIFEST)
    if not path.is_file():
        return {}
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise PdaError(f"{path} is not valid JSON ({error}). Write it again with `pda split --out`.") from error
    return manifest if isinstance(manifest, dict) and isinstance(manifest.get("classes"), list) else {}
