"""Ends the process when its decoder makes no progress. The kernel does it, even in a stuck C call."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_patience_seconds = 0


@contextmanager
def watching(seconds: int) -> Iterator[None]:
    global _patience_seconds
    _patience_seconds = seconds
    beat()
    try:
        yield
    finally:
        _patience_seconds = 0
        signal.alarm(0)


def beat() -> None:
    """Report progress. Does nothing outside `watching`."""
    if _patience_seconds:
        signal.alarm(_patience_seconds)


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock while waiting for storage."""
    if _patience_seconds:
        signal.alarm(0)
    try:
        yield
    finally:
        beat()
