"""The demo's images: digits printed in Matplotlib's fonts, and scikit-learn's handwritten ones.

The handwritten digits were collected by Alpaydin and Kaynak (UCI Optical Recognition of Handwritten Digits, 1998).
"""

import shutil
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from pda_cli.files import locked

FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSerif"),
    *("DejaVuSerif-Italic", "STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10"),
)
PRINTED_PER_CLASS = 130


def write_digits(folder: Path) -> tuple[Path, Path]:
    """Return the folders of the printed and the handwritten digits, making them if need be."""
    with locked(folder.with_suffix(".lock"), "the demo's images"):
        if not folder.exists():
            stage = folder.with_suffix(".new")
            shutil.rmtree(stage, ignore_errors=True)
            rng = np.random.default_rng(0)
            for number in range(10 * PRINTED_PER_CLASS):
                _save(_printed(number % 10, rng), stage / "printed" / str(number % 10) / f"{number}.png")
            written = load_digits()
            for number, (grid, digit) in enumerate(zip(written.images, written.target, strict=True)):
                image = Image.fromarray((grid * 255 / 16).astype(np.uint8))
                _save(image, stage / "handwritten" / str(digit) / f"{number}.png")
            stage.rename(folder)
    return folder / "printed", folder / "handwritten"


def _printed(digit: int, rng: np.random.Generator) -> Image.Image:
    """Framed as the handwritten ones are: white on black, filling the height of an 8 × 8 grid."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{rng.choice(FONTS)}.ttf"), 48)
    canvas = Image.new("L", (96, 96))
    ImageDraw.Draw(canvas).text((48, 48), str(digit), 255, font, anchor="mm", stroke_width=int(rng.integers(0, 3)))
    canvas = canvas.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    width = int(rng.integers(16, 25))
    frame = Image.new("L", (32, 32))
    frame.paste(canvas.crop(canvas.getbbox()).resize((width, 32)), ((32 - width) // 2, 0))
    return frame.reduce(4)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
