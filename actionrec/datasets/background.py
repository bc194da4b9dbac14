"""A class for what happens between the labelled segments."""

import itertools
import math
import statistics
from collections import defaultdict
from dataclasses import replace

from actionrec.datasets.clips import Clip, Dataset, Range, span
from actionrec.datasets.recordings import without

BACKGROUND = "background"
MIN_GAP_SECONDS = 0.5  # anything shorter is slack in the labelling, unless the segments are as brief
MAX_PIECES = 1000  # of one gap


def _gaps(segments: list[Clip], unannotated: list[Range], *, typical_seconds: float) -> list[Clip]:
    """Pieces of the gaps in one file, each with the group and split of the segment that follows it."""
    pieces = []
    covered = 0.0
    for segment in sorted(segments, key=span):
        start, stop = span(segment)
        for since, until in without([(covered, start)], unannotated):
            if (gap := until - since) < min(MIN_GAP_SECONDS, typical_seconds / 2):
                continue
            count = min(max(round(gap / typical_seconds), 1), MAX_PIECES)
            edges = [since + gap * index / count for index in range(count)] + [until]
            pieces += [
                replace(segment, label=BACKGROUND, start_seconds=first, stop_seconds=last, point_seconds=None)
                for first, last in itertools.pairwise(edges)
            ]
        covered = max(covered, stop)
    return pieces


def add_background(dataset: Dataset) -> Dataset:
    """Label the gaps before and between segments. What follows a file's last one may be unlabelled action."""
    by_file = defaultdict(list)
    for clip in dataset.clips:
        by_file[clip.path].append(clip)
    lengths = [stop - start for start, stop in map(span, dataset.clips) if math.isfinite(stop)]
    typical = statistics.median(lengths or [math.inf])
    added = []
    for path, segments in by_file.items():
        added += _gaps(segments, dataset.unannotated.get(path, []), typical_seconds=typical)
    if not added:
        return replace(dataset, notes=[*dataset.notes, "data.background is on, but the clips leave no gaps."])
    # A file now holds two classes, so it cannot be scored whole.
    return with_background_label(replace(dataset, clips=dataset.clips + added, score_whole_files=False))


def with_background_label(dataset: Dataset) -> Dataset:
    def extended(parts: dict[str, str]) -> dict[str, str]:
        return {BACKGROUND: BACKGROUND} | parts if parts else parts

    labels = list(dict.fromkeys([*dataset.labels, BACKGROUND]))
    return replace(dataset, labels=labels, verbs=extended(dataset.verbs), nouns=extended(dataset.nouns))
