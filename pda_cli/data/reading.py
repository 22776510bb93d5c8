"""Looking at each of a user's files once, to learn its digest and whether it is unreadable or blank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pda_cli.data import pixels
from pda_cli.data.decoding import UnreadableError, is_large, opened, to_rgb
from pda_cli.data.digests import digest_files
from pda_cli.data.domains import Domain
from pda_cli.data.folders import Item
from pda_cli.data.images import Images, Unreadable
from pda_cli.data.matrices import Matrix
from pda_cli.data.store import Store
from pda_cli.errors import PdaError, bullets

BLANK_RANGE = 2  # of 255, in every channel
KEPT_BYTES = 2**30  # of large photos, so that their features need no second decoding: about 1,900 of 12 MP
SAVED_EVERY = 8192  # images


class Read(NamedTuple):
    images: Images  # those that can be used
    blank: list[str]


class Reader:
    """It remembers digests, so keep one only as long as the files can be taken as unchanged."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._eighths: dict[str, np.ndarray] = {}

    def read(self, domain: Domain, items: Sequence[Item]) -> Read:
        """A named data set was checked when it was installed, so it is only hashed."""
        paths = [item.path for item in items]
        if domain.matrix:
            digests, states = _rows(domain.matrix, paths)
        else:
            new = [path for path in paths if path not in self._digests]
            self._digests.update(zip(new, digest_files(new), strict=True))
            digests = [self._digests[path] for path in paths]
            states = {} if domain.dataset else look_at(paths, digests, self._eighths)
        bad = [Unreadable(*item, cause) for item in items if isinstance(cause := states.get(item.path), str)]
        if len(bad) == len(items):
            raise PdaError(f"Nothing in {domain.name} can be read:{bullets(f'{b.path}: {b.cause}' for b in bad[:20])}")
        good = [index for index, path in enumerate(paths) if not isinstance(states.get(path), str)]
        images = Images.of([items[i] for i in good], [digests[i] for i in good])
        images = images._replace(matrix=domain.matrix, unreadable=bad, eighths=self._eighths)
        return Read(images, [p for p in paths if states.get(p) is True])


def _rows(matrix: Matrix, ids: list[str]) -> tuple[list[str], dict[str, bool | str]]:
    states: dict[str, bool | str] = {}
    cause = "its image could not be read" if matrix.image_digests else "it holds NaN or infinity"
    for name in ids:
        row = matrix.row(name)
        states[name] = not row.any() if np.isfinite(row).all() else cause
    return list(map(matrix.digest, ids)), states


def look_at(paths: Sequence[str], digests: Sequence[str], eighths: dict[str, np.ndarray]) -> dict[str, bool | str]:
    """For each file, whether it is blank, or why it cannot be read. What could be read is remembered."""
    store = Store("blank", pixels.REVISION)
    seen: dict[str, bool | str] = {digest: bool(flag) for digest, flag in store.get(digests).items()}
    new = {digest: path for path, digest in zip(paths, digests, strict=True) if digest not in seen}
    fresh: dict[str, bool] = {}
    room = KEPT_BYTES - sum(eighth.nbytes for eighth in eighths.values())
    for digest, (state, eighth) in zip(new, pixels.parallel(_look, list(new.values()), "Checking images"), strict=True):
        seen[digest] = state
        if eighth is not None and (room := room - eighth.nbytes) > 0:
            eighths[new[digest]] = eighth
        if isinstance(state, bool):
            fresh[digest] = state
        if len(fresh) == SAVED_EVERY:
            store.write(list(fresh), np.array(list(fresh.values())))
            fresh = {}
    store.write(list(fresh), np.array(list(fresh.values())))
    return {path: seen[digest] for path, digest in zip(paths, digests, strict=True)}


def _look(path: str) -> tuple[bool | str, np.ndarray | None]:
    try:
        with opened(path) as image:
            large, small = is_large(image), to_rgb(image, 32)
    except UnreadableError as error:
        return error.cause, None
    blank = all(high - low <= BLANK_RANGE for low, high in small.getextrema())  # type: ignore[misc]
    return blank, np.asarray(small) if large else None


def check_readable(paths: Sequence[str], digests: Sequence[str]) -> None:
    """For a benchmark, whose numbers need every image."""
    states = look_at(paths, digests, {})
    pixels.refuse([f"{path}: {state}" for path, state in states.items() if isinstance(state, str)])
