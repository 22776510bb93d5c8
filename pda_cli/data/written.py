"""A task as list files: writing them, and knowing them again."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pda_cli.data.catalogue import BENCHMARKS, CUSTOM
from pda_cli.data.domains import Domain
from pda_cli.data.textfiles import MANIFEST, read_manifest
from pda_cli.errors import PdaError, UsageError
from pda_cli.files import fingerprint, read_json, write_json, write_text

if TYPE_CHECKING:
    from pda_cli.data.splits import Split


def _rows(split: "Split") -> dict[str, list[tuple[str, str | None]]]:
    sides = {"source": split.source, "target": split.target}
    return {
        role: sorted([*zip(side.paths, side.labels, strict=True), *(bad[:2] for bad in side.unreadable)])
        for role, side in sides.items()
    }


def _contents(split: "Split") -> str:
    """Survives moving the images or reformatting the lists, but not adding, dropping or relabelling an image."""
    return fingerprint(
        [sorted((os.path.basename(p), label or "") for p, label in side) for side in _rows(split).values()]
    )


def as_written(split: "Split", source: Domain) -> "Split":
    """Lists that `write_split` wrote are the task that they came from, unless they have been edited."""
    manifest = read_manifest(source.path) if source.path and source.path.is_file() else {}
    if manifest.get("benchmark") not in [*BENCHMARKS, CUSTOM] or split.subset != "all":
        return split
    if manifest.get("contents") != _contents(split):
        return split
    return replace(
        split,
        benchmark=manifest["benchmark"],
        source_name=manifest["source"],
        target_name=manifest["target"],
        subset=manifest["subset"],
        split_seed=manifest["split_seed"],
    )


def write_split(split: "Split", folder: Path) -> list[Path]:
    """Write source.txt and target.txt (`path label`) and the manifest that names the labels."""
    names = split.classes + split.stranger_classes
    number = {name: index for index, name in enumerate(names)}
    if split.source.matrix or split.target.matrix:
        raise UsageError("List files name images, and a feature file has none. Leave out --out.")
    rows = {role: [row for row in side if row[1] is None or row[1] in number] for role, side in _rows(split).items()}
    if broken := [path for side in rows.values() for path, _ in side if re.search("[\\n\\r\\ud800-\\udfff]", path)]:
        raise PdaError(
            f"A list file cannot hold a path that has a line break or is not UTF-8: {broken[0]!a}. Rename it."
        )
    texts = {
        folder / f"{role}.txt": "".join(
            f"{path}\n" if label is None else f"{path} {number[label]}\n" for path, label in items
        )
        for role, items in rows.items()
    }
    manifest = folder / MANIFEST
    ours = read_json(manifest).get("files", {}) if read_manifest(manifest) else {}
    for path in [*texts, manifest]:
        replaceable = bool(ours) if path == manifest else ours.get(path.name) == _file_mark(path)
        if path.exists() and not replaceable and _file_mark(path) != fingerprint(texts.get(path)):
            raise PdaError(f"{path} exists and is not as `pda split` wrote it. Move it, or choose another --out.")
    for path, text in texts.items():
        write_text(path, text)
    facts = {key: value for key, value in split.summary().items() if key != "source_classes"} | {"classes": names}
    files = {path.name: fingerprint(text) for path, text in texts.items()}
    write_json(manifest, {"format": 1, **facts, "contents": _contents(split), "files": files})
    return [*texts, manifest]


def _file_mark(path: Path) -> str | None:
    return fingerprint(path.read_bytes().decode(errors="surrogateescape")) if path.is_file() else None
