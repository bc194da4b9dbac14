"""Which stored steps a model sees of a clip."""

import math
from typing import NamedTuple

import numpy as np

from actionrec.media.gaps import Gap, Gaps, describe_gaps, gaps_within, missing_seconds
from actionrec.recipe.inputs import Input, Sampling
from actionrec.sampling.gaps import gap_steps, is_within
from actionrec.store.step_ranges import END, difference, ranges_of

AHEAD_SECONDS, AHEAD_STEPS = 40, 40
"""How much of a recording is stored after a segment: the longer of these, which is all that a model sees."""


class Span(NamedTuple):
    """The part of a source to score. In anticipation, `start_seconds` is when the action begins."""

    start_seconds: float | None = None
    stop_seconds: float | None = None
    """Exclusive."""


def clip_steps(span: Span, spec: Input, *, length: int = END) -> range:
    """The steps within a clip, of a source that has `length`. Empty if the clip lies past the end."""
    fps = spec.extract.fps
    first = min((span.start_seconds or 0) * fps, END)
    start = math.ceil(first - 1e-6)
    stop = END if span.stop_seconds is None else math.ceil(min(span.stop_seconds * fps, END) - 1e-6)
    if spec.extract.gives == "flow" and stop != END:
        stop -= 1  # the last step's field leads out of the clip
    if stop <= start or start == length:  # it falls between two steps: take the one on screen
        start = math.floor(first + 1e-6)
        stop = start + 1
    return range(max(start, spec.extract.first_step), min(stop, length))


def falls_between_steps(span: Span, spec: Input) -> bool:
    """Whether a clip that is sampled by itself has no step inside it."""
    if spec.sample.mode in ("history", "recording") or span.stop_seconds is None:
        return False
    start, stop = (math.ceil(min((each or 0) * spec.extract.fps, END) - 1e-6) for each in span)
    return stop <= start < END


def intact_steps(span: Span, spec: Input, *, length: int, gaps: Gaps) -> list[range]:
    """The runs of a clip's steps that can be sampled. A window plays unbroken time, so it has the longest."""
    runs = difference([clip_steps(span, spec, length=length)], gap_steps(gaps, spec.extract))
    return [max(runs, key=len)] if runs and spec.sample.mode == "window" else runs


def _after_gaps(steps: np.ndarray, spec: Input, gaps: Gaps) -> np.ndarray:
    """A history with steps in a gap begins after it, as at the source's start. Empty if it ends in one."""
    absent = gap_steps(gaps, spec.extract)
    lost = [step for step in steps.tolist() if is_within(absent, step)]
    later = steps[steps > lost[-1]] if lost else steps
    return np.maximum(steps, later[0]) if len(later) else later


def history_steps(start_seconds: float, spec: Input) -> np.ndarray:
    """The steps before an action, oldest first. Empty if the source begins too late for any.

    Those before the source's start repeat the oldest that it has, as in RU-LSTM.
    """
    sample, fps = spec.sample, spec.extract.fps
    before = np.arange(sample.steps, 0, -1) * sample.step_seconds
    steps = np.floor((min(start_seconds, END / fps) - before) * fps + spec.extract.history_slack).astype(
        np.int64
    )
    valid = steps[steps >= spec.extract.first_step]
    return np.maximum(steps, valid[0]) if len(valid) else valid


def sparse_length(spec: Input, *, seconds: float | None) -> int | None:
    """How many steps a source of `seconds` has, if only some are stored, so that the store cannot tell."""
    if spec.sample.mode != "spread" or not seconds:
        return None
    return max(1, math.ceil((seconds - 1e-3) * spec.extract.fps))  # a frame's last millisecond has no step


def needed_steps(span: Span, spec: Input, *, seconds: float | None = None, gaps: Gaps = ()) -> list[range]:
    """Every step that any sample of the clip could use. `seconds` is the source's duration."""
    if length := sparse_length(spec, seconds=seconds):
        if not intact_steps(span, spec, length=length, gaps=gaps):
            return []
        return ranges_of(choose_steps(span, spec, length=length, rng=None, gaps=gaps).ravel().tolist())
    if spec.sample.mode == "history":
        return ranges_of(_after_gaps(history_steps(span.start_seconds or 0, spec), spec, gaps).tolist())
    steps, absent = clip_steps(span, spec), gap_steps(gaps, spec.extract)
    if spec.sample.mode == "recording":
        ahead = max(AHEAD_STEPS, math.ceil(AHEAD_SECONDS * spec.extract.fps))
        return difference([range(spec.extract.first_step, min(END, steps.stop + ahead))], absent)
    # One step earlier too, for a clip that begins after the source's last step but before its end.
    return difference([range(max(spec.extract.first_step, steps.start - 1), steps.stop)], absent)


def why_missing(span: Span, spec: Input, *, length: int, gaps: Gaps) -> str | None:
    """A clip must be mostly there. A recording's segment need not be, since its timeline is what counts."""
    if not gaps:
        return None
    start, step_seconds = span.start_seconds or 0.0, 1 / spec.extract.fps
    if spec.sample.mode == "history":
        steps = np.minimum(history_steps(start, spec), length - 1)
        if not len(steps) or len(_after_gaps(steps, spec, gaps)):
            return None
        last = steps[-1] * step_seconds
        return f"its history has {describe_gaps([min(gaps, key=lambda gap: _distance(gap, last))])}"
    stop = min(span.stop_seconds or math.inf, max(gaps[-1].stop_seconds, length * step_seconds))
    if start >= stop:
        return None
    if spec.sample.mode != "recording" and missing_seconds(gaps, start, stop) > (stop - start) / 2 + 1e-6:
        return f"most of it is missing: it has {describe_gaps(gaps_within(gaps, start, stop))}"
    if intact_steps(span, spec, length=length, gaps=gaps):
        return None
    return f"it has {describe_gaps([min(gaps, key=lambda gap: _distance(gap, start))])}"


def _distance(gap: Gap, seconds: float) -> float:
    return max(gap.start_seconds - seconds, seconds - gap.stop_seconds)


def why_unusable(span: Span, spec: Input, *, length: int, gaps: Gaps = ()) -> str | None:
    if reason := why_missing(span, spec, length=length, gaps=gaps):
        return reason
    if spec.sample.mode == "history":
        steps = history_steps(span.start_seconds or 0, spec)
        if not len(steps):
            return NO_HISTORY
        usable = bool(steps[-1] < length)
    else:
        usable = bool(clip_steps(span, spec, length=length))
    if usable:
        return None
    if span.start_seconds:
        return "the segment starts after the end of its file"
    is_flow = spec.extract.gives in ("flow", "motion")
    return "it has only one frame, so no flow" if is_flow else "it has no frames"


NO_HISTORY = "there is no history before the action (anticipation needs start_seconds)"


def count_views(span: Span, spec: Input, *, length: int, gaps: Gaps = ()) -> int:
    """How many test views a clip has."""
    if spec.sample.mode != "window":
        return 1
    windows = math.ceil(
        sum(map(len, intact_steps(span, spec, length=length, gaps=gaps))) / window_steps(spec.sample)
    )
    return min(windows, spec.sample.max_windows)


def window_steps(sample: Sampling) -> int:
    return sample.steps * sample.stride


def choose_steps(
    span: Span, spec: Input, *, length: int, rng: np.random.Generator | None, view: int = 0, gaps: Gaps = ()
) -> np.ndarray:
    """The (T, stack) steps of one sample: random with `rng`, and otherwise test view number `view`."""
    sample = spec.sample
    if sample.mode == "history":
        # Only a prediction's cut-off makes `length` bite: the steps after it repeat the last one seen.
        steps = np.minimum(history_steps(span.start_seconds or 0, spec), length - 1)
        return (_after_gaps(steps, spec, gaps) if gaps else steps)[:, None]
    if gaps:
        runs = intact_steps(span, spec, length=length, gaps=gaps)
        ends = np.cumsum([len(run) for run in runs])
        places = _places(int(ends[-1]), sample, rng=rng, view=view)
        return places + (np.array([run.stop for run in runs]) - ends)[np.searchsorted(ends, places, "right")]
    clip = clip_steps(span, spec, length=length)
    return clip.start + _places(len(clip), sample, rng=rng, view=view)


def _places(size: int, sample: Sampling, *, rng: np.random.Generator | None, view: int) -> np.ndarray:
    """The (T, stack) places of one sample among `size` steps."""
    if sample.mode == "resize":
        return np.arange(size)[:, None]
    rng = None if sample.mode == "spread" else rng
    count = sample.steps if rng else sample.test_steps or sample.steps
    room = max(1, size - sample.stack + 1)  # the places where a whole stack can begin
    if sample.mode in ("segments", "spread", "recording"):
        starts = ((np.arange(count) + (rng.random(count) if rng else 0.5)) * room / count).astype(np.int64)
    elif sample.mode == "even":
        starts = np.arange(count) * (room - 1) // (count - 1) if count > 1 else np.array([room // 2])
    else:
        if rng:
            first = rng.integers(max(1, room - (sample.steps - 1) * sample.stride))
        else:
            windows = math.ceil(size / window_steps(sample))
            views = min(windows, sample.max_windows)
            first = np.int64(min(view, views - 1) * windows // views * window_steps(sample))
        starts = first + np.arange(sample.steps) * sample.stride % (size - first)  # loops if short
        starts = starts[
            {"all": slice(None), "odd": slice(0, None, 2), "even": slice(1, None, 2)}[sample.keep]
        ]
    return np.minimum(starts[:, None] + np.arange(sample.stack), size - 1)
