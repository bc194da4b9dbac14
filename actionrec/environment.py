"""Restores the environment variables and loggers that a command changed in its caller's process."""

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
# What OpenCV, joblib, scikit-learn, torch and Ray set when they are imported or started.
_SET_BY_LIBRARIES = (
    "KMP_DUPLICATE_LIB_OK",
    "KMP_INIT_AT_FORK",
    "LD_LIBRARY_PATH",
    "PYTHONBREAKPOINT",
    "RAY_CLIENT_MODE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TUNE_RESULT_BUFFER_LENGTH",
)


class _OwnEnvironment(ContextDecorator):
    """Sets `DEFAULTS`, and afterwards undoes what we and the libraries set. Other variables are not touched.

    Commands may run in several threads, so the first to start remembers and the last to end restores.
    """

    def __init__(self) -> None:
        self._lock, self._running = threading.RLock(), 0
        self._before: dict[str, str | None] = {}
        self._ours: dict[str, str] = {}

    def set(self, **values: str) -> None:
        """Set variables until the last command ends. One that the caller changes meanwhile stays changed."""
        with self._lock:
            self._before = {name: os.environ.get(name) for name in values} | self._before
            self._ours |= values
            os.environ.update(values)

    def __enter__(self) -> None:
        with self._lock:
            if not self._running:
                self._before, self._ours = {name: os.environ.get(name) for name in _SET_BY_LIBRARIES}, {}
                self.set(**{name: value for name, value in DEFAULTS.items() if name not in os.environ})
            self._running += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._running -= 1
            if self._running:
                return
            for name, value in self._before.items():
                if name in self._ours and os.environ.get(name) != self._ours[name]:
                    continue
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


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
