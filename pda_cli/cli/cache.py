import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from pda_cli.cli.output import print_table
from pda_cli.files import cache_home

# Only these are ever deleted, since PDA_HOME may name a folder that holds other things.
KINDS = {
    "features": "each image's features, which take the longest to make again",
    "archives": "your archives, unpacked",
    "names": "the class names' embeddings",
    "thumbnails": "pictures for the thumbnail pages",
    "digests": "the hashes of large folders' files",
    "blank": "which images were checked",
    "views": "each backbone's preprocessing",
    "demo": "the demo's digits and runs",
}


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete them. Data sets, weights and runs stay.")] = False,
) -> None:
    """Show the size of the caches, or clear them."""
    found = sizes()
    if clear:
        for kind in found:
            shutil.rmtree(cache_home() / kind)
        print(f"Freed {size_text(sum(found.values()))} in {cache_home()}")
    else:
        print_table(["Cache", "Size", "Holds"], [[kind, size_text(size), KINDS[kind]] for kind, size in found.items()])
        print(f"\n{size_text(sum(found.values()))} in {cache_home()}. `pda cache --clear` deletes them.")


def sizes() -> dict[str, int]:
    return {kind: _bytes(cache_home() / kind) for kind in KINDS if (cache_home() / kind).is_dir()}


def _bytes(folder: Path) -> int:
    return sum(os.lstat(os.path.join(parent, name)).st_size for parent, _, names in os.walk(folder) for name in names)


def size_text(size: int) -> str:
    return f"{size / 1e6:.0f} MB" if size < 10**9 else f"{size / 1e9:.3g} GB"
