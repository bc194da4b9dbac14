"""How well timelines agree with the annotations of their recordings.

Frame accuracy, edit score and segment F1 are those of Lea et al., "Temporal Convolutional Networks for Action
Segmentation and Detection" (2017), as Abu Farha and Gall report them for MS-TCN (2019). They are worked out
in seconds, so no frame rate enters. Background counts in frame accuracy, but is never a segment.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from actionrec.datasets import BACKGROUND
from actionrec.evaluation.overlaps import average_precision

OVERLAPS = {"f1_10": 0.1, "f1_25": 0.25, "f1_50": 0.5}
FIGURES = ("frame_accuracy", "edit", *OVERLAPS)
POINT_REACH_SECONDS = 1.5  # a segment finds a point event if all of it lies this near
MISSED_POINT_SECONDS = 0.5  # the time that counts as wrong when none does
SLACK_SECONDS = 6e-4  # a timeline's times are rounded to milliseconds

Stretch = tuple[float, float]
"""A start and a stop in seconds."""


class Segment(NamedTuple):
    """A point event stops where it starts. The fields are the keys of a timeline's segments."""

    start_seconds: float
    stop_seconds: float
    label: str
    score: float = 1.0

    @property
    def seconds(self) -> float:
        return self.stop_seconds - self.start_seconds


@dataclass(frozen=True)
class Recording:
    path: str
    truth: Sequence[Segment]
    predicted: Sequence[Segment] = ()
    stretches: Sequence[Stretch] | None = None
    """The time that is scored, in order. None is from the start to the end of the last annotation."""

    @cached_property
    def scored(self) -> list[Stretch]:
        return annotated_time(self.truth) if self.stretches is None else list(self.stretches)

    @cached_property
    def found(self) -> list[Segment]:
        """The predicted segments within the scored time, in order."""
        return _within(_joined(self.predicted), self.scored)

    @cached_property
    def wanted(self) -> list[Segment]:
        """The true segments within the scored time, in order, with a length given to each point event."""
        return _with_points_placed(_within(_joined(self.truth), self.scored), self.found)


def annotated_time(
    truth: Iterable[Segment], *, start_seconds: float = 0.0, unannotated: Iterable[Stretch] = ()
) -> list[Stretch]:
    """From `start_seconds` to the end of the last annotation, without the `unannotated` stretches."""
    end = max((each.stop_seconds + (0 if each.seconds else POINT_REACH_SECONDS) for each in truth), default=0)
    stretches = []
    for start, stop in [*sorted(unannotated), (end, end)]:
        if min(start, end) > start_seconds:
            stretches.append((start_seconds, min(start, end)))
        start_seconds = max(start_seconds, stop)
    return stretches


def summarize_timelines(recordings: Sequence[Recording]) -> dict[str, Any]:
    """`frame_accuracy`, `edit`, `f1_10`, `f1_25` and `f1_50`, in 0..1.

    The edit score is a mean over recordings, and the others pool them. Where true labels overlap, a moment
    is right if it has all of its labels and no other, and `mean_average_precision` (of segments, at an
    overlap of one half) and `f1_50_by_label` are added.
    """
    right, total = np.sum([_seconds_right(each) for each in recordings], axis=0)
    summary: dict[str, Any] = {
        "frame_accuracy": float(right / total) if total else 0.0,
        "edit": float(np.mean([_edit_score(each) for each in recordings])),
    }
    for name, overlap in OVERLAPS.items():
        summary[name] = Tally(*np.sum([(0, 0, 0), *tally_by_label(recordings, overlap).values()], axis=0)).f1
    if any(_has_overlaps(each.truth) for each in recordings):
        summary["mean_average_precision"] = _mean_average_precision(recordings)
        summary["f1_50_by_label"] = {label: each.f1 for label, each in tally_by_label(recordings).items()}
    return summary


def plain_figures(summary: dict[str, Any]) -> dict[str, float]:
    """A summary without its figures by label."""
    return {name: value for name, value in summary.items() if isinstance(value, float)}


class Tally(NamedTuple):
    """Numbers of segments."""

    hits: int
    wanted: int
    found: int

    @property
    def f1(self) -> float:
        return float(2 * self.hits / (self.wanted + self.found)) if self.wanted + self.found else 1.0


def tally_by_label(recordings: Sequence[Recording], overlap: float = OVERLAPS["f1_50"]) -> dict[str, Tally]:
    """A hit is a true segment that a predicted one of its label meets by `overlap` of their union."""
    hits = Counter(found.label for each in recordings for found, hit in _matches(each, overlap) if hit)
    wanted = Counter(segment.label for each in recordings for segment in each.wanted)
    found = Counter(segment.label for each in recordings for segment in each.found)
    return {label: Tally(hits[label], wanted[label], found[label]) for label in sorted(wanted | found)}


def _by_label(segments: Iterable[Segment]) -> dict[str, list[Segment]]:
    by_label = defaultdict(list)
    for segment in segments:
        by_label[segment.label].append(segment)
    return by_label


def _joined(segments: Iterable[Segment]) -> list[Segment]:
    """Without background. Segments of one label that touch are one, as they are in a label for each frame."""
    joined: list[Segment] = []
    for same in _by_label(sorted(each for each in segments if each.label != BACKGROUND)).values():
        runs: list[Segment] = []
        for each in (each for each in same if each.seconds):
            if runs and each.start_seconds <= runs[-1].stop_seconds + SLACK_SECONDS:
                runs[-1] = runs[-1]._replace(stop_seconds=max(runs[-1].stop_seconds, each.stop_seconds))
            else:
                runs.append(each)
        joined += [*runs, *{each for each in same if not each.seconds}]
    return joined


def _within(segments: Iterable[Segment], stretches: Sequence[Stretch]) -> list[Segment]:
    pieces, stops = [], [stop for _, stop in stretches]
    for each in segments:
        for index in range(bisect.bisect_right(stops, each.start_seconds), len(stretches)):
            start, stop = stretches[index]
            if start > each.stop_seconds:
                break
            piece = Segment(max(start, each.start_seconds), min(stop, each.stop_seconds), *each[2:])
            if piece == each or piece.seconds > SLACK_SECONDS:
                pieces.append(piece)
    return sorted(pieces)


def _with_points_placed(truth: list[Segment], found: list[Segment]) -> list[Segment]:
    """A point event becomes the first unclaimed segment that finds it, or else a short one around it."""
    placed, unclaimed = [], _by_label(found)
    for each in truth:
        if not each.seconds:
            at, same = each.start_seconds, unclaimed[each.label]
            first = bisect.bisect_left(same, (at - POINT_REACH_SECONDS,))
            if first < len(same) and same[first].stop_seconds <= at + POINT_REACH_SECONDS:
                each = same.pop(first)
            else:
                each = Segment(at - MISSED_POINT_SECONDS / 2, at + MISSED_POINT_SECONDS / 2, each.label)
        placed.append(each)
    return sorted(placed)


def _has_overlaps(truth: Iterable[Segment]) -> bool:
    """Whether two labels share more than half of the shorter one's time. Less is a loose boundary."""
    ordered = sorted(each for each in _joined(truth) if each.seconds)
    return any(
        min(one.stop_seconds, next_.stop_seconds) - next_.start_seconds > min(one.seconds, next_.seconds) / 2
        for one, next_ in itertools.pairwise(ordered)
    )


def _seconds_right(recording: Recording) -> tuple[float, float]:
    """The scored time in which the predicted labels are the true ones, and all the scored time."""
    wanted, found = _by_label(recording.wanted), _by_label(recording.found)
    spans = [each[:2] for each in (*recording.scored, *recording.wanted, *recording.found)]
    edges = np.unique(np.array(spans, float))
    middles, lengths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)

    def covered(by: Sequence[Segment] | Sequence[Stretch]) -> np.ndarray:
        starts, stops = np.sort(np.array([each[:2] for each in by], float).reshape(-1, 2), axis=0).T
        return np.searchsorted(starts, middles) > np.searchsorted(stops, middles)

    scored = right = covered(recording.scored)
    for label in {*wanted, *found}:
        right = right & (covered(wanted[label]) == covered(found[label]))
    return lengths[right].sum(), lengths[scored].sum()


def _edit_score(recording: Recording) -> float:
    """One less the Levenshtein distance between the two orders of labels, as a share of the longer."""
    wanted = np.array([each.label for each in recording.wanted], object)
    row = places = np.arange(len(wanted) + 1)
    for done, each in enumerate(recording.found, start=1):
        row = np.append(done, np.minimum(row[1:] + 1, row[:-1] + (wanted != each.label)))
        row = np.minimum.accumulate(row - places) + places  # insertions, each costing one more
    return 1 - row[-1] / max(len(wanted), len(recording.found), 1)


def _matches(recording: Recording, overlap: float) -> list[tuple[Segment, bool]]:
    """Each predicted segment, surest first, and whether it is the first to find its nearest true one."""
    spans = {
        key: np.array([each[:2] for each in same]).T for key, same in _by_label(recording.wanted).items()
    }
    matches, taken = [], set()
    for each in sorted(recording.found, key=lambda each: -each.score):
        hit = False
        if each.label in spans:
            starts, stops = spans[each.label]
            shared = np.minimum(stops, each.stop_seconds) - np.maximum(starts, each.start_seconds)
            shares = shared / (np.maximum(stops, each.stop_seconds) - np.minimum(starts, each.start_seconds))
            nearest = each.label, int(shares.argmax())
            if hit := bool(shares.max() >= overlap - 1e-9 and nearest not in taken):
                taken.add(nearest)
        matches.append((each, hit))
    return matches


def _mean_average_precision(recordings: Sequence[Recording]) -> float:
    found = defaultdict(list)
    for each in recordings:
        for segment, hit in _matches(each, OVERLAPS["f1_50"]):
            found[segment.label].append((segment.score, hit))
    averages = []
    for label, count in Counter(segment.label for each in recordings for segment in each.wanted).items():
        scores, hits = np.reshape(found[label], (-1, 2)).T
        averages.append(average_precision(scores, hits > 0, wanted=count))
    return float(np.mean(averages or [0.0]))
