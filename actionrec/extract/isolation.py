"""Runs decoders in a child process, so that a crash or a hang costs one file."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any, TypeVar

from actionrec.errors import ActionrecError, BadSource
from actionrec.extract import watchdog

T = TypeVar("T")

_POLL_SECONDS = 0.2
_HUNG_UP = (EOFError, ConnectionError, pickle.UnpicklingError)
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_threads = threading.local()


def isolated(function: Callable[..., T], *arguments: Any, timeout_seconds: int) -> T:
    """Call `function` in this thread's child. A crash or a hang that repeats raises BadSource.

    Being killed, as when memory runs out, says nothing about the file. It is retried, and then raised as
    an error that stops the command.
    """
    codes = []
    for _ in range(2):
        _check_cancelled()
        if getattr(_threads, "child", None) is None:
            _threads.child = _Child()
        try:
            return _threads.child.call(function, arguments, timeout_seconds)
        except _Died:
            codes.append(-_threads.child.process.wait())
            _threads.child = None
    if codes == [signal.SIGALRM] * 2:
        raise BadSource(f"the decoder hung: no frame came for {timeout_seconds} s")
    if all(code in (*_CRASHES, signal.SIGALRM) for code in codes):
        raise BadSource(f"the decoder crashed ({signal.Signals(codes[-1]).name})")
    raise ActionrecError(
        f"A decoder process ended twice (status {-codes[0]}, {-codes[1]}). Is the machine out of memory?"
    )


def cancel_on(event: threading.Event) -> None:
    """Once `event` is set, this thread's calls to `isolated` kill their child and raise CancelledError."""
    _threads.cancelled = event


def _check_cancelled() -> None:
    if hasattr(_threads, "cancelled") and _threads.cancelled.is_set():
        raise CancelledError


class _Died(Exception):
    pass


class _Child:
    """Not a multiprocessing.Process, which would run the user's script again to start."""

    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        for end in (self.socket, theirs):
            end.setblocking(True)  # whatever default timeout the caller's program has set
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as m; m._serve({theirs.fileno()})"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            )
        weakref.finalize(self, _stop, self.process, self.socket)

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...], timeout_seconds: int) -> T:
        try:
            _send(self.socket, (function, arguments, timeout_seconds))
            while not wait([self.socket], _POLL_SECONDS):
                _check_cancelled()
            result, error = _receive(self.socket)
        except _HUNG_UP:
            raise _Died from None
        except BaseException:  # its answer would be taken for that of the next call
            _stop(self.process, self.socket)
            _threads.child = None
            raise
        if error:
            raise error
        return result


def _stop(process: subprocess.Popen[bytes], link: socket.socket) -> None:
    process.kill()
    process.wait()
    link.close()


def _send(link: socket.socket, message: Any) -> None:
    """Streamed, so that neither side holds a piece's rows twice."""
    with link.makefile("wb") as file:
        pickle.dump(message, file)


def _receive(link: socket.socket) -> Any:
    with link.makefile("rb") as file:
        return pickle.load(file)


def _serve(descriptor: int) -> None:
    import cv2

    cv2.setNumThreads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with socket.socket(fileno=descriptor) as link, suppress(*_HUNG_UP):
        while True:
            _send(link, _answer(*_receive(link)))


def _answer(
    function: Callable[..., T], arguments: tuple[Any, ...], timeout_seconds: int
) -> tuple[T | None, Exception | None]:
    try:
        with watchdog.watching(timeout_seconds):
            return function(*arguments), None
    except Exception as error:
        error.add_note(traceback.format_exc())
        return None, error
