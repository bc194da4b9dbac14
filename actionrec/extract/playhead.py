"""Resampling by timestamp: which frame is on screen when."""

import bisect
from collections.abc import Iterator

from actionrec.extract import watchdog
from actionrec.media.video.frame import Frame

# Matroska rounds times to milliseconds, which must not make frame 2 at 30 fps (0.067) late for step 2.
TOLERANCE_SECONDS = 1e-3


def strictly(seconds: float) -> float:
    """Takes back the tolerance, since anticipation may not see a frame even a millisecond early."""
    return seconds - TOLERANCE_SECONDS + 1e-7


class Playhead:
    """Looks up frames near a position that only moves forward, holding just the frames around it."""

    def __init__(self, frames: Iterator[Frame]) -> None:
        self._frames = frames
        self._held: list[Frame] = []
        self._earliest_seconds = 0.0

    def move(self, seconds: float) -> None:
        """Promise that nothing before `seconds` will be asked for."""
        self._earliest_seconds = seconds

    def at(self, seconds: float) -> Frame | None:
        """The frame on screen at `seconds`, or None if the video is over by then."""
        frame = self.latest(seconds)
        if frame is None or frame is not self._held[-1]:
            return frame
        return frame if seconds + TOLERANCE_SECONDS < frame.seconds + frame.duration_seconds else None

    def latest(self, seconds: float) -> Frame | None:
        """The last frame that has appeared by `seconds`."""
        index = self._count_by(seconds + TOLERANCE_SECONDS)
        return self._held[max(index - 1, 0)] if self._held else None

    def pair(self, start_seconds: float, stop_seconds: float) -> tuple[Frame, Frame] | None:
        """Two different frames that show the motion between these times, or None at the video's end."""
        first = self.at(start_seconds)
        if first is None:
            return None
        second = self.latest(stop_seconds)
        if second is first:  # the video is slower than the table, which does not mean that nothing moves
            second = self.after(first)
        return (first, second) if second else None

    def after(self, frame: Frame) -> Frame | None:
        index = self._count_by(frame.seconds)
        return self._held[index] if index < len(self._held) else None

    def before(self, frame: Frame) -> Frame | None:
        index = self._count_by(frame.seconds)
        return self._held[index - 2] if index >= 2 else None

    def _count_by(self, seconds: float) -> int:
        """Read until a frame later than `seconds`, and count the held ones that are not."""
        while not self._held or self._held[-1].seconds <= seconds:
            frame = next(self._frames, None)
            watchdog.beat()
            if frame is None:
                break
            self._held.append(frame)
            while len(self._held) > 1 and self._held[1].seconds <= self._earliest_seconds:
                del self._held[0]
        return bisect.bisect_right(self._held, seconds, key=lambda frame: frame.seconds)
