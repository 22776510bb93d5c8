"""Failures that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class PdaError(Exception):
    """The message names the cause and the remedy."""

    exit_code = 1


class DivergedError(PdaError):
    """Training reached NaN or infinity."""


class UsageError(PdaError):
    """The command itself is wrong, whatever is on disk."""

    exit_code = 2


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name most like `name`, ignoring case."""
    folded = {candidate.casefold(): candidate for candidate in known}
    return folded[get_close_matches(name.casefold(), folded, n=1, cutoff=0)[0]]


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    names = list(known)
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 40 else ""
    return UsageError(f"Unknown {kind} {name!r}; the nearest is {nearest(name, names)!r}.{choices}")


def bullets(lines: Iterable[object]) -> str:
    return "".join(f"\n  {line}" for line in lines)
