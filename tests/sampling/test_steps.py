import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.recipe import load_recipe
from actionrec.recipe.inputs import Input
from actionrec.sampling.timing import (
    NO_HISTORY,
    Span,
    choose_steps,
    clip_steps,
    count_views,
    history_steps,
    needed_steps,
    why_unusable,
)


def spec(kind="frames", fps=10, **sample):
    return Input(extract={"kind": kind, "fps": fps}, sample=sample)


def steps(spec, length, span=None, view=0):
    return choose_steps(span or Span(), spec, length=length, rng=None, view=view)[:, 0].tolist()


def test_testing_takes_the_centre_of_each_segment():
    assert steps(spec(steps=4), 40) == [5, 15, 25, 35]
    assert steps(spec(steps=4, test_steps=2), 40, Span(1, 3)) == [15, 25]


@pytest.mark.parametrize("frames", [1, 5, 24, 25, 26, 97])
def test_even_steps_are_lstas(frames):
    expected = np.floor(np.linspace(1, frames, 25) + 1e-9).astype(int) - 1
    assert steps(spec(mode="even", steps=25), frames) == expected.tolist()


def test_windows_tile_a_clip_and_the_last_one_loops():
    windows = spec(mode="window", steps=4)
    assert count_views(Span(), windows, length=10) == 3
    assert [steps(windows, 10, view=view) for view in range(3)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 8, 9]]
    assert steps(spec(mode="window", steps=6, keep="odd"), 10) == [0, 2, 4]
    assert steps(spec(mode="window", steps=6, keep="even"), 10) == [1, 3, 5]
    assert steps(spec(mode="window", steps=4, max_windows=2), 400, view=1) == [200, 201, 202, 203]


def test_a_flow_stack_stays_inside_its_segment():
    chosen = choose_steps(Span(1, 2), spec("flow", mode="even", steps=2, stack=5), length=100, rng=None)
    assert chosen.tolist() == [[10, 11, 12, 13, 14], [14, 15, 16, 17, 18]]


@given(
    st.sampled_from(["segments", "even", "window"]),
    st.sampled_from([("frames", 1), ("flow", 1), ("flow", 5)]),
    st.sampled_from([1, 5, 29.97]),
    st.integers(1, 12),
    st.integers(1, 3),
    st.integers(0, 90),
    st.tuples(st.floats(0, 5), st.none() | st.floats(0.001, 5)),
)
def test_every_sample_is_inside_the_clip_and_was_ingested(mode, kind, fps, count, stride, length, times):
    each = spec(kind[0], fps, mode=mode, steps=count, stack=kind[1], stride=stride)
    span = Span(times[0], times[1] and times[0] + times[1])
    if why_unusable(span, each, length=length):
        assert (span.start_seconds + 1e-5) * fps >= length
        return
    clip, (needed,) = clip_steps(span, each, length=length), needed_steps(span, each)
    draws = [(None, view) for view in range(count_views(span, each, length=length))]
    for rng, view in [*draws, (np.random.default_rng(length), 0)]:
        chosen = choose_steps(span, each, length=length, rng=rng, view=view)
        assert chosen.shape == (count, kind[1])
        assert all(step in clip and step in needed and step < length for step in chosen.ravel().tolist())


RULSTM = load_recipe("anticipation-epic55").inputs["rgb"]


def test_rulstms_frame_numbers():
    expected = [46, 54, 61, 69, 77, 84, 92, 99, 107, 114, 122, 129, 137, 144]
    assert history_steps(152 / 30, RULSTM).tolist() == expected
    assert history_steps(24 / 30, RULSTM).tolist() == [1] * 12 + [9, 16]
    assert why_unusable(Span(8 / 30), RULSTM, length=1000) == NO_HISTORY


def test_rulstm_discards_as_many_epic55_samples_as_published(real_data):
    for name, discarded in (("training", 21), ("validation", 7)):
        starts = np.loadtxt(real_data / f"annotations/rulstm/ek55/{name}.csv", delimiter=",", usecols=2)
        assert sum(not len(history_steps(start / 30, RULSTM)) for start in starts) == discarded


@given(st.floats(0, 100), st.sampled_from([(1, 1), (4, 0.25), (10, 0.3), (30, 0.25)]))
def test_a_history_ends_a_step_before_the_action(start, rates):
    fps, step_seconds = rates
    chosen = history_steps(start, spec("arrays", fps, mode="history", step_seconds=step_seconds))
    assert (np.diff(chosen) >= 0).all()
    if start > step_seconds:
        assert 0 <= start - step_seconds - chosen[-1] / fps + 2e-6 <= 1 / fps + 2e-6


@pytest.mark.parametrize("fps", [20, 30, 60])
def test_a_history_of_the_users_own_features_ends_exactly_a_step_before_the_action(fps):
    each = spec("arrays", fps, mode="history", step_seconds=0.5)
    frames = range(fps, fps + 1000)
    assert [history_steps(frame / fps, each)[-1] for frame in frames] == [n - fps // 2 for n in frames]
