"""How long a device stands idle while the host waits for a batch."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch

T = TypeVar("T")


class _HostEvent:
    """A CPU has no queue, so it reaches an event at once."""

    def __init__(self) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, later: "_HostEvent") -> float:
        return 1000 * (later.seconds - self.seconds)


class Stopwatch:
    """On a GPU it times by the device's clock: a wait costs nothing while earlier work is still queued."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._seconds = 0.0
        self._waits: deque[tuple] = deque()

    def time_each(self, items: Iterable[T]) -> Iterator[T]:
        asked = self._event()
        for item in items:
            self._waits.append((asked, self._event()))
            self._add_reached()
            yield item
            asked = self._event()

    def read_and_reset(self) -> float:
        """The seconds waited, as far as the device has got."""
        self._add_reached()
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _event(self) -> _HostEvent | torch.cuda.Event:
        if self.device.type == "cpu":
            return _HostEvent()
        return torch.cuda.current_stream(self.device).record_event(torch.cuda.Event(enable_timing=True))

    def _add_reached(self) -> None:
        while self._waits and self._waits[0][1].query():
            asked, given = self._waits.popleft()
            self._seconds += asked.elapsed_time(given) / 1000
