"""A class's name as words that an image-text model can read."""

import re

_WNID = re.compile(r"n\d{8}")


def class_words(names: list[str]) -> list[str]:
    imagenet = _imagenet_words() if any(map(_WNID.fullmatch, names)) else {}
    return [imagenet.get(name) or _spell_out(name) for name in names]


def _spell_out(name: str) -> str:
    words = re.sub(r"^\d+\.(?=\D)(.+?)(-101)?$", r"\1", name)  # Caltech's `251.airplanes-101`
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", words)  # `DeskLamp`
    return " ".join(re.sub(r"[_-]", " ", words).split()) or name


def _imagenet_words() -> dict[str, str]:
    """timm has the WordNet ids in order, and open_clip the names that CLIP's authors chose for them."""
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    return dict(zip(ImageNetInfo().label_names(), IMAGENET_CLASSNAMES, strict=True))
