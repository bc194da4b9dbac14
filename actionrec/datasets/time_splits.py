"""Holding out a stretch of a recording, where there are too few recordings to hold out whole ones."""

import math
from collections import Counter
from collections.abc import Iterable

from actionrec.datasets.clips import Clip, Range, span
from actionrec.datasets.leaks import Members, overlapping_runs
from actionrec.datasets.recordings import MARGIN_SECONDS, merged

PLACES_TRIED = 60


def _meets(clip: Clip, ranges: Iterable[Range], *, within: float = 0) -> bool:
    start, stop = span(clip)
    return any(first - within < stop and start < last + within for first, last in ranges)


def cut(clips: list[Clip], members: Members, ranges: list[Range]) -> tuple[Members, Members]:
    """Those of a recording's `members` that `ranges` hold out, and those in the margin around them."""
    runs = overlapping_runs(clips, members)
    held = [index for run in runs if any(_meets(clips[index], ranges) for index in run) for index in run]
    around, taken = merged([*ranges, *(span(clips[index]) for index in held)]), set(held)
    near = (index for index in members if _meets(clips[index], around, within=MARGIN_SECONDS))
    return held, [index for index in near if index not in taken]


def choose_range(clips: list[Clip], members: Members, fraction: float, training: Counter[str]) -> list[Range]:
    """One stretch with about `fraction` of each of a recording's classes, or none if it cannot spare any.

    `training` counts the training clips of all recordings, and each class must keep one. Of equally good
    stretches, the one that loses fewest clips to the margin is taken, and then the latest.
    """
    runs = overlapping_runs(clips, members)
    total = Counter(clips[index].label for index in members)
    best, least = [], math.inf
    for end in range(len(runs), 0, -math.ceil(len(runs) / PLACES_TRIED)):
        inside: Members = []
        for run in reversed(runs[:end]):
            if inside and len(inside) + len(run) / 2 > fraction * len(members):
                break
            inside += run
        starts, stops = zip(*(span(clips[index]) for index in inside), strict=True)
        ranges = [(min(starts), max(stops))]
        held = Counter(clips[index].label for index in inside)
        lost = Counter(clips[i].label for i in members if _meets(clips[i], ranges, within=MARGIN_SECONDS))
        error = sum(abs(held[label] - fraction * count) for label, count in total.items())
        cost = error + lost.total() - held.total()
        can_spare = lost != total and all(training[label] > count for label, count in lost.items())
        if can_spare and cost < least - 1e-9:
            best, least = ranges, cost
    return best
