"""Gaps between annotations that seem to hold events, as when an annotator skipped a minute."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from actionrec.models.fitted import AnnotatedStretch

LEAST_SCORE = 0.75
"""The mean probability that an event needs."""


class Gap(NamedTuple):
    stretch: AnnotatedStretch
    start_seconds: float
    stop_seconds: float
    places: slice
    """Its steps, among those of all the stretches end to end."""


def typical_seconds(stretches: Sequence[AnnotatedStretch]) -> dict[int, float]:
    """The median length of each label's annotations."""
    lengths = defaultdict(list)
    for each in itertools.chain(*(stretch.annotations for stretch in stretches)):
        lengths[each.label].append(each.seconds)
    return {label: statistics.median(its) for label, its in lengths.items()}


def find_gaps(
    stretches: Sequence[AnnotatedStretch], steps_of: Sequence[range], *, rate: float, nothing: int
) -> list[Gap]:
    """The gaps that could hold an event, longest first. Time that is labelled as nothing is not in doubt."""
    least = min(seconds for label, seconds in typical_seconds(stretches).items() if label != nothing)
    gaps, offset = [], 0
    for stretch, steps in zip(stretches, steps_of, strict=True):
        covered = stretch.start_seconds
        for start, stop, _ in [*sorted(stretch.annotations), (stretch.stop_seconds, 0.0, nothing)]:
            start = min(start, stretch.stop_seconds)
            first, last = (offset + math.ceil(each * rate - 1e-6) - steps.start for each in (covered, start))
            if start - covered >= least and first < last:
                gaps.append(Gap(stretch, covered, start, slice(first, last)))
            covered = max(covered, stop)
        offset += len(steps)
    return sorted(gaps, key=lambda gap: gap.start_seconds - gap.stop_seconds)


def events_in(
    gap: Gap, scores: np.ndarray, *, typical: Mapping[int, float], labels: Sequence[str], rate: float
) -> list[dict[str, Any]]:
    """The sure and whole events in a gap, from the (T, K) `scores` of a network that did not learn it.

    `typical` has the labels to look for. An annotation that merely runs on into the gap is no event.
    """
    ending = {each.label for each in gap.stretch.annotations if each.stop_seconds == gap.start_seconds}
    beginning = {each.label for each in gap.stretch.annotations if each.start_seconds == gap.stop_seconds}
    events, origin = [], math.ceil(gap.start_seconds * rate - 1e-6) - 0.5
    for label, seconds in typical.items():
        edges = np.flatnonzero(np.diff(scores[:, label] > 0.5, prepend=False, append=False))
        for first, last in edges.reshape(-1, 2).tolist():
            runs_on = (first == 0 and label in ending) or (last == len(scores) and label in beginning)
            score = float(scores[first:last, label].mean())
            if not runs_on and (last - first) / rate >= seconds / 2 and score >= LEAST_SCORE:
                start = round(max(gap.start_seconds, (origin + first) / rate), 3)
                stop = round(min(gap.stop_seconds, (origin + last) / rate), 3)
                events.append(
                    {"label": labels[label], "start_seconds": start, "stop_seconds": stop, "score": score}
                )
    return sorted(events, key=lambda event: event["start_seconds"])
