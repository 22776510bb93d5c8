"""Matching names that people spell differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from pda_cli.errors import UsageError

# What pandas, R and spreadsheets write for a missing value or a failed formula.
MISSING = re.compile(r"|NA|[Nn]/[Aa]|<NA>|(?i:nan|null)|None|[-?]|#(N/A.*|NA|[A-Z/0]+[!?])")


def _squashed(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


def name_key(name: str) -> str:
    """The same for names that differ only in case, Unicode form, or the spaces, hyphens and underscores between words.

    A sign is no separator (`-1`, `A-`, `t_-1`), and nor is what stands between two digits (`1-2`).
    """
    marked = re.sub(r"^-|-$|(?<=[\s_])-(?=\d)|(?<=\d)[\s_-]+(?=\d)", "\0", name.strip())
    return _squashed(marked)


def task_pair(task: str) -> tuple[str, str]:
    side = r"\s*((?:[A-Za-z]:[\\/])?[^:]*[^:\s])\s*"  # C:\ or C:/ may start a path
    if not (match := re.fullmatch(f"{side}:{side}", task.replace("->", ":").replace("→", ":"))):
        raise UsageError(f"A task is SOURCE:TARGET, as in amazon:webcam, not {task!r}.")
    return match[1], match[2]


def setting_key(name: str) -> str:
    """A setting's name as the code spells it."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names, in an order that their spelling does not change. If all are whole numbers, by size."""
    distinct = set(names)
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in distinct):
        return sorted(distinct, key=lambda name: (int(name), name))
    return sorted(distinct, key=lambda name: (_squashed(name), name))


def match_names(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Each name that is known exactly, or is another spelling of exactly one known name."""
    spellings = defaultdict(list)
    for name in known:
        spellings[name_key(name)].append(name)
    matched = {}
    for name in names:
        candidates = spellings.get(name_key(name), [])
        if name in candidates:
            matched[name] = name
        elif len(candidates) == 1:
            matched[name] = candidates[0]
    return matched
