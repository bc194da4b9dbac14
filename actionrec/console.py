"""Progress, on stderr. Everything is plain text, so a name with brackets in it stays as it is."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# All but tabs and line feeds, and those that turn the direction of the text that follows.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DRAWING = threading.Lock()

# In a notebook, rich would want ipywidgets for a bar, and make a separate output of each line.
console = Console(
    stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False, soft_wrap=True
)


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that no label or file name can steer a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str) -> None:
    console.print(printable(text))


@contextmanager
def progress_bar(title: str, *, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. In a log file, only its last state appears.

    A bar within another, such as each fold's own, is not shown.
    """
    columns = (TextColumn(printable(title), markup=False), BarColumn(), MofNCompleteColumn())
    remaining = TimeRemainingColumn(elapsed_when_finished=True)
    if not _DRAWING.acquire(blocking=False):
        yield lambda done: None
        return
    try:
        with Progress(
            *columns, remaining, console=console, redirect_stdout=False, refresh_per_second=4
        ) as bar:
            task = bar.add_task(title, total=total)
            yield lambda done: bar.advance(task, done)
    finally:
        _DRAWING.release()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
