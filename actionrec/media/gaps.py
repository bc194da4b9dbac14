"""Gaps: the stretches of a recording's time that have no readable picture."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from actionrec.console import say

LATE, PAUSED, MISSING, DAMAGED, CUT = (
    "the pictures start late",
    "the recording pauses",
    "frames are missing",
    "the file is damaged",
    "the file is truncated",
)
NOTED_SECONDS = 0.5
"""Pictures often start a little after the sound, which is not worth a word."""
_GAPS_NAMED, _FILES_NAMED = 3, 10


class Gap(NamedTuple):
    start_seconds: float
    stop_seconds: float
    last_frame_seconds: float
    """When the last picture before it appears. No motion can be measured from then on."""
    cause: str

    def moved(self, *, scale: float = 1, earlier: float = 0) -> "Gap":
        start, stop, last = (seconds * scale - earlier for seconds in self[:3])
        return Gap(start, stop, last, self.cause)


Gaps = Sequence[Gap]
"""In order of time, with a picture between any two."""


def gaps_within(gaps: Gaps, start: float, stop: float) -> list[Gap]:
    return [gap for gap in gaps if gap.start_seconds < stop - 1e-6 and start + 1e-6 < gap.stop_seconds]


def missing_seconds(gaps: Gaps, start: float, stop: float) -> float:
    within = gaps_within(gaps, start, stop)
    return sum(min(gap.stop_seconds, stop) - max(gap.start_seconds, start) for gap in within)


def intact_parts(gaps: Gaps, start: float = 0.0, stop: float = math.inf) -> Iterator[tuple[float, float]]:
    """What the gaps leave of the time from `start` to `stop`."""
    for gap in gaps_within(gaps, start, stop):
        if start + 1e-6 < gap.start_seconds:
            yield start, gap.start_seconds
        start = gap.stop_seconds
    if start + 1e-6 < stop:
        yield start, stop


def longest_intact(gaps: Gaps, start: float, stop: float) -> tuple[float, float]:
    """The longest part of that time, or all of it if the gaps leave none."""
    if not (within := gaps_within(gaps, start, stop)):
        return start, stop
    parts = intact_parts(within, start, stop)
    return max(parts, key=lambda part: part[1] - part[0], default=(start, stop))


def worth_noting(gaps: Gaps) -> list[Gap]:
    return [gap for gap in gaps if gap.cause != LATE or gap.stop_seconds >= NOTED_SECONDS]


def describe_gaps(gaps: Gaps) -> str:
    """Such as "no picture from 2 to 22 s (the recording pauses)"."""
    named = ", ".join(
        f"from {round(max(0, start), 3):.10g} to {round(stop, 3):.10g} s ({cause})"
        for start, stop, _, cause in gaps[:_GAPS_NAMED]
    )
    more = len(gaps) - _GAPS_NAMED
    return f"no picture {named}" + (f", and {more:,} more like these" if more > 0 else "")


def note_gaps(gaps: Mapping[str, Gaps]) -> None:
    """Say what is missing from each file, by its path."""
    noted = [(path, its) for path, each in gaps.items() if (its := worth_noting(each))]
    for path, its in noted[:_FILES_NAMED]:
        say(f"{path} has {describe_gaps(its)}. The rest of it is used.")
    if len(noted) > _FILES_NAMED:
        say(f"... and {len(noted) - _FILES_NAMED:,} more files have gaps.")
