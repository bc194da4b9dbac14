"""What a model is shown: one clip, the history before one cut-off, or a timeline's run of either."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actionrec.errors import ActionrecError, BadSource
from actionrec.media.gaps import Gaps, describe_gaps, gaps_within, intact_parts
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Extraction, Input, Sampling
from actionrec.sampling.timing import (
    NO_HISTORY,
    Span,
    choose_steps,
    clip_steps,
    count_views,
    intact_steps,
    why_missing,
    why_unusable,
    window_steps,
)
from actionrec.store.step_ranges import END
from actionrec.tasks import Task, task_of

# Windows over each moment, by default. More are nearly free when they share their encoded steps.
OVERLAP, STEPWISE_OVERLAP = 4, 8

Steps = dict[str, np.ndarray]
"""One test view: the (T, stack) steps of each input."""


class Extent(NamedTuple):
    """How long a source is."""

    seconds: float
    lengths: dict[str, int]
    """The steps of each input."""
    gaps: Gaps = ()

    def part(self, span: Span) -> tuple[float, float]:
        """The start and stop of as much of `span` as the source has."""
        start, stop = span.start_seconds or 0.0, min(span.stop_seconds or self.seconds, self.seconds)
        if start >= stop:
            raise BadSource(f"it ends at {stop:g} s, before the {start:g} s asked for")
        return start, stop


class Window(NamedTuple):
    span: Span
    """All that it may look at. The spans of a timeline never move back."""
    views: list[Steps]
    since_seconds: float = 0.0
    """In a timeline, its scores hold from this time until the next window's."""
    unfamiliar: bool | None = None
    """Set when it is scored, by a model that can tell."""

    def earliest_step(self, settings: Extraction) -> int:
        """Neither this window nor a later one uses a step before this."""
        return math.floor((self.span.start_seconds or 0) * settings.fps) - 1


@dataclass(frozen=True)
class Planner:
    """The windows of a model that sees the clip itself."""

    recipe: Recipe
    clip_seconds: float | None
    stepwise: bool
    ahead: int = 1
    """Which of the network's answers is given, counted from its last."""

    @property
    def task(self) -> Task:
        return task_of(self.recipe)

    @property
    def inputs(self) -> Mapping[str, Input]:
        return self.recipe.used_inputs

    def single(self, extent: Extent, span: Span, *, at: float | None) -> Window:
        """The window of `Model.predict`."""
        _check_within(extent, at)
        if at is not None:
            half = (self.clip_seconds or 0) / 2
            span = Span(max(0.0, min(at - half, self._last_step_seconds(extent))), at + half)
        return self.clip(extent, span)

    def clip(self, extent: Extent, span: Span) -> Window:
        """The test views that evaluation scores."""
        self.check(extent, span)
        specs = [(name, spec, extent.lengths[name]) for name, spec in self.inputs.items()]
        count = max(count_views(span, spec, length=length, gaps=extent.gaps) for _, spec, length in specs)
        views = [
            {
                name: choose_steps(span, spec, length=length, rng=None, view=view, gaps=extent.gaps)
                for name, spec, length in specs
            }
            for view in range(count)
        ]
        return Window(span, views)

    def pace(self, window: float | None, stride: float | None) -> tuple[float, float]:
        """A timeline's window and stride in seconds. The defaults make windows share their steps."""
        spec = next(iter(self.inputs.values()))
        sample, fps = spec.sample, spec.extract.fps
        if window is None:
            # A flow field spans two steps, and a stack needs room for its later fields.
            spare = (spec.extract.gives == "flow") + sample.stack - 1
            count, room = (
                sample.test_steps or sample.steps,
                max(1, round((self.clip_seconds or 0) * fps) - spare),
            )
            if sample.mode == "window":
                room, spare = window_steps(sample), spec.extract.gives == "flow"
            elif self.stepwise and room > count:  # a whole number of steps between samples
                is_even = sample.mode == "even" and count > 1
                room = round((room - is_even) / (count - is_even)) * (count - is_even) + is_even
            window = (room + spare) / fps
        if stride is None:
            gap = _lattice(Span(0, window), spec)[1] / fps if self.stepwise else 1 / fps
            stride = gap * max(1, round(window / (STEPWISE_OVERLAP if self.stepwise else OVERLAP) / gap))
        return window, stride

    def sliding(self, extent: Extent, span: Span, *, window: float, stride: float) -> Iterator[Window]:
        """The windows of a timeline over `span`, which has both its ends. None reaches across a long gap."""
        start, stop = span
        assert start is not None and stop is not None
        long = [gap for gap in extent.gaps if gap.stop_seconds - gap.start_seconds > window / OVERLAP]
        is_empty = True
        for part in intact_parts(long, start, stop) if long else [(start, stop)]:
            for each in self._slide(extent, *part, window=window, stride=stride):
                is_empty = False
                yield each
        if is_empty and extent.gaps:
            raise BadSource(f"it has {describe_gaps(gaps_within(extent.gaps, start, stop) or extent.gaps)}")

    def _slide(
        self, extent: Extent, start: float, stop: float, *, window: float, stride: float
    ) -> Iterator[Window]:
        # The last window is moved back to end with the span, because a shorter one would play slower.
        last = max(start, min(stop - window, self._last_step_seconds(extent)))
        lattices = {name: _lattice(Span(start, start + window), spec) for name, spec in self.inputs.items()}
        previous = None
        for index in range(math.ceil((last - start) / stride - 1e-6) + 1):
            first = min(start + index * stride, last)
            if self._is_missing(extent, span := Span(first, min(first + window, stop))):
                continue
            each = self.clip(extent, span)
            for view in each.views if self.stepwise and last > start else ():
                for name, spec in self.inputs.items():
                    inside = clip_steps(each.span, spec, length=extent.lengths[name])
                    if intact_steps(span, spec, length=extent.lengths[name], gaps=extent.gaps) == [inside]:
                        view[name] = _snapped(view[name], inside, *lattices[name])
            # A window speaks for the moments that are nearer to its middle than to any other's.
            yield each._replace(since_seconds=start if previous is None else (previous + first + window) / 2)
            previous = first

    def check(self, extent: Extent, span: Span, *, at: float | None = None) -> None:
        """Refuse a clip or a moment that the source does not have."""
        _check_within(extent, at)
        for name, spec in self.inputs.items():
            if reason := why_unusable(span, spec, length=extent.lengths[name], gaps=extent.gaps):
                raise BadSource(reason)

    def _is_missing(self, extent: Extent, span: Span) -> bool:
        lengths, gaps = extent.lengths, extent.gaps
        return any(
            why_missing(span, spec, length=lengths[name], gaps=gaps) for name, spec in self.inputs.items()
        )

    def _last_step_seconds(self, extent: Extent) -> float:
        # The fraction keeps rounding from landing on the step before.
        return min((extent.lengths[name] - 1 + 1e-7) / spec.extract.fps for name, spec in self.inputs.items())


class HistoryPlanner(Planner):
    """The windows of a model that sees what comes before a cut-off, `ahead` steps before the action."""

    @property
    def sample(self) -> Sampling:
        return next(iter(self.inputs.values())).sample

    def single(self, extent: Extent, span: Span, *, at: float | None) -> Window:
        _check_within(extent, at)
        if at is None and span.start_seconds is not None:
            self.check(extent, span)
            return self._history(span.start_seconds, extent)
        if at is None:
            at = min(span.stop_seconds or math.inf, self._last_step_seconds(extent))
        return self.cut_off(extent, at)

    def cut_off(self, extent: Extent, seconds: float) -> Window:
        """A history whose steps after `seconds` repeat the last before it, so no later one is extracted."""
        return self._history(*self._until(extent, seconds))._replace(since_seconds=seconds)

    def _until(self, extent: Extent, seconds: float) -> tuple[float, Extent]:
        """When the action after a cut-off begins, and as much of the source as may be seen."""
        lengths = {
            name: min(extent.lengths[name], math.floor(seconds * spec.extract.fps + 1e-6) + 1)
            for name, spec in self.inputs.items()
        }
        return seconds + self.ahead * self.sample.step_seconds, extent._replace(lengths=lengths)

    def pace(self, window: float | None, stride: float | None) -> tuple[float, float]:
        if window is not None:
            raise ActionrecError(
                "An anticipation model's window is the history that it was trained on. Omit it."
            )
        return self.sample.steps * self.sample.step_seconds, stride or self.sample.step_seconds

    def _slide(
        self, extent: Extent, start: float, stop: float, *, window: float, stride: float
    ) -> Iterator[Window]:
        for index in range(math.ceil((stop - start) / stride - 1e-6)):
            action_seconds, seen = self._until(extent, start + index * stride)
            if not self._is_missing(seen, Span(action_seconds)):
                yield self.cut_off(extent, start + index * stride)

    def _history(self, action_seconds: float, extent: Extent) -> Window:
        steps, sample, span, gaps = {}, self.sample, Span(action_seconds), extent.gaps
        for name, spec in self.inputs.items():
            if reason := why_missing(span, spec, length=extent.lengths[name], gaps=gaps):
                raise BadSource(reason)
            steps[name] = choose_steps(span, spec, length=extent.lengths[name], rng=None, gaps=gaps)
            if not steps[name].size or steps[name].min() < spec.extract.first_step:
                raise BadSource(NO_HISTORY)
        return Window(Span(action_seconds - sample.steps * sample.step_seconds, action_seconds), [steps])


def _check_within(extent: Extent, at: float | None) -> None:
    if at is not None and at > extent.seconds + 1e-6:
        raise BadSource(f"it ends at {extent.seconds:g} s, before the {at:g} s asked for")
    if at is not None and (gaps := gaps_within(extent.gaps, at, at)):
        raise BadSource(f"it has {describe_gaps(gaps)}")


def _lattice(span: Span, spec: Input) -> tuple[int, int]:
    """The first step that a window over `span` samples, and the gap between its samples."""
    starts = choose_steps(span, spec, length=END, rng=None)[:, 0]
    return int(starts[0]), max(1, round(np.ptp(starts) / max(1, len(starts) - 1)))


def _snapped(steps: np.ndarray, inside: range, origin: int, gap: int) -> np.ndarray:
    """Move each sample to the nearest step of the lattice within the window, where other windows meet it."""
    low, high = math.ceil((inside.start - origin) / gap), (inside.stop - steps.shape[1] - origin) // gap
    if high < low:
        return steps
    places = np.clip((steps[:, :1] - origin + gap // 2) // gap, low, high)
    return origin + places * gap + np.arange(steps.shape[1])
