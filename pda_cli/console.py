"""Messages and progress. Both go to stderr; stdout is kept for results."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")
LOG_SECONDS = 10
_quiet = False


def silence(quiet: bool = True) -> None:
    """For processes whose parent, or whose first rank, speaks for them."""
    global _quiet
    _quiet = quiet


def is_silent() -> bool:
    return _quiet


def say(message: str) -> None:
    if not _quiet:
        print(message.encode(errors="backslashreplace").decode(), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


@contextmanager
def progress(title: str, total: int | None, start: int = 0, unit: int = 1) -> Iterator[Callable[..., None]]:
    """Yield `update(done, note="")`. A terminal gets a bar; a log gets a line every few seconds.

    Counts are shown divided by `unit`. Work that ends quickly shows nothing.
    """
    console = Console(stderr=True)
    text = TextColumn("{task.description}", markup=False)
    note_column = TextColumn("{task.fields[note]}", markup=False)
    bar = Progress(text, BarColumn(20), TimeRemainingColumn(), note_column, console=console, transient=True)
    task = bar.add_task(title, total=total, completed=start, note="")
    began = time.monotonic()
    due, interval = (began + 0.5, 0.1) if console.is_terminal else (began + 2, LOG_SECONDS)

    def update(done: int, note: str = "") -> None:
        nonlocal due
        now = time.monotonic()
        if _quiet or now < due:
            return
        due = now + interval
        label = f"{title} {done // unit:,}" + (f"/{total // unit:,}" if total else "")
        if console.is_terminal:
            bar.update(task, completed=done, description=label, note=note)
            bar.start()
        else:
            count = done - start  # the first alone says little, since it pays for starting up
            left = f", {duration((now - began) / count * (total - done))} left" if total and count > 1 else ""
            say(f"{label}{left}  {note}".rstrip())

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    with progress(title, total) as update:
        for done, item in enumerate(items, 1):
            yield item
            update(done)
