import functools
import itertools

import numpy as np
import pytest

from actionrec.datasets import BACKGROUND
from actionrec.evaluation.timelines import Recording, Segment, annotated_time, summarize_timelines

PERFECT = dict.fromkeys(("frame_accuracy", "edit", "f1_10", "f1_25", "f1_50"), 1.0)


def runs_of(frames):
    runs, start = [], 0
    for label, run in itertools.groupby(frames):
        stop = start + len(list(run))
        runs += [] if label == BACKGROUND else [(label, set(range(start, stop)))]
        start = stop
    return runs


def distance(first, second):
    @functools.cache
    def between(i, j):
        if not (i and j):
            return i + j
        changed = between(i - 1, j - 1) + (first[i - 1] != second[j - 1])
        return min(changed, between(i - 1, j) + 1, between(i, j - 1) + 1)

    return between(len(first), len(second))


def by_frames(pairs):
    """The papers' definitions, on a label for each frame."""
    runs = [(runs_of(truth), runs_of(guess)) for truth, guess in pairs]
    orders = [([label for label, _ in truth], [label for label, _ in guess]) for truth, guess in runs]
    figures = {
        "frame_accuracy": np.mean([a == b for pair in pairs for a, b in zip(*pair, strict=True)]),
        "edit": np.mean([1 - distance(a, b) / max(len(a), len(b)) for a, b in orders]),
    }
    for percent in (10, 25, 50):
        hits = set()
        for number, (truth, guess) in enumerate(runs):
            for label, ours in guess:
                shares = [
                    (label == other) * len(ours & theirs) / len(ours | theirs) for other, theirs in truth
                ]
                if max(shares) >= percent / 100:
                    hits.add((number, np.argmax(shares)))
        precision, recall = (len(hits) / sum(len(pair[side]) for pair in runs) for side in (1, 0))
        figures[f"f1_{percent}"] = 2 * precision * recall / (precision + recall)
    return figures


@pytest.mark.parametrize("seed", range(20))
def test_the_figures_are_those_that_the_papers_get_from_frames(seed):
    rng, names = np.random.default_rng(seed), ["a", "b", "c", BACKGROUND]
    pairs = []
    for _ in range(3):
        truth = np.repeat(rng.choice(names, 15), rng.integers(1, 20, 15))
        guess = np.roll(truth, rng.integers(4))
        for start in rng.integers(len(truth), size=5):
            guess[start : start + rng.integers(1, 12)] = rng.choice(names)
        pairs.append((truth.tolist(), guess.tolist()))

    def segments(frames):
        return [Segment(at / 8, (at + 1) / 8, label) for at, label in enumerate(frames)]

    recordings = [Recording("", segments(truth), segments(guess)) for truth, guess in pairs]
    assert summarize_timelines(recordings) == pytest.approx(by_frames(pairs))


def test_time_that_is_not_annotated_is_not_scored():
    truth = [Segment(1, 2, "a"), Segment(10, 12, "b")]
    predicted = [*truth, Segment(5, 6, "a"), Segment(12, 30, "a")]
    stretches = annotated_time(truth, unannotated=[(4, 8), (5, 6), (40, 50)])

    assert stretches == [(0, 4), (8, 12)]
    assert summarize_timelines([Recording("", truth, predicted, stretches)]) == PERFECT
    unmarked = summarize_timelines([Recording("", truth, predicted)])
    assert (unmarked["frame_accuracy"], unmarked["f1_50"]) == pytest.approx((11 / 12, 0.8))


def test_an_empty_timeline_gets_only_the_background_right():
    figures = summarize_timelines([Recording("", [Segment(3, 4, "a")])])
    assert figures == dict.fromkeys(PERFECT, 0) | {"frame_accuracy": 0.75}


def test_a_point_event_is_found_once_by_a_short_segment_near_it():
    def figures(points, *predicted):
        truth = [Segment(at, at, "peck") for at in points]
        return summarize_timelines([Recording("", truth, [Segment(*each, "peck") for each in predicted])])

    assert figures([5, 9], (5.2, 5.6), (8.5, 9.5)) == PERFECT
    assert figures([5, 9], (5.2, 5.6), (2, 3))["f1_50"] == 0.5
    assert figures([5, 5.2], (4.8, 5.4))["f1_10"] == pytest.approx(2 / 3)
    assert figures([5], (0, 10))["f1_10"] == 0


def test_labels_that_overlap_are_each_scored():
    truth = [Segment(0, 10, "walk"), Segment(2, 4, "wave"), Segment(6, 8, "wave")]
    waves = [Segment(2, 4, "wave", 0.6), Segment(4.5, 5.5, "wave", 0.9)]
    figures = summarize_timelines([Recording("", truth, [Segment(0, 10, "walk"), *waves])])

    assert figures["f1_50_by_label"] == {"walk": 1, "wave": 0.5}
    assert figures["frame_accuracy"] == pytest.approx(0.7)
    assert figures["mean_average_precision"] == pytest.approx((1 + 0.25) / 2)
