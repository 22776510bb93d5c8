"""Decoding images to square RGB uint8 arrays."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from PIL import Image

from pda_cli.console import track
from pda_cli.data.decoding import UnreadableError, opened, to_rgb
from pda_cli.errors import PdaError, bullets

REVISION = 2  # part of every cache key and run id; raise it when the pixels change
A = TypeVar("A")
B = TypeVar("B")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def to_square(image: Image.Image, size: int, interpolation: str = "bilinear") -> np.ndarray:
    """The whole image, resized to size × size × 3."""
    return np.asarray(to_rgb(image, size).resize((size, size), Image.Resampling[interpolation.upper()]))


def decode(path: str, size: int, interpolation: str = "bilinear") -> np.ndarray:
    with opened(path) as image:
        return to_square(image, size, interpolation)


def ahead(function: Callable[[A], B], items: Iterable[A], workers: int, depth: int) -> Iterator[B]:
    """`map` on threads, in order, at most `depth` results ahead of the reader."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def parallel(function: Callable[[A], B], items: Sequence[A], title: str) -> Iterator[B]:
    workers = min(cores(), 16)
    return track(ahead(function, items, workers, depth=16 * workers), title, len(items))


def decode_all(
    paths: Sequence[str],
    size: int,
    interpolation: str = "bilinear",
    title: str = "Decoding images",
    eighths: Mapping[str, np.ndarray] = {},
) -> Iterator[np.ndarray]:
    """Each image in turn. After a failure it yields no more, but reads on so that the error names every bad file."""

    def attempt(path: str) -> np.ndarray | UnreadableError:
        if path in eighths and min(eighths[path].shape[:2]) > size:
            return to_square(Image.fromarray(eighths[path]), size, interpolation)
        try:
            return decode(path, size, interpolation)
        except UnreadableError as error:
            return error

    failures = []
    for result in parallel(attempt, paths, title):
        if isinstance(result, UnreadableError):
            failures.append(str(result))
        elif not failures:
            yield result
    refuse(failures)


def refuse(failures: list[str]) -> None:
    if failures:
        raise PdaError(
            f"{len(failures)} image(s) cannot be read, and a benchmark needs them all. "
            f"Mend them, or install another copy with `pda download NAME --force`:{bullets(sorted(failures))}"
        )
