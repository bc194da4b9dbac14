"""A verb is a guest in its caller's process: what it sets for the libraries, it takes away again."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager

DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# Ray keeps one token for the life of a process, so a Ray that the caller starts later needs this one.
_KEPT = {"RAY_AUTH_TOKEN"}


class _OwnEnvironment(ContextDecorator):
    """Sets `DEFAULTS`, and afterwards undoes those and whatever the libraries set when they were imported.

    Verbs may run in several threads, so the first to start remembers and the last to end restores.
    """

    def __init__(self) -> None:
        self._lock, self._running = threading.Lock(), 0
        self._before: dict[str, str] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._running:
                self._before = dict(os.environ)
                os.environ.update({name: DEFAULTS[name] for name in DEFAULTS.keys() - self._before.keys()})
            self._running += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._running -= 1
            if not self._running:
                for name in os.environ.keys() - self._before.keys() - _KEPT:
                    del os.environ[name]
                os.environ.update(self._before.items() - os.environ.items())


own_environment = _OwnEnvironment()


@contextmanager
def errors_only(name: str) -> Iterator[None]:
    """Hush a library's logger. Import the library first, since that sets its level."""
    logger = logging.getLogger(name)
    level = logger.level
    if level == logging.ERROR:  # another thread may have done this, and will undo it
        yield
        return
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
