"""Which stored steps a model sees of a clip."""

import math
from typing import NamedTuple

import numpy as np

from actionrec.recipe.inputs import Input, Sampling
from actionrec.store.step_ranges import END, ranges_of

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


def needed_steps(span: Span, spec: Input, *, seconds: float | None = None) -> list[range]:
    """Every step that any sample of the clip could use. `seconds` is the source's duration."""
    if length := sparse_length(spec, seconds=seconds):
        if not clip_steps(span, spec, length=length):
            return []
        return ranges_of(choose_steps(span, spec, length=length, rng=None).ravel().tolist())
    if spec.sample.mode == "history":
        return ranges_of(history_steps(span.start_seconds or 0, spec).tolist())
    steps = clip_steps(span, spec)
    if spec.sample.mode == "recording":
        ahead = max(AHEAD_STEPS, math.ceil(AHEAD_SECONDS * spec.extract.fps))
        return [range(spec.extract.first_step, min(END, steps.stop + ahead))]
    # One step earlier too, for a clip that begins after the source's last step but before its end.
    return [range(max(spec.extract.first_step, steps.start - 1), steps.stop)]


def why_unusable(span: Span, spec: Input, *, length: int) -> str | None:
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
    return "it has only one frame, so no flow" if spec.extract.gives == "flow" else "it has no frames"


NO_HISTORY = "there is no history before the action (anticipation needs start_seconds)"


def count_views(span: Span, spec: Input, *, length: int) -> int:
    """How many test views a clip has."""
    if spec.sample.mode != "window":
        return 1
    windows = math.ceil(len(clip_steps(span, spec, length=length)) / window_steps(spec.sample))
    return min(windows, spec.sample.max_windows)


def window_steps(sample: Sampling) -> int:
    return sample.steps * sample.stride


def choose_steps(
    span: Span, spec: Input, *, length: int, rng: np.random.Generator | None, view: int = 0
) -> np.ndarray:
    """The (T, stack) steps of one sample: random with `rng`, and otherwise test view number `view`."""
    sample = spec.sample
    if sample.mode == "history":
        # Only a prediction's cut-off makes `length` bite: the steps after it repeat the last one seen.
        return np.minimum(history_steps(span.start_seconds or 0, spec), length - 1)[:, None]
    clip = clip_steps(span, spec, length=length)
    if sample.mode == "resize":
        return np.arange(clip.start, clip.stop)[:, None]
    rng = None if sample.mode == "spread" else rng
    count = sample.steps if rng else sample.test_steps or sample.steps
    room = max(1, len(clip) - sample.stack + 1)  # the places where a whole stack can begin
    if sample.mode in ("segments", "spread", "recording"):
        starts = ((np.arange(count) + (rng.random(count) if rng else 0.5)) * room / count).astype(np.int64)
    elif sample.mode == "even":
        starts = np.arange(count) * (room - 1) // (count - 1) if count > 1 else np.array([room // 2])
    else:
        if rng:
            first = rng.integers(max(1, room - (sample.steps - 1) * sample.stride))
        else:
            windows, views = (
                math.ceil(len(clip) / window_steps(sample)),
                count_views(span, spec, length=length),
            )
            first = np.int64(min(view, views - 1) * windows // views * window_steps(sample))
        starts = first + np.arange(sample.steps) * sample.stride % (len(clip) - first)  # loops if short
        starts = starts[
            {"all": slice(None), "odd": slice(0, None, 2), "even": slice(1, None, 2)}[sample.keep]
        ]
    return clip.start + np.minimum(starts[:, None] + np.arange(sample.stack), len(clip) - 1)
