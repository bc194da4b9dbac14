"""Clips that have several labels at once, and ranking each label on its own."""

import math

import numpy as np

from actionrec.datasets.clips import Clip, Dataset, span
from actionrec.datasets.recordings import by_path


def labels_held(dataset: Dataset) -> np.ndarray:
    """(N, K) each clip's own label, and those of the rows that cover more than half of it."""
    place = {label: index for index, label in enumerate(dataset.labels)}
    of_clip: dict[Clip, list[int]] = {}
    for clips in by_path(dataset.clips).values():
        starts, stops = np.array([span(clip) for clip in clips]).T
        for clip, start, stop in zip(clips, starts, stops, strict=True):
            shared = np.minimum(stops, stop) - np.maximum(starts, start)
            covering = np.flatnonzero((shared > (stop - start) / 2) | (shared == math.inf))
            of_clip[clip] = [place[clips[index].label] for index in covering if clips[index].label in place]
    held = np.zeros((len(dataset.clips), len(place)), bool)
    for row, clip in enumerate(dataset.clips):
        held[row, of_clip[clip]] = True
    return held


def average_precision(scores: np.ndarray, hits: np.ndarray, *, wanted: int) -> float:
    """Of `wanted` true items, `hits` marks those among the scored ones. In a tie, a hit comes last.

    Precision is interpolated, as in ActivityNet's evaluation.
    """
    hits = hits[np.lexsort((hits, -scores))]
    precision = np.maximum.accumulate((hits.cumsum() / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(precision[hits].sum() / wanted)


def mean_average_precision(clips: list[Clip], scores: np.ndarray, held: np.ndarray) -> float:
    """Over the labels that `held` has. Both arrays are (N, K), and the rows of one stretch count once."""
    rows = list({(clip.path, span(clip)): row for row, clip in enumerate(clips)}.values())
    columns = zip(scores[rows].T, held[rows].T, strict=True)
    averages = [average_precision(each, hits, wanted=hits.sum()) for each, hits in columns if hits.any()]
    return float(np.mean(averages or [0.0]))
