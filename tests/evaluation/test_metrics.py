import json
import math
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.datasets.clips import Clip, Dataset
from actionrec.errors import ActionrecError
from actionrec.evaluation import metrics
from actionrec.evaluation.metrics import Predictions, Result, doubt, summarize
from tests.support.predictions import guessed, scored


def test_a_worked_example():
    predictions = scored("aaab", [[0.5, 0.25, 0.25], [0.5, 0.5, 0], [1, 0, 0], [0.5, 0.25, 0.25]], "abc")
    summary = summarize(predictions)
    assert (summary["top1"], summary["top5"], summary["count"]) == (0.5, 1, 4)
    assert summary["mean_class_accuracy"] == pytest.approx(1 / 3)
    assert summary["loss"] == pytest.approx(math.log(2))


def test_the_interval_matches_published_values():
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion".
    assert metrics.wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert metrics.wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


@pytest.mark.parametrize(("label", "row"), [("other", [0, 1]), ("a", [0, 0]), ("a", [1, math.nan])])
def test_unknown_labels_and_missing_scores_are_wrong_even_with_two_classes(label, row):
    predictions = scored([label], [row], "ab", verbs={"a": "cut", "b": "cut"})
    summary = summarize(predictions)
    assert summary["top1"] == summary["top5"] == summary["mean_top5_recall"] == summary["verb_top5"] == 0
    assert 20 < summary["loss"] < math.inf


@given(st.integers(0, 2**32), st.integers(1, 9))
def test_ranks_and_guesses_agree_with_sorting_when_ties_abound(seed, classes):
    rng = np.random.default_rng(seed)
    labels = [f"c{i}" for i in range(classes)]
    truth, scores = rng.integers(classes + 1, size=12), rng.integers(3, size=(12, classes))
    predictions = scored([f"c{i}" for i in truth], scores, labels)
    orders = [
        sorted(range(classes), key=lambda k: (-row[k], k == true)) if row.any() else [-1] * classes
        for row, true in zip(scores, truth, strict=True)
    ]
    assert predictions.guesses.tolist() == [order[:5] for order in orders]
    for top in (1, 5):
        hits = [true in order[:top] for true, order in zip(truth, orders, strict=True)]
        assert summarize(predictions)[f"top{top}"] == np.mean(hits)


def test_verbs_and_nouns_sum_their_actions():
    labels = ["cut bread", "wash pan", "cut onion"]
    verbs, nouns = ({label: label.split()[i] for label in labels} for i in (0, 1))
    summary = summarize(scored(["cut bread"], [[0.3, 0.4, 0.3]], labels, verbs=verbs, nouns=nouns))
    assert (summary["top1"], summary["verb_top1"], summary["noun_top1"]) == (0, 1, 0)


def test_mean_recall_covers_the_many_shot_classes_present():
    rows = [[7, 6, 5, 4, 3, 2, 1]] * 4
    assert summarize(scored("aafg", rows, "abcdefg"))["mean_top5_recall"] == pytest.approx(1 / 3)
    assert summarize(scored("aafg", rows, "abcdefg", many_shot=frozenset("abg")))["mean_top5_recall"] == 0.5
    assert "mean_top5_recall" not in summarize(scored("aafg", rows, "abcdefg", many_shot=frozenset("b")))


def test_verb_and_noun_recall_cover_their_own_many_shot_classes():
    parts = {label: label.upper() for label in "abcdefg"}
    fields = {"many_shot_verbs": frozenset("AG"), "many_shot_nouns": frozenset("FG")}
    summary = summarize(
        scored("aafg", [[7, 6, 5, 4, 3, 2, 1]] * 4, "abcdefg", verbs=parts, nouns=parts, **fields)
    )
    assert (summary["verb_mean_top5_recall"], summary["noun_mean_top5_recall"]) == (0.5, 0)
    assert summary["verb_top5"] == summary["noun_top5"] == 0.5


def test_the_headline_is_one_of_the_horizons():
    predictions = scored("a", [[[0, 1], [1, 0], [0, 1]]], "ab", horizons=(2, 1, 0.25), headline=1)
    summary = summarize(predictions)
    assert [summary[f"top1{at}"] for at in ("_at_2.00s", "_at_1.00s", "_at_0.25s", "")] == [0, 1, 0, 1]
    assert metrics.predictions_table(predictions)["scores"].to_pylist() == [[1, 0]]


def test_results_by_class_group_and_subset():
    clips = [
        Clip("/1", "a", group="ann", subsets=("in/out (d1)", "day")),
        Clip("/2", "a", group="bob", subsets=("day",)),
        Clip("/3", "b"),
    ]
    predictions = guessed(clips, "abb", "abc")
    assert metrics.per_class(predictions) == [Result("a", 2, 1, 0.5, 1), Result("b", 1, 1, 1, 1)]
    assert [(r.name, r.top1) for r in metrics.per_group(predictions)] == [("ann", 1), ("bob", 0)]
    summary = summarize(predictions)
    assert summary["top1_subset_day"] == 0.5
    assert all(re.fullmatch(r"[\w.-]+", key) for key in summary)


def test_the_table_survives_parquet(tmp_path):
    clips = [Clip("/v.mp4", "走", start_seconds=1, stop_seconds=2.5), Clip("/w.mp4", "b")]
    pq.write_table(metrics.predictions_table(scored(clips, [[0.25, 0.75], [0, 0]], "b走")), tmp_path / "p")
    table = pq.read_table(tmp_path / "p")
    first, second = table.to_pylist()
    assert json.loads(table.schema.metadata[b"labels"]) == ["b", "走"]
    assert (first["stop_seconds"], first["predicted"], first["confidence"]) == (2.5, "走", 0.75)
    assert (first["top5_labels"], first["top5_scores"]) == (["走", "b"], [0.75, 0.25])
    assert (first["scores"], first["correct"]) == ([0.25, 0.75], True)
    assert (second["predicted"], second["confidence"], second["top5_labels"]) == (None, None, [])


def test_no_clips_and_wrong_shapes_are_refused():
    with pytest.raises(ActionrecError, match="no clips"):
        Predictions(Dataset([], ["a"]), np.zeros((0, 1, 1)))
    with pytest.raises(ValueError, match="horizons"):
        scored("a", [[1, 0]], "ab", horizons=(1, 0.5))


def test_working_memory_is_a_fraction_of_the_scores():
    labels = [f"c{i}" for i in range(1000)]
    scores = np.random.default_rng(0).random((1000, 8, 1000), np.float32)
    scores[np.arange(500), :, np.arange(500)] = 2
    scores[np.arange(500, 1000), :, np.arange(500, 1000)] = 0
    verbs = {label: label[-1] for label in labels}
    predictions = scored(labels, scores, labels, horizons=tuple(range(8, 0, -1)), verbs=verbs)
    tracemalloc.start()
    summary = summarize(predictions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary["top1"] == 0.5
    assert peak < scores.nbytes / 4


def test_a_subset_has_its_own_mean_recall_at_the_headline_horizon():
    labels = list("abcdefg")
    clips = [Clip(f"/{n}", label, subsets=("tail",) * (n > 0)) for n, label in enumerate("gaaag")]
    falling = np.arange(7, 0, -1, dtype=np.float32) / 28
    scores = np.tile([falling, falling[::-1]], (5, 1, 1))
    verbs = {label: "take" if label in "ag" else label for label in labels}
    summary = summarize(metrics.Predictions(Dataset(clips, labels, verbs), scores, (1, 0.5), headline=0))
    assert summary["top1_subset_tail"] == 0.75
    assert summary["mean_top5_recall_subset_tail"] == pytest.approx(0.5)
    assert summary["verb_mean_top5_recall_subset_tail"] == pytest.approx(1)


def test_calibration_error_weighs_each_bin_by_its_clips():
    sure, unsure = [[0.9, 0.1]] * 4, [[0.45, 0.55]] * 2
    summary = summarize(scored("aaabbb", sure + unsure, "ab"))
    assert summary["calibration_error"] == pytest.approx((4 * abs(0.9 - 0.75) + 2 * abs(0.55 - 1)) / 6)
    assert summarize(guessed("ab", "ab", "ab"))["calibration_error"] == 0


def test_a_model_is_doubted_until_it_clearly_beats_the_commonest_class():
    truth = "a" * 14 + "b" * 6
    assert summarize(guessed(truth, truth, "ab"))["chance"] == 0.7
    assert "no better than chance: it gets 70.0% of 20 clips" in doubt(guessed(truth, "a" * 20, "ab"))
    assert "not clearly better than chance" in doubt(guessed(truth, "a" * 19 + "b", "ab"))
    assert doubt(guessed(truth, truth, "ab")) is None


def test_labels_that_overlap_are_not_rivals():
    clips = [
        Clip("/1", "walk"),
        Clip("/1", "wave"),
        Clip("/2", "sit", None, None, 0, 9),
        Clip("/2", "wave", None, None, 1, 2),
    ]
    rows = [[0.9, 0.6, 0.1], [0.9, 0.6, 0.1], [0.1, 0.7, 0.5], [0.1, 0.8, 0.9]]
    rivals = scored(clips, rows, ["walk", "wave", "sit"])
    overlapping = replace(rivals, overlapping=True)

    assert rivals.correct.tolist() == [True, False, False, False]
    # One second of waving does not make the nine of sitting a wave.
    assert overlapping.correct.tolist() == [True, True, False, True]
    assert overlapping.predicted == ["walk", "wave", "wave", "wave"]
    assert summarize(overlapping)["mean_average_precision"] == pytest.approx((1 + (1 + 2 / 3) / 2 + 1) / 3)
    assert "mean_average_precision" not in summarize(rivals)
