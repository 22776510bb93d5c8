"""Looking at each of a user's files once, to learn its digest and whether it is unreadable or blank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pda_cli.data import pixels
from pda_cli.data.decoding import UnreadableError, opened, to_rgb
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import Domain
from pda_cli.data.folders import Item
from pda_cli.data.images import Images, Unreadable
from pda_cli.data.matrices import Matrix
from pda_cli.data.store import Store
from pda_cli.errors import PdaError, bullets

BLANK_RANGE = 2  # of 255, in every channel
SAVED_EVERY = 8192  # images


class Read(NamedTuple):
    images: Images  # those that can be used
    blank: list[str]


class Reader:
    """It remembers digests, so keep one only as long as the files can be taken as unchanged."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def read(self, domain: Domain, items: Sequence[Item]) -> Read:
        """A named data set was checked when it was installed, so it is only hashed."""
        paths = [item.path for item in items]
        if domain.matrix:
            digests, states = _rows(domain.matrix, paths)
        else:
            new = [path for path in paths if path not in self._digests]
            self._digests.update(zip(new, digest_files(new), strict=True))
            digests = [self._digests[path] for path in paths]
            states = {} if domain.dataset else look_at(paths, digests)
        bad = [Unreadable(*item, cause) for item in items if isinstance(cause := states.get(item.path), str)]
        if len(bad) == len(items):
            raise PdaError(f"Nothing in {domain.name} can be read:{bullets(f'{b.path}: {b.cause}' for b in bad[:20])}")
        good = [index for index, path in enumerate(paths) if not isinstance(states.get(path), str)]
        images = Images.of([items[i] for i in good], [digests[i] for i in good])
        return Read(images._replace(matrix=domain.matrix, unreadable=bad), [p for p in paths if states.get(p) is True])


def _rows(matrix: Matrix, ids: list[str]) -> tuple[list[str], dict[str, bool | str]]:
    states: dict[str, bool | str] = {}
    for name in ids:
        row = matrix.row(name)
        states[name] = not row.any() if np.isfinite(row).all() else "it holds NaN or infinity"
    return list(map(matrix.digest, ids)), states


def look_at(paths: Sequence[str], digests: Sequence[str]) -> dict[str, bool | str]:
    """For each file, whether it is blank, or why it cannot be read. What could be read is remembered."""
    store = Store("blank", pixels.REVISION)
    seen: dict[str, bool | str] = {digest: bool(flag) for digest, flag in store.get(digests).items()}
    new = {digest: path for path, digest in zip(paths, digests, strict=True) if digest not in seen}
    fresh: dict[str, bool] = {}
    for digest, state in zip(new, pixels.parallel(_state, list(new.values()), "Checking images"), strict=True):
        seen[digest] = state
        if isinstance(state, bool):
            fresh[digest] = state
        if len(fresh) == SAVED_EVERY:
            store.write(list(fresh), np.array(list(fresh.values())))
            fresh = {}
    store.write(list(fresh), np.array(list(fresh.values())))
    return {path: seen[digest] for path, digest in zip(paths, digests, strict=True)}


def _state(path: str) -> bool | str:
    try:
        with opened(path) as image:
            bands = to_rgb(image, 32).getextrema()
    except UnreadableError as error:
        return error.cause
    return all(high - low <= BLANK_RANGE for low, high in bands)  # type: ignore[misc]


def check_readable(paths: Sequence[str], digests: Sequence[str]) -> None:
    """For a benchmark, whose numbers need every image."""
    states = look_at(paths, digests)
    pixels.refuse([f"{path}: {state}" for path, state in states.items() if isinstance(state, str)])
