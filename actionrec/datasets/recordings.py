"""The time in recordings: what is annotated, where point events lie, and which split each part is in."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from actionrec.datasets.clips import Clip, Dataset, Range, Split, span

NOT_ANNOTATED = re.compile(r"(not|un)[ _-]?annotated", re.IGNORECASE)
POINT_SECONDS = 0.5
"""How long a point event is taken to last."""
MARGIN_SECONDS = 2.0
"""The time that no split gets where two splits meet in one recording."""


def merged(ranges: Iterable[Range]) -> list[Range]:
    """The same time as ordered ranges that neither overlap nor touch."""
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], stop))
        else:
            joined.append((start, stop))
    return joined


def without(ranges: Iterable[Range], holes: Iterable[Range]) -> list[Range]:
    """What is left of `ranges` when `holes` are cut out."""
    left, holes = [], merged(holes)
    for start, stop in ranges:
        for hole_start, hole_stop in holes:
            if hole_start < stop and start < hole_stop:
                left.append((start, hole_start))
                start = hole_stop
        left.append((start, stop))
    return [(start, stop) for start, stop in left if start < stop]


def by_path(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    """Each file's clips, in order of time."""
    found = defaultdict(list)
    for clip in clips:
        found[clip.path].append(clip)
    return {path: sorted(its, key=span) for path, its in found.items()}


def has_recordings(dataset: Dataset) -> bool:
    """Whether most clips are segments that share their file with others.

    One range in each file only trims it, as in Kinetics, and KTH's ranges are parts of one clip.
    """
    timed = Counter(clip.path for clip in dataset.clips if span(clip) != (0, math.inf))
    return not dataset.score_whole_files and 2 * sum(n for n in timed.values() if n > 1) > len(dataset.clips)


def has_several_labels(dataset: Dataset) -> bool:
    """Whether clips are given more than one label too often for that to be a slip."""
    labels = Counter((path, times) for path, times, _ in {(c.path, span(c), c.label) for c in dataset.clips})
    return sum(count > 1 for count in labels.values()) >= max(2, len(labels) / 100)


def annotated_ranges(dataset: Dataset, path: str, split: Split | None = None) -> list[Range]:
    """The time of one recording that `split` may learn from or be scored on, gaps included.

    It leaves out what is marked as not annotated and, where the recording is divided, the other splits' time
    and the margins. A recording that is not divided belongs to the split of its clips, whatever `split` is.
    None asks for the whole recording. The last range may stop at infinity.
    """
    whole = [(0.0, math.inf)]
    own = dataset.divided[path].get(split, []) if split and path in dataset.divided else whole
    return without(own, dataset.unannotated.get(path, []))


def set_aside_unannotated(dataset: Dataset) -> Dataset:
    """Turn the rows labelled "not annotated" into `Dataset.unannotated`."""
    marks = {label for label in dataset.labels if NOT_ANNOTATED.fullmatch(label)}
    if not marks:
        return dataset
    clips = [clip for clip in dataset.clips if clip.label not in marks]
    marked, labelled = by_path(clip for clip in dataset.clips if clip.label in marks), by_path(clips)
    # A labelled row within such a range still holds.
    unannotated = {
        path: without(merged(map(span, rows)), map(span, labelled.get(path, [])))
        for path, rows in marked.items()
    }
    labels = [label for label in dataset.labels if label not in marks]
    return replace(dataset, clips=clips, labels=labels, unannotated=unannotated)


def widen_points(dataset: Dataset) -> Dataset:
    """Give each point event a length around its moment, so that no recipe meets an empty segment.

    Events of one label that follow quickly get less, which leaves a third of the time between them free.
    """
    moments = defaultdict(set)
    for clip in dataset.clips:
        if clip.start_seconds is not None and clip.start_seconds == clip.stop_seconds:
            moments[clip.path, clip.label].add(clip.start_seconds)
    around = {}
    for key, times in moments.items():
        ordered = [-math.inf, *sorted(times), math.inf]
        for before, at, after in zip(ordered, ordered[1:], ordered[2:], strict=False):
            start = max(0.0, at - min(POINT_SECONDS / 2, (at - before) / 3))
            around[*key, (at, at)] = start, at + min(POINT_SECONDS / 2, (after - at) / 3)

    def widened(clip: Clip) -> Clip:
        if not (times := around.get((clip.path, clip.label, span(clip)))):
            return clip
        return replace(clip, start_seconds=times[0], stop_seconds=times[1], point_seconds=clip.start_seconds)

    return replace(dataset, clips=list(map(widened, dataset.clips))) if around else dataset


def divide_recordings(dataset: Dataset) -> Dataset:
    """Fill in `Dataset.divided` from the splits of all of the clips. Call it again after changing them.

    Where two splits meet, they share the gap between their clips, less a margin in its middle. The time of a
    clip with no split goes to neither.
    """
    divided = {}
    for path, clips in by_path(dataset.clips).items():
        if len({clip.split for clip in clips}) == 1:
            continue
        shares: dict[Split, list[Range]] = defaultdict(list)
        runs = [list(run) for _, run in itertools.groupby(clips, key=lambda clip: clip.split)]
        stops = list(itertools.accumulate((max(span(clip)[1] for clip in run) for run in runs), max))
        starts = [span(run[0])[0] for run in runs]
        spare = [max(0.0, (b - a - MARGIN_SECONDS) / 2) for a, b in zip(stops, starts[1:], strict=False)]
        spare = [math.inf, *spare, math.inf]
        for index, run in enumerate(runs):
            if split := run[0].split:
                shares[split].append(
                    (max(0.0, starts[index] - spare[index]), stops[index] + spare[index + 1])
                )
        divided[path] = {split: merged(ranges) for split, ranges in shares.items()}
    return replace(dataset, divided=divided)
