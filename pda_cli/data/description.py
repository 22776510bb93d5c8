"""One description of what was read for a task: as data, as lines to print, and as warnings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pda_cli.data.domains import Domain
from pda_cli.data.images import Images
from pda_cli.data.reading import Read

EXAMPLES, UNREADABLE_SHOWN = 3, 50
Facts = dict[str, Any]


def _copies(images: Images) -> dict[str, list[int]]:
    places = defaultdict(list)
    for index, digest in enumerate(images.digests):
        places[digest].append(index)
    return places


def describe(sides: dict[str, tuple[Domain, Read]]) -> Facts:
    facts: Facts = {role: side_facts(*side) for role, side in sides.items()}
    source, target = (sides[role][1].images for role in ("source", "target"))
    first = {digest: source.paths[places[0]] for digest, places in _copies(source).items()}
    pairs = zip(target.paths, target.digests, strict=True)
    return facts | {"in_both": sorted([path, first[digest]] for path, digest in pairs if digest in first)}


def side_facts(domain: Domain, read: Read) -> Facts:
    images = read.images
    sizes = sorted((count, name) for name, count in Counter(images.labels).items() if name is not None)
    groups = [places for places in _copies(images).values() if len(places) > 1]
    mixed = [places for places in groups if len({images.labels[index] for index in places}) > 1]
    return {
        "name": domain.name,
        "unit": "rows" if domain.matrix else "images",
        "count": len(images.paths),
        "classes": len(sizes),
        "smallest_class": {"name": sizes[0][1], "count": sizes[0][0]} if sizes else None,
        "largest_class": {"name": sizes[-1][1], "count": sizes[-1][0]} if sizes else None,
        "levels": domain.levels,
        "passed_over": {reason: sorted(paths) for reason, paths in sorted(domain.passed.items()) if paths},
        "unreadable": {bad.path: bad.cause for bad in images.unreadable},
        "blank": sorted(read.blank),
        "duplicates": sorted(sorted(images.paths[index] for index in places) for places in groups),
        "under_several_classes": sorted(sorted(images.paths[index] for index in places) for places in mixed),
    }


def _some(names: Sequence[str], most: int = EXAMPLES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _groups(groups: list[list[str]]) -> str:
    return _some([" = ".join(group[:EXAMPLES]) for group in groups], 1)


def side_lines(role: str, side: Facts) -> list[str]:
    labels = f"of {side['classes']} class{'es' * (side['classes'] != 1)}" if side["classes"] else "with no labels"
    lines = [f"{role.title()}: {side['name']}, {side['count']:,} {side['unit']} {labels}"]
    if side["classes"] > 1:
        small, large = (f"{side[key]['name']} ({side[key]['count']:,})" for key in ("smallest_class", "largest_class"))
        lines.append(f"Smallest class: {small}. Largest: {large}.")
    if side["levels"]:
        lines.append(f"Read from inside: {_some(side['levels'])}")
    lines += [
        f"Passed over, {reason}: {len(paths):,} ({_some(paths)})" for reason, paths in side["passed_over"].items()
    ]
    if side["blank"]:
        lines.append(f"Blank: {len(side['blank']):,} ({_some(side['blank'])})")
    if side["duplicates"]:
        copies = sum(len(group) - 1 for group in side["duplicates"])
        lines.append(f"Duplicates, kept: {copies:,} ({_groups(side['duplicates'])})")
    return [lines[0], *(f"  {line}" for line in lines[1:])]


def unreadable_warning(causes: dict[str, str], whose: str) -> list[str]:
    lines = [f"\n  {path}: {cause}" for path, cause in sorted(causes.items())]
    more = f"\n  and {len(lines) - UNREADABLE_SHOWN:,} more" if len(lines) > UNREADABLE_SHOWN else ""
    return [f"{len(lines):,} of {whose} cannot be read:{''.join(lines[:UNREADABLE_SHOWN])}{more}"] if lines else []


def warnings(facts: Facts) -> list[str]:
    """What may make a result wrong."""
    found = []
    for role in ("source", "target"):
        side = facts[role]
        found += unreadable_warning(side["unreadable"], f"the {role}'s {side['unit']}")
        if mixed := side["under_several_classes"]:
            found.append(f"{len(mixed):,} of the {role}'s {side['unit']} stand under several classes: {_groups(mixed)}")
    if shared := facts["in_both"]:
        found.append(
            f"{len(shared):,} of the target's {facts['target']['count']:,} {facts['target']['unit']} are also in the "
            f"source, which inflates accuracy: {_groups(shared)}"
        )
    return found
