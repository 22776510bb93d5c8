"""Opening an image file as upright 8-bit RGB, whatever its format, depth or metadata."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageChops
from PIL.TiffImagePlugin import BITSPERSAMPLE, SAMPLEFORMAT, TiffImageFile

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
        return _from_tiff(path)  # Pillow has no mode for colour in floats


def _from_tiff(path: str) -> Image.Image:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        _check_size(page.imagewidth * page.imagelength)
        if page.samplesperpixel > 4 or page.axes not in ("YX", "YXS", "SYX"):
            raise ValueError(f"its shape {page.shape} is neither grey nor colour")
        values = np.atleast_3d(np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray())
    if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
        return Image.frombytes("CMYK", values.shape[1::-1], to_bytes(values).tobytes())
    # A further band is transparency only if the file says so. It may be infrared.
    image = _from_values(values if any(page.extrasamples) else values[..., : 3 if values.shape[2] > 2 else 1])
    return ImageChops.invert(image) if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE else image


def _deep(image: Image.Image) -> Image.Image | None:
    """An image of more than 8 bits, brought to 8. Of colour ones, Pillow would keep only the high bytes."""
    tiles, path = getattr(image, "tile", None), getattr(image, "filename", None)
    if path and tiles:
        if isinstance(image, TiffImageFile):
            tags = image.tag_v2
            if max(tags.get(BITSPERSAMPLE, [1])) > 8 or max(tags.get(SAMPLEFORMAT, [1])) > 1:
                return _from_tiff(path)
        elif image.format == "JPEG2000" or (image.format == "PNG" and ";16" in str(tiles[0].args)):
            import imagecodecs

            values = imagecodecs.imread(path, codec="png" if image.format == "PNG" else "jpeg2k")
            return _from_values(np.atleast_3d(values)) if values.itemsize > 1 else None
        elif image.mode == "RGB" and tiles[0].codec_name == "ppm" and tiles[0].args[-1] > 255:
            values = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=tiles[0].offset)
            return _from_values(values.reshape(image.height, image.width, 3))
    return _from_values(np.atleast_3d(np.asarray(image))) if image.mode[0] in "IF" else None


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
    """Of height × width × bands: grey or colour, and then perhaps transparency."""
    colours = 3 if values.shape[2] > 2 else 1
    bands, alpha = to_bytes(values[..., :colours]), np.nan_to_num(values[..., colours:]).clip(0)
    if alpha.size:
        bands = np.concatenate([bands, (255 * (alpha / (alpha.max() or 1))).round().astype(np.uint8)], 2)
    return Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)


def is_large(image: Image.Image) -> bool:
    """As a camera's photos are. An eighth of such an image is still enough for a backbone."""
    return min(image.size) > 8 * 256


def to_rgb(image: Image.Image, size: int) -> Image.Image:
    """Upright, on white and in 8-bit RGB. A large image comes at a fraction of its size, but no less than `size`."""
    if image.format in ("JPEG", "MPO"):
        image.draft(None, (size, size))
    shrink = image.format not in ("JPEG", "MPO") and is_large(image) and min(image.size) >= 8 * size
    if (deep := _deep(image)) is None:
        image.load()  # before its orientation is read, because loading a TIFF applies that
    turn = None
    with suppress(Exception):  # damaged metadata is no reason to lose the picture
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = image if deep is None else deep
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image = image.reduce(8) if shrink else image
    return image if turn is None else image.transpose(turn)
