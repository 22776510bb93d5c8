"""A cache of one array row for each key, kept as whole files that appear by rename.

Readers need no lock, a killed writer leaves nothing half-written, and it works on network file systems.
"""

import uuid
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pda_cli.files import cache_home, fingerprint, replacing, unless_read_only


class Store:
    def __init__(self, kind: str, *identity: object) -> None:
        self.folder = cache_home() / kind / fingerprint(identity)[:24]

    def read(self, keys: Sequence[str]) -> Iterator[tuple[list[str], np.ndarray]]:
        """The stored ones among `keys` with their rows, a file at a time. Each key comes at most once."""
        wanted = set(keys)
        for shard in sorted(self.folder.glob("*.npz")):
            if not wanted:
                return
            found, rows = self._read_shard(shard, wanted)
            if found:
                wanted.difference_update(found)
                yield found, rows

    def get(self, keys: Sequence[str]) -> dict[str, Any]:
        return {key: row for found, rows in self.read(keys) for key, row in zip(found, rows, strict=True)}

    def write(self, keys: Sequence[str], rows: np.ndarray) -> None:
        if len(keys):
            with (
                unless_read_only(),
                replacing(self.folder / f"{uuid.uuid4().hex}.npz") as path,
                path.open("wb") as file,
            ):
                np.savez(file, keys=np.array(keys, dtype=bytes), rows=rows)

    @staticmethod
    def _read_shard(shard: Path, wanted: set[str]) -> tuple[list[str], np.ndarray]:
        try:
            with shard.open("rb") as file, np.load(file) as arrays:
                keys = arrays["keys"].astype(str).tolist()
                if hits := [index for index, key in enumerate(keys) if key in wanted]:
                    return [keys[index] for index in hits], arrays["rows"][hits]
        except PermissionError:
            pass  # another user's, in a shared home
        except (FileNotFoundError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            with unless_read_only():
                shard.unlink(missing_ok=True)  # it failed its checksum, so its rows are computed again
        return [], np.empty(0)
