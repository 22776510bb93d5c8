"""Opening an image file as upright 8-bit RGB, whatever its format, depth or metadata."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image

from pda_cli.errors import PdaError

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 512 * 2**20
# What a file with no image's suffix is tried as. Pillow also opens videos, fonts and data files.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "JPEG2000", "AVIF", "HEIF", "PSD", "QOI")
FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
OUTLIERS = 0.1  # the percentage of values at each end, such as hot pixels, that do not set the scale
_T = Image.Transpose
_TURNS = dict(
    enumerate(
        [
            _T.FLIP_LEFT_RIGHT,
            _T.ROTATE_180,
            _T.FLIP_TOP_BOTTOM,
            _T.TRANSPOSE,
            _T.ROTATE_270,
            _T.TRANSVERSE,
            _T.ROTATE_90,
        ],
        2,
    )
)

register_heif_opener()


class UnreadableError(PdaError):
    def __init__(self, path: str, cause: object) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = str(cause)


def holds_image(path: str) -> bool:
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # a text file can begin as an image does
        return False


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """Whatever fails in the block is reported as this file being unreadable."""
    try:
        if not os.path.isfile(path):
            raise ValueError("not there, or a broken link")
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise ValueError(f"over the limit of {MAX_FILE_BYTES >> 20} MiB")
        with _open(path) as image:
            _check_size(image.width * image.height)
            yield image
    except Image.UnidentifiedImageError as error:
        raise UnreadableError(path, "not an image that can be read") from error
    except Exception as error:  # decoders raise many kinds on damaged files
        raise UnreadableError(path, error) from error


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(f"its {pixels:,} pixels are over the limit of {MAX_PIXELS:,}")


def _open(path: str) -> Image.Image:
    try:
        return Image.open(path)
    except Image.UnidentifiedImageError:
        with open(path, "rb") as file:
            if file.read(2) not in (b"II", b"MM"):
                raise
        return _from_values(_tiff_values(path))  # Pillow has no mode for colour in floats


def _tiff_values(path: str) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth * page.imagelength)
        if page.samplesperpixel > 4 or page.axes not in ("YX", "YXS", "SYX"):
            raise ValueError(f"its shape {page.shape} is neither grey nor colour")
        return np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()


def _deep_values(image: Image.Image) -> np.ndarray | None:
    """Those of an image with more than 8 bits. Of colour ones, Pillow would keep only the high bytes."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)
    tiles, path = getattr(image, "tile", None), getattr(image, "filename", None)
    if image.format not in ("PNG", "TIFF") or not path or not tiles or ";16" not in str(tiles[0].args):
        return None
    import imagecodecs

    return _tiff_values(path) if image.format == "TIFF" else imagecodecs.imread(path, codec="png")


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale by the smallest usual depth that holds the values or, where they fill little of it, by their own range."""
    values = values.astype(np.float32)
    sample = values[:: 1 + len(values) // 512, :: 1 + values.shape[1] // 512]
    sample = sample[np.abs(sample) < 1e30]  # neither NaN nor a map's mark for no data
    if not sample.size:
        return np.zeros(values.shape, np.uint8)
    low, high = np.percentile(sample, [OUTLIERS, 100 - OUTLIERS]).tolist()
    if low == high:
        low, high = float(sample.min()), float(sample.max())
    floor = low if low < 0 or high / 2 < low < high else 0.0  # a narrow band, as of temperatures, is stretched
    top = next((scale for scale in FULL_SCALES if high <= scale), high)
    if low < 0 or high - floor < top / 4:
        low, top = floor, high
    else:
        low = 0.0
    with np.errstate(over="ignore"):
        return np.nan_to_num((values - low) * (255 / ((top - low) or 1))).clip(0, 255).round().astype(np.uint8)


def _from_values(values: np.ndarray) -> Image.Image:
    if values.ndim == 2 or values.shape[2] == 3:
        return Image.fromarray(to_bytes(values))
    opaque = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    alpha = (255 * (values[..., -1:] / opaque).clip(0, 1)).round().astype(np.uint8)
    return Image.fromarray(np.concatenate([to_bytes(values[..., :-1]), alpha], 2))


def to_rgb(image: Image.Image, size: int) -> Image.Image:
    """Upright, on white and in 8-bit RGB. A large JPEG decodes at a fraction of its size, but no less than `size`."""
    if image.format in ("JPEG", "MPO"):
        image.draft(None, (size, size))
    if (values := _deep_values(image)) is None:
        image.load()  # before its orientation is read, because loading a TIFF applies that
    turn = None
    with suppress(Exception):  # damaged metadata is no reason to lose the picture
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = image if values is None else _from_values(values)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (image if turn is None else image.transpose(turn)).convert("RGB")
