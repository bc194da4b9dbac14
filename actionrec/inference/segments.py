"""A stream of scores over time, smoothed and cut into labelled segments."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actionrec.datasets.background import BACKGROUND
from actionrec.errors import ActionrecError
from actionrec.media.gaps import Gaps, intact_parts
from actionrec.media.video.decode import MAX_DURATION_SECONDS

SHORTEST_SECONDS = 0.01

Moment = tuple[float, np.ndarray]
"""A time in seconds, and the scores that hold from then until the next moment."""


@dataclass(frozen=True)
class TimelineOptions:
    """In seconds, but for the threshold. None leaves the choice to the model."""

    window: float | None = None
    stride: float | None = None
    smooth: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("window", SHORTEST_SECONDS), ("stride", SHORTEST_SECONDS), ("smooth", 0)):
            if (seconds := getattr(self, name)) is not None and not least <= seconds < math.inf:
                raise ActionrecError(f"{name} must be {least} seconds or more, but got {seconds}.")
        if (self.window or 0) > MAX_DURATION_SECONDS:
            raise ActionrecError(
                f"window is {self.window:g} seconds, and the limit is {MAX_DURATION_SECONDS // 3600} hours."
            )
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ActionrecError(f"threshold is a probability from 0 to 1, but got {self.threshold}.")


def smoothed(moments: Iterable[Moment], *, before: int, after: int) -> Iterator[Moment]:
    """Average each moment with up to `before` earlier and `after` later ones."""
    entering, middle, leaving = itertools.tee(moments, 3)
    total, count = np.zeros(1), 0
    for index, (seconds, _) in enumerate(middle):
        for _, scores in itertools.islice(entering, 1 if index else after + 1):
            total, count = total + scores, count + 1
        if index > before:
            total, count = total - next(leaving)[1], count - 1
        yield seconds, total / count


def outside(gaps: Gaps, segments: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """What is left of the segments, in order of time, since a gap has no label."""
    if not gaps:
        return list(segments)
    parts = (
        each | {"start_seconds": round(start, 3), "stop_seconds": round(stop, 3)}
        for each in segments
        for start, stop in intact_parts(gaps, each["start_seconds"], each["stop_seconds"])
        if stop - start > 1e-3  # times are rounded to that
    )
    return sorted(parts, key=lambda each: each["start_seconds"])


def segments_of(
    moments: Iterable[Moment], labels: Sequence[str], *, stop_seconds: float, threshold: float
) -> list[dict[str, Any]]:
    """The runs of one likeliest label. Background, and moments not above `threshold`, are left out."""
    threshold = max(threshold, 1 / len(labels) + 1e-6)  # equal scores name no label

    def verdict(moment: Moment) -> tuple[float, str | None, float]:
        seconds, scores = moment
        label, score = labels[int(scores.argmax())], float(scores.max())
        return seconds, label if score > threshold and label != BACKGROUND else None, score

    verdicts = itertools.chain(map(verdict, moments), [(stop_seconds, None, 0.0)])
    found = []
    for label, run in itertools.groupby(itertools.pairwise(verdicts), key=lambda pair: pair[0][1]):
        if label is None:
            continue
        first, weighted = math.inf, 0.0
        for (start, _, score), (stop, _, _) in run:
            first, weighted = min(first, start), weighted + score * (stop - start)
        times = {"start_seconds": round(first, 3), "stop_seconds": round(stop, 3)}
        found.append(times | {"label": label, "score": min(1.0, weighted / (stop - first))})
    return found
