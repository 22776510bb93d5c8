"""A self-contained page of thumbnails, for checking a run on one's own images by eye."""

import base64
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from jinja2 import Environment
from PIL import Image

from pda_cli.data import pixels
from pda_cli.data.decoding import opened, to_rgb
from pda_cli.data.images import Images
from pda_cli.data.store import Store
from pda_cli.runs.record import Record
from pda_cli.runs.scoring import Predictions

SIDE = 128  # pixels
# The page shows samples, so that its size and time do not grow with the number of images.
DOUBTS, FLAGGED, A_CLASS, EXAMPLES, ALL_CLASSES = 24, 48, 12, 2, 480


def review_page(record: Record, source: Images, target: Images, predictions: Predictions) -> str:
    counts, order = predictions.counts(), predictions.least_sure()
    a_class = min(A_CLASS, max(1, ALL_CLASSES // max(1, len(counts))))
    members, examples = defaultdict(list), defaultdict(list)
    for index in order[::-1].tolist():
        members[predictions.classes[predictions.predicted[index]]].append(index)
    for index in source.first_of_each_class(min(EXAMPLES, a_class)):
        examples[source.labels[index]].append(index)
    flagged = np.flatnonzero(predictions.unknown)
    shown = {
        "doubts": order[:DOUBTS].tolist(),
        "flagged": _spread(flagged[predictions.confidence[flagged].argsort(kind="stable")].tolist(), FLAGGED),
    }
    groups = {name: _spread(members[name], a_class) for name in counts}

    targets = [index for rows in (*shown.values(), *groups.values()) for index in rows]
    sources = [index for k in set(predictions.predicted[targets]) for index in examples[predictions.classes[k]]]
    files = {side.digests[i]: side.paths[i] for side, rows in ((source, sources), (target, targets)) for i in rows}
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        Path(__file__).with_name("review.html").read_text(encoding="utf-8")
    )
    return template.render(
        record=record,
        source=source,
        target=target,
        predictions=predictions,
        counts=counts,
        examples=examples,
        groups=groups,
        n_flagged=len(flagged),
        pictures=_thumbnails(files),
        basename=lambda path: Path(path).name,
        **shown,
    )


def _spread(rows: list[int], most: int) -> list[int]:
    """Evenly spaced, from the first to the last."""
    return [rows[i] for i in np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _thumbnails(files: dict[str, str]) -> dict[str, str]:
    """Each digest's JPEG, in base 64. They are cached, because a sweep's runs show the same images."""
    store = Store("thumbnails", SIDE, pixels.REVISION)
    known = store.get(list(files))
    new = [digest for digest in files if digest not in known]
    made = list(pixels.parallel(_thumbnail, [files[digest] for digest in new], "Thumbnails"))
    store.write(new, np.array(made, dtype=bytes))
    return {digest: text.decode() for digest, text in (known | dict(zip(new, made, strict=True))).items()}


def _thumbnail(path: str) -> bytes:
    with opened(path) as image:
        small = to_rgb(image, SIDE)
    small.thumbnail((SIDE, SIDE), Image.Resampling.BILINEAR)
    small.info.clear()  # no comment or location of the user's travels with the page
    out = io.BytesIO()
    small.save(out, "JPEG", quality=75)
    return base64.b64encode(out.getvalue())
