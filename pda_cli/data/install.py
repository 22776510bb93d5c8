"""Putting a data set on disk, from a mirror or from the user's copy: all of it or none."""

import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from pda_cli.console import say, track
from pda_cli.data import imagenet
from pda_cli.data.archives import ARCHIVE_SUFFIXES, unpack
from pda_cli.data.catalogue import Dataset
from pda_cli.data.fetch import fetch
from pda_cli.data.folders import is_clutter, named_as_image
from pda_cli.data.layouts import checked_images, find_domains
from pda_cli.errors import PdaError, UsageError, bullets
from pda_cli.files import data_home, fingerprint, locked


def size_limit(dataset: Dataset) -> int:
    """Bytes that an archive may hold, packed or unpacked."""
    return max(1000, 4 * dataset.megabytes) * 10**6


def install_all(datasets: list[Dataset], origins: list[Path], force: bool) -> Iterator[tuple[Dataset, bool]]:
    if origins and len(datasets) > 1:
        raise UsageError(
            f"--from imports one data set at a time. Name {' or '.join(entry.name for entry in datasets)}."
        )
    return ((dataset, install(dataset, origins, force)) for dataset in datasets)


def install(dataset: Dataset, origins: list[Path], force: bool = False) -> bool:
    """Return whether anything changed. A copy that is on disk stays there until a new one is whole."""
    for origin in origins:
        if not origin.exists():
            raise UsageError(f"{origin} does not exist. --from takes an archive or a folder.")
    if not origins and not dataset.mirrors and (force or not dataset.folder.exists()):
        raise UsageError(
            f"{dataset.title} cannot be downloaded for you. Get it from {dataset.page}, "
            f"then run `pda download {dataset.name} --from FOLDER`."
        )
    work = data_home() / ".work" / dataset.name
    with locked(work.with_suffix(".lock"), dataset.title):
        if dataset is imagenet.DATASET and origins:
            imagenet.register(origins)
            return True
        if (work / "old").exists() and not dataset.folder.exists():  # killed between two renames
            (work / "old").rename(dataset.folder)
        _keep_users_files(dataset, work / "old")
        if dataset.folder.exists() and not force:
            return False
        if origins:
            _import(dataset, origins, work)
        else:
            _download(dataset, work)
        _keep_users_files(dataset, work / "old")
        shutil.rmtree(work)
        return True


def _keep_users_files(dataset: Dataset, old: Path) -> None:
    """Move what the new copy lacks out of the one that it replaced. An image in a domain would spoil its count."""
    if old.is_symlink():
        old.unlink()
    kept = 0
    for parent, folders, files in os.walk(old):
        for path in [
            Path(parent, name) for name in files + folders if name in files or Path(parent, name).is_symlink()
        ]:
            inner = path.relative_to(old)
            place = dataset.folder / inner
            if place.is_file() and path.is_file() and filecmp.cmp(path, place, shallow=False):
                continue
            aside = inner.parts[0] in dataset.domains and (path.is_symlink() or named_as_image(path.name))
            others = (dataset.folder / f"kept{f'-{n}' * (n > 1)}" / inner for n in itertools.count(1))
            place = next(p for p in itertools.chain([] if aside else [place], others) if not os.path.lexists(p))
            place.parent.mkdir(parents=True, exist_ok=True)
            path.rename(place)
            kept += 1
    shutil.rmtree(old, ignore_errors=True)
    if kept:
        say(f"Kept {kept:,} file(s) that are not {dataset.title}'s own, in {dataset.folder}; images are in kept/.")


def _download(dataset: Dataset, work: Path) -> None:
    work.mkdir(exist_ok=True)
    failures = []
    for mirror in dataset.mirrors:
        host = urlsplit(mirror[0]["url"]).netloc
        archives = [work / fingerprint(file["url"])[:16] for file in mirror]
        say(f"Trying {host}")
        try:
            for file, archive in zip(mirror, archives, strict=True):
                fetch(file["url"], archive, file.get("md5"), size_limit(dataset))
            try:
                return _import(dataset, archives, work)
            except PdaError:
                for archive in archives:
                    archive.unlink()
                raise
        except PdaError as error:
            failures.append(f"{host}: {error}")
    raise PdaError(
        f"No mirror gave {dataset.title}:{bullets(failures)}\nTry again later, or get it from {dataset.page} "
        f"and run `pda download {dataset.name} --from ARCHIVE_OR_FOLDER`."
    )


def _expand(dataset: Dataset, origin: Path) -> list[Path]:
    """A folder of archives stands for those archives."""
    if origin.is_dir() and not find_domains(dataset, [origin]):
        names = [name for name in sorted(os.listdir(origin)) if not is_clutter(name)]
        return [origin / name for name in names if name.lower().endswith(ARCHIVE_SUFFIXES)] or [origin]
    return [origin]


def _import(dataset: Dataset, origins: list[Path], work: Path) -> None:
    stage = work / "stage"
    shutil.rmtree(stage, ignore_errors=True)
    try:
        roots = [path for origin in origins for path in _expand(dataset, origin.absolute())]
        for index, root in enumerate(roots):
            if not root.is_dir():
                # The archive's name may be all that says which domain it holds.
                roots[index] = stage / str(index) / root.name.partition(".")[0]
                unpack(root, roots[index], size_limit(dataset))
        images = checked_images(dataset, roots)
        for (domain, name), files in track(images.items(), "Installing classes", len(images)):
            folder = stage / "new" / domain / name
            folder.mkdir(parents=True)
            for file in files:
                place = os.rename if Path(file).is_relative_to(stage) else shutil.copyfile  # users' files are only read
                place(file, folder / os.path.basename(file))
        if dataset.folder.exists():
            dataset.folder.rename(work / "old")
        (stage / "new").rename(dataset.folder)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
