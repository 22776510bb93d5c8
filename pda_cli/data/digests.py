"""Content digests of image files, which order the images and key every cache."""

import hashlib
import os
import time
from collections.abc import Sequence

import numpy as np

from pda_cli.console import track
from pda_cli.data.decoding import MAX_FILE_BYTES
from pda_cli.data.pixels import parallel
from pda_cli.data.store import Store
from pda_cli.files import file_digest

# Reading a few thousand files is quicker than looking them up.
REMEMBER_FROM = 5000
# A file changed this recently could change again within the same clock tick.
SETTLED_NS = 2 * 10**9


def digest_files(paths: Sequence[str]) -> list[str]:
    """SHA-256 of each file. A file that cannot be read gets a digest of its path, and fails when decoded."""
    if len(paths) < REMEMBER_FROM:
        return list(track(map(_digest, paths), "Reading images", len(paths)))
    store = Store("digests", os.path.dirname(os.path.dirname(min(paths))))
    stamps = list(track(map(_stamp, paths), "Looking for changes", len(paths)))
    known = {stamp: row.decode() for stamp, row in store.get(stamps).items()}
    new = [index for index, stamp in enumerate(stamps) if stamp not in known]
    fresh = dict(zip(new, parallel(_digest, [paths[index] for index in new], "Reading images"), strict=True))
    settled = [index for index in new if stamps[index]]
    store.write([stamps[index] for index in settled], np.array([fresh[index] for index in settled], dtype=bytes))
    return [fresh.get(index) or known[stamp] for index, stamp in enumerate(stamps)]


def _digest(path: str) -> str:
    try:
        if os.path.isfile(path) and os.path.getsize(path) <= MAX_FILE_BYTES:
            return file_digest(path)
    except OSError:
        pass
    return hashlib.sha256(b"unreadable " + os.fsencode(path)).hexdigest()


def _stamp(path: str) -> str:
    """Changes whenever the file does: unlike the modification time, the change time cannot be set back."""
    try:
        stat = os.stat(path)
    except OSError:
        return ""
    if time.time_ns() - stat.st_ctime_ns < SETTLED_NS:
        return ""
    facts = (path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
