"""Stand-in data sets: the real names, layouts and counts, with tiny images."""

import itertools
import os

from helpers import image_bytes, put

from pda_cli.data.catalogue import DATASETS


def _fill(folder, names, seed):
    """A few distinct images, linked many times."""
    folder.mkdir(parents=True, exist_ok=True)
    names = list(names)
    put(folder / names[0], image_bytes(seed * 7919 % 2**24))
    for name in names[1:]:
        os.link(folder / names[0], folder / name)


def _tree(root, dataset, folders, name):
    for domain, folder in folders.items():
        for index, (label, row) in enumerate(DATASETS[dataset].table.items()):
            _fill(root / folder / label, map(name, range(int(row.get(domain, 3)))), index + len(domain))
    return root


def office31(root):
    return _tree(root, "office31", {d: f"{d}/images" for d in ("amazon", "dslr", "webcam")}, "frame_{:04}.jpg".format)


def caltech256(root):
    _tree(root, "caltech256", {"caltech256": "256_ObjectCategories"}, "{:04}.jpg".format)
    for stray in ("198.spider/RENAME2", "056.dog/greg/vision309/a.jpg", "257.clutter/257_0001.jpg"):
        put(root / "256_ObjectCategories" / stray)
    return root


def officehome(root):
    folders = {"art": "Art", "clipart": "Clipart", "product": "Product", "real_world": "Real World"}
    put(root / "OfficeHomeDataset_10072016" / "ImageInfo.csv", b"text")
    _tree(root / "OfficeHomeDataset_10072016", "officehome", folders, "{:05}.jpg".format)
    return root


def visda2017(root):
    put(root / "train" / "image_list.txt", b"aeroplane/0.png 0\n")
    return _tree(root, "visda2017", {"synthetic": "train", "real": "validation"}, "{}.png".format)


def imagenet(root, sorted_validation=False):
    """The 84 shared classes have their real names, at their real places among 1,000."""
    known = {
        int(row["imagenet_index"]): row["imagenet"] for row in DATASETS["caltech256"].table.values() if row["imagenet"]
    }
    numbers = itertools.count(1)
    for index in range(1000):
        numbers = itertools.count(int(known[index][1:])) if index in known else numbers
        wnid = f"n{next(numbers):08}"
        _fill(root / "ILSVRC" / "train" / wnid, [f"{wnid}_1.JPEG"], index)
    for index, (wnid, row) in enumerate(DATASETS["imagenet"].table.items()):
        names = [f"ILSVRC2012_val_{int(number):08}.JPEG" for number in row["validation_numbers"].split()]
        _fill(root / "ILSVRC" / "val" / (wnid if sorted_validation else ""), names, index)
    put(root / "ILSVRC" / "val" / ("n99999999" if sorted_validation else "") / "ILSVRC2012_val_00000001.JPEG")
    return root


def pacs(root):
    return _tree(root, "pacs", {d: f"repository/PACS/{d}" for d in DATASETS["pacs"].domains}, "pic_{:03}.jpg".format)


def grocery(root):
    """Classes lie two or three folders deep, and `val` lacks some."""
    folders = {"grocery_catalogue": "iconic-images-and-descriptions", "grocery_test": "test", "grocery_train": "train"}
    for domain, folder in folders.items():
        for index, (label, row) in enumerate(DATASETS["grocery"].table.items()):
            group = ["Fruit", "Fruit/Apple", "Packages/Milk"][index % 3]
            names = map("{:03}.jpg".format, range(int(row[domain])))
            _fill(root / "repository/dataset" / folder / group / label, names, index + len(domain))
    put(root / "repository/dataset/val/Fruit/Kiwi/001.jpg")
    return root
