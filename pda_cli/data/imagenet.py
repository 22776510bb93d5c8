"""ImageNet, which is too large to copy: `pda` records where it is and reads it there."""

import os
import re
from pathlib import Path

from pda_cli.console import say, track
from pda_cli.data.catalogue import DATASETS
from pda_cli.data.folders import Item, contents, walk_images
from pda_cli.errors import PdaError
from pda_cli.files import read_json, write_json

DATASET = DATASETS["imagenet"]
TRAINING_IMAGES = 1_281_167
_WNID = re.compile(r"n\d{8}")


def _places_file() -> Path:
    return DATASET.folder / "places.json"


def places() -> dict[str, str]:
    return read_json(_places_file()) if _places_file().exists() else {}


def register(origins: list[Path]) -> None:
    """Record the training folder, the validation folder or both."""
    found: dict[str, str] = {}
    for origin in origins:
        if not origin.is_dir():
            raise PdaError(
                f"ImageNet is read in place, so unpack {origin} first (the training archive holds one more for each "
                "class: unpack each into a folder of its name), then give the folder with --from."
            )
        found |= _find(os.path.abspath(origin), depth=4)
    if not found:
        raise PdaError(
            "Found no ImageNet there. Expected 1,000 folders named like n01440764, "
            "or files named like ILSVRC2012_val_00000001.JPEG."
        )
    if "validation" in found:
        _validation_items(found["validation"])
    if "train" in found and (count := len(_training_items(found["train"]))) != TRAINING_IMAGES:
        say(f"This copy has {count:,} of the {TRAINING_IMAGES:,} training images, so its results will differ.")
    write_json(_places_file(), places() | found)


def _wnid_folders(folders: list[str]) -> list[str]:
    return [folder for folder in folders if _WNID.fullmatch(os.path.basename(folder))]


def _find(folder: str, depth: int) -> dict[str, str]:
    images, folders = contents(folder)
    if classes := _wnid_folders(folders):
        images = contents(classes[0])[0]
    if any(os.path.basename(path).upper().startswith("ILSVRC2012_VAL_") for path in images):
        return {"validation": folder}
    if classes and not images:  # Kaggle's copy has the same folders for its annotations
        return {}
    if classes:
        return {"train": folder}
    found: dict[str, str] = {}
    for child in folders if depth else []:
        found = _find(child, depth - 1) | found
    return found


def _training_items(folder: str) -> list[Item]:
    classes = _wnid_folders(contents(folder)[1])
    found = (Item(path, os.path.basename(child)) for child in classes for path in walk_images(child))
    items = list(track(found, "Finding images", TRAINING_IMAGES))
    wnids = sorted({item.label or "" for item in items})
    # The pretrained classifier's rows are in the order of the sorted names.
    rows = [row for row in DATASETS["caltech256"].table.values() if row["imagenet"]]
    if len(wnids) != 1000 or any(wnids[int(row["imagenet_index"])] != row["imagenet"] for row in rows):
        raise PdaError(f"{folder} has images in {len(wnids)} class folders, which are not ImageNet 2012's 1,000.")
    return items


def _validation_items(folder: str) -> list[Item]:
    paths = {Path(path).stem.upper(): path for path in track(walk_images(folder), "Finding images")}
    wanted = {
        f"ILSVRC2012_VAL_{int(number):08}": wnid
        for wnid, row in DATASET.table.items()
        for number in row["validation_numbers"].split()
    }
    if missing := [name for name in wanted if name not in paths]:
        raise PdaError(f"{folder} lacks {len(missing)} of the benchmark's validation images, such as {missing[0]}.")
    return [Item(paths[name], wnid) for name, wnid in wanted.items()]


def _place(part: str) -> str:
    folder = places().get(part)
    if not folder or not os.path.isdir(folder):
        raise PdaError(f"ImageNet's {part} images are not on disk. Run `pda download imagenet --from FOLDER`.")
    return folder


def training_images() -> list[Item]:
    return _training_items(_place("train"))


def validation_images() -> list[Item]:
    """The 4,200 images of the 84 classes that Caltech-256 shares."""
    return _validation_items(_place("validation"))
