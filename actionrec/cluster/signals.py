"""Ray Train and Tune install signal handlers, and never hand the signals back."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_handlers(*, term_as_interrupt: bool = False) -> Iterator[None]:
    """Put this process's handlers back afterwards. Only the main thread can have changed them."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1) if is_main else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    if is_main and term_as_interrupt:
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:  # None is one that Python did not install, and cannot put back
                signal.signal(number, handler)
