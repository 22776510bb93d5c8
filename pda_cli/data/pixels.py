"""Decoding images to square RGB uint8 arrays."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from pda_cli.console import track
from pda_cli.errors import PdaError, bullets

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 * 2**20
REVISION = 1  # part of every cache key and run id; raise it when the pixels change
A = TypeVar("A")
B = TypeVar("B")


class UnreadableError(PdaError):
    pass


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def to_rgb(image: Image.Image, size: int) -> Image.Image:
    """Upright, on white and in 8-bit RGB. A large JPEG decodes at a fraction of its size, but no less than `size`."""
    image.draft(None, (size, size))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255, which turns a 16-bit photograph white.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        top = 65535 if image.mode.startswith("I;16") else next((t for t in (1, 255) if values.max() <= t), 65535)
        image = Image.fromarray((values * (255 / top)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def to_square(image: Image.Image, size: int, interpolation: str = "bilinear") -> np.ndarray:
    """The whole image, resized to size × size × 3."""
    return np.asarray(to_rgb(image, size).resize((size, size), Image.Resampling[interpolation.upper()]))


def decode(path: str, size: int, interpolation: str = "bilinear") -> np.ndarray:
    with opened(path) as image:
        return to_square(image, size, interpolation)


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """Whatever fails in the block is reported as this file being unreadable."""
    try:
        if not os.path.isfile(path):
            raise ValueError("not a file, or a broken link")
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise ValueError(f"over the limit of {MAX_FILE_BYTES >> 20} MiB")
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width}×{image.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except Image.UnidentifiedImageError as error:
        raise UnreadableError(f"{path}: not an image that Pillow can read") from error
    except Exception as error:  # decoders raise many kinds on damaged files
        raise UnreadableError(f"{path}: {error}") from error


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
    paths: Sequence[str], size: int, interpolation: str = "bilinear", title: str = "Decoding images"
) -> Iterator[np.ndarray]:
    """Each image in turn. After a failure it yields no more, but reads on so that the error names every bad file."""

    def attempt(path: str) -> np.ndarray | UnreadableError:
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
    if failures:
        raise UnreadableError(
            f"{len(failures)} image(s) cannot be read. Mend or remove them:{bullets(sorted(failures))}"
        )


def refuse_unreadable(paths: Sequence[str]) -> None:
    deque(decode_all(paths, 32, title="Checking images"), maxlen=0)
