"""Seeded tasks of every shape from Office-31, PACS and Grocery."""

import zlib
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pda_cli.data.catalogue import BENCHMARKS, DOMAINS
from pda_cli.data.domains import read_domain
from pda_cli.data.images import Images
from pda_cli.runs.scoring import STRANGER

PAIRS = {
    "office31": BENCHMARKS["office31"].tasks,
    "pacs": BENCHMARKS["pacs"].tasks,
    "grocery": ["grocery_catalogue:grocery_train", "grocery_catalogue:grocery_test", "grocery_train:grocery_test"],
}
# Halves of one domain, as when both folders come from one camera.
HALVES = {"office31": "amazon:amazon", "pacs": "art_painting:art_painting", "grocery": "grocery_train:grocery_train"}
# Domains that share no class with the benchmark.
FOREIGN = {"office31": ["photo", "art_painting"], "pacs": ["webcam", "grocery_train"], "grocery": ["photo", "webcam"]}
# No constant is fitted on these, and no fitting task has a dslr, cartoon or grocery_test target.
HELD_OUT = {
    *("amazon:dslr", "webcam:dslr", "dslr:amazon"),
    *("art_painting:cartoon", "photo:cartoon", "sketch:cartoon", "cartoon:sketch"),
    *("grocery_catalogue:grocery_test", "grocery_train:grocery_test"),
}
# Features take long enough as it is, so PACS is sampled.
IMAGES_A_CLASS = {"art_painting": 60, "cartoon": 60, "photo": 60, "sketch": 60}
NEW_IMAGES = 24  # of each kind


@cache
def pool(domain):
    """For each class, the domain's images that the suite uses: (path, digest) pairs."""
    images = Images.of(read_domain(domain).items)
    wanted = BENCHMARKS["grocery"].standard if domain == "grocery_test" else DOMAINS[domain].table
    classes = {name: [] for name in wanted}
    sample = images.take(images.first_of_each_class(IMAGES_A_CLASS.get(domain, 999)))
    for path, digest, label in zip(sample.paths, sample.digests, sample.labels, strict=True):
        classes.get(label, []).append((path, digest))
    return classes


@dataclass(frozen=True)
class Task:
    """Each side is a list of (image, label). A label is a position in `classes`, or STRANGER."""

    shape: str
    benchmark: str
    pair: str
    classes: list[str]
    source: list
    target: list
    new: list  # of the target's domain but not in it: of its classes, of other source classes, and strangers
    foreign: str | None = None  # the strangers' domain, if it is not the target's

    @property
    def held_out(self):
        return self.pair in HELD_OUT


class Draw:
    """The random choices of one task."""

    def __init__(self, shape, benchmark, pair, seed):
        self.about = shape, benchmark, pair
        self.rng = np.random.default_rng([zlib.crc32(f"{shape} {pair}".encode()), seed])
        self.source, self.target = map(pool, pair.split(":"))
        if self.source is self.target:
            self.source, self.target = (
                {name: images[half::2] for name, images in self.source.items()} for half in range(2)
            )
        self.classes = list(self.source)

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def some(self, items, count):
        items = list(items)
        return [items[i] for i in self.rng.permutation(len(items))[:count]]

    def subset(self, least):
        return self.some(self.target, self.number(least, len(self.target)))

    def task(self, counts, classes=None, shots=999, merged=None):
        """`counts` has the target's images of each class. `merged` maps each class to a larger one."""
        classes = sorted(classes or self.classes, key=self.classes.index)
        label = merged or {name: index for index, name in enumerate(classes)}
        source = [(image, label[name]) for name in classes for image in self.some(self.source[name], shots)]
        target, seen, unseen, strangers = [], [], [], []
        for name in self.target:
            images = [(image, label.get(name, STRANGER)) for image in self.some(self.target[name], 999)]
            target += images[: counts.get(name, 0)]
            (strangers if name not in label else seen if counts.get(name) else unseen).extend(
                images[counts.get(name, 0) :]
            )
        new = [row for rows in (seen, unseen, strangers) for row in self.some(rows, NEW_IMAGES)]
        names = [f"group {index}" for index in range(max(label.values()) + 1)] if merged else classes
        sides = [sorted(side, key=lambda row: row[0][1]) for side in (source, target, new)]
        return Task(*self.about, names, *sides)


def standard(draw):
    shared = BENCHMARKS[draw.about[1]].standard_classes(draw.classes)
    return draw.task(dict.fromkeys(shared, 999))


def random(draw):
    return draw.task(dict.fromkeys(draw.subset(5 if len(draw.classes) > 7 else 2), 999))


def tiny(draw):
    """1 to 20 images, of any few classes."""
    names = draw.some(draw.target, draw.number(1, 7))
    counts = draw.rng.multinomial(draw.number(1, 20), np.ones(len(names)) / len(names))
    return draw.task(dict(zip(names, counts, strict=True)))


def one_class(draw):
    return draw.task({draw.some(draw.target, 1)[0]: draw.some([5, 10, 30, 100, 100], 1)[0]})


def tail(draw):
    """One large class, and a few of one to four images."""
    head, *others = draw.some(draw.target, draw.number(3, 10))
    most = draw.number(1, 4)
    return draw.task({head: 100} | {name: draw.number(1, most) for name in others})


def uneven(draw):
    """Class sizes fall as a power of their rank."""
    power = draw.rng.uniform(0.3, 1.5)
    return draw.task({name: max(1, round(60 / rank**power)) for rank, name in enumerate(draw.subset(3), 1)})


def few_shots(draw):
    """One to five source images a class."""
    size = draw.some([3, 10, 30], 1)[0]
    return draw.task(dict.fromkeys(draw.subset(2), size), shots=draw.some([1, 1, 2, 5], 1)[0])


def few_classes(draw):
    """A source of two to six classes that are neighbours by name, which in Grocery look alike."""
    count, names = draw.number(2, 6), list(draw.target)
    classes = names[(start := draw.number(0, len(names) - count)) : start + count]
    counts = {name: draw.some([1, 3, 10, 40], 1)[0] for name in draw.some(classes, draw.number(1, count))}
    return draw.task(counts, classes, shots=draw.some([1, 4, 10, 999], 1)[0])


def mixed(draw):
    """Each class is a union of unrelated ones, and its name says nothing."""
    classes = draw.some(draw.target, draw.number(4, 16))
    groups = draw.number(2, min(4, len(classes) // 2))
    counts = dict.fromkeys(draw.some(classes, draw.number(2, len(classes))), draw.some([3, 10, 30], 1)[0])
    return draw.task(counts, classes, merged={name: index % groups for index, name in enumerate(classes)})


def blurred(draw):
    """Classes that overlap: in both domains, a third or more of the labels are drawn at random."""
    task, share = draw.some([few_classes, mixed], 1)[0](draw), draw.rng.uniform(0.3, 0.9)

    def blur(side):
        labels = [label for _, label in side]
        moved = [i for i, label in enumerate(labels) if label != STRANGER and draw.rng.random() < share]
        swaps = dict(zip(moved, draw.some(moved, len(moved)), strict=True))
        return [(image, labels[swaps.get(i, i)]) for i, (image, _) in enumerate(side)]

    return replace(task, source=blur(task.source), target=blur(task.target), new=blur(task.new))


def open_standard(draw):
    """The standard classes are shared. Of the rest by name, half are the source's alone and half the target's."""
    shared = BENCHMARKS[draw.about[1]].standard_classes(draw.classes)
    rest = [name for name in draw.classes if name not in shared]
    return draw.task(dict.fromkeys(shared + rest[len(rest) // 2 :], 999), shared + rest[: len(rest) // 2])


def open_random(draw):
    """Thirds, at random: shared, the source's alone and the target's alone."""
    names = draw.some(draw.target, 999)
    third = -(-len(names) // 3)
    strangers, shared = names[: len(names) // 3], names[-third:]
    return draw.task(dict.fromkeys(shared + strangers, 999), set(draw.classes) - set(strangers))


def few_strangers(draw):
    """A small source, and a few stray images among the target's."""
    names = draw.some(draw.target, 999)
    count = draw.number(2, min(12, len(names) - 2))
    counts = dict.fromkeys(draw.some(names[:count], draw.number(1, count)), draw.some([5, 15, 40], 1)[0])
    counts |= {name: draw.number(1, 4) for name in names[count:][: draw.number(1, 6)]}
    return draw.task(counts, names[:count], shots=draw.some([1, 5, 10, 999], 1)[0])


def only_strangers(draw):
    names = draw.some(draw.target, 999)
    count = draw.number(3, min(20, len(names) - 2))
    return draw.task(dict.fromkeys(names[count:][: draw.number(2, 10)], draw.number(3, 20)), names[:count])


def foreign(draw):
    """Among the target's images, a few or many from another data set."""
    task = draw.some([random, uneven, few_shots, few_classes], 1)[0](draw)
    domain = draw.some(FOREIGN[task.benchmark], 1)[0]
    classes = draw.some(pool(domain).values(), draw.number(2, 20))
    strangers = [(image, STRANGER) for image in draw.some([image for images in classes for image in images], 999)]
    count = draw.number(1, max(2, len(task.target) // draw.some([2, 10, 50], 1)[0]))
    target = sorted(task.target + strangers[:count], key=lambda row: row[0][1])
    new = [row for row in task.new if row[1] != STRANGER] + strangers[count:][:NEW_IMAGES]
    return replace(task, target=target, new=new, foreign=domain)


CLOSED = [standard, random, tiny, one_class, tail, uneven, few_shots, few_classes, mixed, blurred]
OPEN = [open_standard, open_random, few_strangers, only_strangers, foreign]


def pairs_of(shape, benchmark):
    if shape is open_standard:
        return PAIRS[benchmark] * (benchmark == "office31")  # the field's split
    if shape in (standard, random, open_random):
        return PAIRS[benchmark]
    return [*PAIRS[benchmark], HALVES[benchmark]]


def tasks(shape, benchmark, count, seed, pairs):
    """`count` draws that take turns among the pairs. Fitting and scoring use different seeds."""
    for index in range(count if pairs else 0):
        yield shape(Draw(shape.__name__, benchmark, pairs[index % len(pairs)], 1000 * seed + index))
