"""Matching names that people spell differently."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable


def name_key(name: str) -> str:
    """The same for names that differ only in case, spaces, hyphens, underscores or Unicode form."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


def setting_key(name: str) -> str:
    """A setting's name as the code spells it."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct names, in an order that their spelling does not change."""
    return sorted(set(names), key=lambda name: (name_key(name), name))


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
