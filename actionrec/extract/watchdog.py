"""Ends the process when its decoder makes no progress. The kernel does it, even in a stuck C call."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_GRAIN_SECONDS = 0.1  # setting the timer for every frame would be a hundredth of an ingest
_patience_seconds = 0
_set_at = 0.0


@contextmanager
def watching(seconds: int) -> Iterator[None]:
    global _patience_seconds
    _patience_seconds = seconds
    _set_timer()
    try:
        yield
    finally:
        _patience_seconds = 0
        signal.setitimer(signal.ITIMER_REAL, 0)


def beat() -> None:
    """Report progress. Does nothing outside `watching`."""
    if time.monotonic() - _set_at > _GRAIN_SECONDS:
        _set_timer()


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock while waiting for storage."""
    if _patience_seconds:
        signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        _set_timer()


def _set_timer() -> None:
    global _set_at
    if _patience_seconds:
        _set_at = time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, _patience_seconds + _GRAIN_SECONDS)
