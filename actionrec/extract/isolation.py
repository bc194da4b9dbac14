"""Runs decoders in a child process, so that a crash or a hang costs one file."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from actionrec.errors import ActionrecError, BadSource
from actionrec.extract import watchdog

T = TypeVar("T")

STORAGE_WAITS_SECONDS = (0.5, 1, 2, 4, 8, 16)
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_threads = threading.local()


def isolated(function: Callable[..., T], *arguments: Any, timeout_seconds: int) -> T:
    """Call `function` in this thread's child. A crash or a hang that repeats raises BadSource.

    Being killed, as when memory runs out, and storage faults say nothing about the file. They are
    retried, and then raised as errors that stop the command.
    """
    for _ in range(2):
        if getattr(_threads, "child", None) is None:
            _threads.child = _Child()
        try:
            return with_storage_retries(_threads.child.call, function, arguments, timeout_seconds)
        except (EOFError, _Died):
            code = _threads.child.process.wait()
            _threads.child = None
    if -code == signal.SIGALRM:
        raise BadSource(f"the decoder hung: no frame came for {timeout_seconds} s")
    if -code in _CRASHES:
        raise BadSource(f"the decoder crashed ({signal.Signals(-code).name})")
    raise ActionrecError(f"A decoder process ended twice with status {code}. Is the machine out of memory?")


def with_storage_retries(function: Callable[..., T], *arguments: Any) -> T:
    """Ride out a network fault. Errors with a number, such as a full disk, are the local system's and final."""
    for wait in STORAGE_WAITS_SECONDS:
        try:
            return function(*arguments)
        except OSError as error:
            if error.errno is not None:
                raise
            time.sleep(wait)
    return function(*arguments)


class _Died(Exception):
    pass


class _Child:
    """Not a multiprocessing.Process, which would run the user's script again to start."""

    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as m; m._serve({theirs.fileno()})"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            )
        weakref.finalize(self, _stop, self.process)

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...], timeout_seconds: int) -> T:
        try:
            self.pipe.send((function, arguments, timeout_seconds))
            result, error = self.pipe.recv()
        except OSError:
            raise _Died from None
        if error:
            raise error
        return result


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def _serve(descriptor: int) -> None:
    import cv2

    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    pipe = Connection(descriptor)
    try:
        while True:
            function, arguments, timeout_seconds = pipe.recv()
            try:
                with watchdog.watching(timeout_seconds):
                    answer = (function(*arguments), None)
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = (None, error)
            pipe.send(answer)
    except (EOFError, ConnectionError):
        return
