import json
from dataclasses import replace

import numpy as np
import pytest

from actionrec.evaluation.gate import judge, paired_interval
from actionrec.evaluation.timelines import Recording, Segment
from tests.support.predictions import guessed


def verdict(truth, challenger, champion, *, labels=("abc", "abc"), min_accuracy=0.5):
    """Judge two strings of guesses, a letter for each clip."""
    ours = guessed(truth, challenger, labels[0])
    theirs = champion and guessed(truth, champion, labels[1])
    result = judge(ours, theirs, min_accuracy=min_accuracy, max_class_drop=0.2)
    assert json.loads(json.dumps(result.evidence, allow_nan=False)) == result.evidence
    assert type(result.passed) is bool
    return result


def test_a_first_model_needs_only_the_minimum():
    assert verdict("aabb", "aaaa", None).passed
    refused = verdict("aabb", "aaaa", None, min_accuracy=0.51)
    assert not refused.passed
    assert "50.0% on 4 clips is below the minimum of 51.0%" in refused.reason


@pytest.mark.parametrize(("guesses", "passed"), [("aabbcc", True), ("abbbcc", True), ("abbacc", False)])
def test_a_challenger_must_be_no_worse_whatever_the_label_order(guesses, passed):
    assert verdict("aabbcc", guesses, "aabbca", labels=("cba", "abc")).passed == passed


def test_beating_the_champion_does_not_excuse_the_minimum():
    assert not verdict("aabbcc", "abaaaa", "bbaaaa").passed


def test_the_difference_is_paired():
    result = verdict("a" * 10, "aaaaaaaabb", "bbbaaaaaab")
    found = result.evidence["comparison"]
    assert (found["gained"], found["lost"], found["difference"]) == (3, 1, 0.2)
    assert "80.0% against 60.0%: +20.0 points, 95% interval -18.6 to +52.0" in result.reason


@pytest.mark.parametrize("count", [20, 200])
def test_the_paired_interval_covers_the_truth(count):
    draws = np.random.default_rng(0).multinomial(count, [0.15, 0.05, 0.8], size=2000)
    intervals = [paired_interval(gained=gained, lost=lost, count=count) for gained, lost, _ in draws]
    assert 0.93 < np.mean([low <= 0.1 <= high for low, high in intervals]) < 0.98


@pytest.mark.parametrize(
    ("size", "lost", "passed"), [(1, 1, True), (2, 2, False), (3, 1, True), (50, 10, True), (50, 11, False)]
)
def test_a_collapsing_class_is_refused_despite_a_better_total(size, lost, passed):
    truth = "a" * size + "b" * 40
    result = verdict(truth, "b" * lost + truth[lost:], "a" * (size + 20) + "b" * 20)
    assert result.evidence["comparison"]["difference"] > 0
    assert result.passed == passed
    assert (f"'a' from {size} to {size - lost} right of {size}" in result.reason) != passed
    assert ("too few clips" in result.reason) == (size in (1, 3))


@pytest.mark.parametrize(("lost", "passed"), [(3, True), (6, False)])
def test_many_classes_allow_for_more_luck_but_not_for_losing_a_class(lost, passed):
    labels = [f"c{i}" for i in range(100)]
    truth = [label for label in labels for _ in range(6)]
    challenger, champion = ["c1"] * lost + truth[lost:], truth[:-12] + ["c0"] * 12
    assert verdict(truth, challenger, champion, labels=(labels, labels)).passed == passed


def test_a_lost_class_is_named_even_if_no_clip_has_it():
    result = verdict("ab", "ab", "aa", labels=("ab", "abc"))
    assert not result.passed
    assert "cannot predict 'c'" in result.reason


def test_clips_of_new_classes_do_not_count_against_the_champion():
    result = verdict("aabbcccc", "acbbcccc", "aabbaaaa", labels=("abc", "ab"))
    assert not result.passed
    assert "on the 4 clips of the classes they share (new: 'c')" in result.reason
    assert verdict("aabbcccc", "aabbccca", "aabbaaaa", labels=("abc", "ab")).passed


def test_models_that_cannot_be_compared_are_refused():
    assert not verdict("cc", "cc", "aa", labels=("abc", "ab")).passed
    limits = {"min_accuracy": 0, "max_class_drop": 1}
    result = judge(
        guessed("a", "a", "ab", horizons=(0.25,)), guessed("a", "a", "ab", horizons=(1,)), **limits
    )
    assert not result.passed
    assert "by 0.25 s" in result.reason
    with pytest.raises(ValueError, match="same clips"):
        judge(guessed("ab", "ab", "ab"), guessed("ba", "ba", "ab"), **limits)


def test_timelines_decide_between_models_that_have_them():
    truth = [Segment(0, 4, "a"), Segment(4, 8, "b"), Segment(8, 9, "c")]
    flickering = [Segment(at, at + 1, "ab"[at % 2]) for at in range(8)]

    def model(guesses, timeline, labels="ab"):
        return replace(guessed("aaabbb", guesses, labels), recordings=(Recording("", truth, timeline),))

    steady, sharp = model("aaabba", truth[:2]), model("aaabbb", flickering)
    limits = {"min_accuracy": 0.5, "max_class_drop": 1}
    assert judge(steady, sharp, **limits).passed
    refused = judge(sharp, steady, **limits)
    assert not refused.passed
    assert "F1@50 0.0% against 100.0%" in refused.reason
    assert json.dumps(refused.evidence, allow_nan=False)
    # Finding a class that the champion lacks does not make up for losing one that it has.
    assert not judge(model("aaabbb", [truth[0], truth[2]], "abc"), steady, **limits).passed
