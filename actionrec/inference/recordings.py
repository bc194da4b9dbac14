"""Prediction by a model that learnt timelines: one pass over the rows, and segments that may overlap."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from actionrec.errors import BadSource
from actionrec.extract.sources import Source
from actionrec.inference.reader import Captured, Reader, check_times
from actionrec.inference.scoring import Scorer, batched
from actionrec.inference.segments import Moment, outside, smoothed
from actionrec.inference.windows import Extent, Window
from actionrec.media.gaps import Gaps, describe_gaps, gaps_within, longest_intact
from actionrec.models.auto.timelines.model import RowSource, TimelineModel, stored
from actionrec.models.base import Inputs
from actionrec.sampling.gaps import bridged, gap_steps, gaps_of, steps_in_gaps
from actionrec.sampling.timing import Span
from actionrec.store.rows import Rows

CAPTURES_AHEAD = 512
MOMENTS_PER_STEP = 8
"""Scores are interpolated between steps, so that a boundary can lie between two."""


class Timeline(NamedTuple):
    span: Span
    segments: list[dict[str, Any]]
    scores: np.ndarray
    """The mean of the steps' scores."""
    unfamiliar: bool
    """Whether all of it is."""
    gaps: Gaps


@dataclass(frozen=True)
class Recordings:
    """Runs a timeline model over files. Their rows are extracted as they are needed, and then forgotten."""

    network: TimelineModel
    labels: Sequence[str]
    reader: Reader
    scorer: Callable[[Iterable[Captured]], Scorer]

    def means(
        self, source: Source, spans: Sequence[Span], *, at: float | None = None
    ) -> list[tuple[np.ndarray, bool] | BadSource]:
        """Each span's scores and whether it is unfamiliar, or why it is unusable. `at` is one moment."""
        extent, recording = self._open(source)
        found: dict[Span, tuple[np.ndarray, bool] | BadSource] = {}
        seconds = {}
        for span in spans:
            check_times(span, at=at)
            try:
                self.reader.planner.check(extent, span, at=at)
            except BadSource as error:
                found[span] = error
            else:
                seconds[span] = _intact(extent, span) if at is None else (at, at)
        if seconds:
            scores, unfamiliar = self.network.means(list(seconds.values()), recording)
            found |= dict(zip(seconds, zip(scores, (unfamiliar > 0.5).tolist(), strict=True), strict=True))
        return [found[span] for span in spans]

    def embedding(self, source: Source, span: Span) -> np.ndarray:
        """The mean and the deviation of the features of the span's steps."""
        check_times(span)
        extent, recording = self._open(source)
        self.reader.planner.check(extent, span)
        steps = self.network.steps_within(
            *_intact(extent, span), count=self.network.count_steps(extent.lengths)
        )
        pieces = itertools.starmap(self.network.describe, self.network.pieces(steps, recording))
        mean, square = sum(torch.stack([each, each**2]).sum(dim=1) for each in pieces) / len(steps)  # type: ignore[misc]
        return torch.cat([mean, (square - mean**2).clamp(min=0).sqrt()]).cpu().numpy()

    def timeline(
        self, source: Source | Mapping[str, Rows], span: Span, *, smooth: float, threshold: float
    ) -> Timeline:
        """Of a file, or of its stored rows by input."""
        check_times(span)
        extent, recording = self._open(source)
        rate, count = self.network.rate, self.network.count_steps(extent.lengths)
        start, stop = extent.part(span)
        # A segment that the span cuts short must not be taken for one that is too short to be real.
        shortest = self.network.shortest_seconds.tolist()
        wider = Span(max(0.0, start - max(shortest)), min(extent.seconds, stop + max(shortest)))
        first, last = _seconds(wider)
        steps = range(min(math.floor(first * rate), count - 1), min(math.ceil(last * rate) + 1, count))
        within = self.network.steps_within(start, stop, count=count)
        totals, is_there = np.zeros(len(self.labels) + 1), np.zeros(len(steps), bool)
        is_there[max(0, within.start - steps.start) : within.stop - steps.start] = True
        for absent in steps_in_gaps(extent.gaps, rate):
            is_there[max(0, absent.start - steps.start) : max(0, absent.stop - steps.start)] = False
        gaps = gaps_within(extent.gaps, start, stop)
        if not is_there.any():
            raise BadSource(f"it has {describe_gaps(gaps or extent.gaps)}")

        def runs() -> Iterator[np.ndarray]:
            done = steps.start
            for run in self.network.scores(steps, recording):
                counted = is_there[done - steps.start :][: len(run.scores)]
                totals[:] += np.column_stack(run)[counted].sum(axis=0, dtype=np.float64)
                done += len(run.scores)
                yield run.scores

        moments = moments_of(runs(), wider, first_step=steps.start, rate=rate)
        if reach := round(min(smooth, 2 * stop) * rate * MOMENTS_PER_STEP / 2):
            moments = smoothed(moments, before=reach, after=reach)
        found = overlapping_segments(
            moments,
            self.labels,
            self.network.states.rivals,
            shortest_seconds=shortest,
            stop_seconds=last,
            threshold=threshold,
        )
        segments = []
        for each in sorted(found, key=lambda each: each["start_seconds"]):
            each["start_seconds"] = round(max(each["start_seconds"], start), 3)
            each["stop_seconds"] = round(min(each["stop_seconds"], stop), 3)
            if each["start_seconds"] < each["stop_seconds"]:
                segments.append(each)
        means = totals / is_there.sum()
        return Timeline(Span(start, stop), outside(gaps, segments), means[:-1], bool(means[-1] == 1), gaps)

    def _open(self, source: Source | Mapping[str, Rows]) -> tuple[Extent, RowSource]:
        inputs = self.reader.planner.inputs
        if not isinstance(source, Source):
            lengths = {name: source[name].length for name in inputs}
            seconds = max(lengths[name] / inputs[name].extract.fps for name in inputs)
            return Extent(seconds, lengths, gaps_of(source[next(iter(inputs))])), stored(source)
        extent = self.reader.extent(source)
        self.reader.planner.check(extent, Span())
        absent = {name: gap_steps(extent.gaps, spec.extract) for name, spec in inputs.items()}

        def window(rows: Mapping[str, range]) -> Window:
            steps = {name: bridged(each, absent[name]) for name, each in rows.items()}
            start = min(each[0] / inputs[name].extract.fps for name, each in steps.items())
            return Window(Span(start), [{name: np.array(each)[:, None] for name, each in steps.items()}])

        def read(wanted: Iterable[Mapping[str, range]]) -> Iterator[Inputs]:
            wanted = list(wanted)  # two threads go through it
            captured = _read_ahead(self.reader.rows(source, map(window, wanted)))
            for batch in self.scorer(captured).loaded(map(window, wanted)):
                yield {name: rows[0] for name, rows in batch.items()}

        return extent, RowSource(extent.lengths, read)


def _read_ahead(captured: Iterable[Captured]) -> Iterator[Captured]:
    """Decodes in another thread, while this one runs the networks."""
    batches = batched(captured, CAPTURES_AHEAD // 4)
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[list[Captured]]] = deque(pool.submit(next, batches, []) for _ in range(4))
        while batch := pending.popleft().result():
            pending.append(pool.submit(next, batches, []))
            yield from batch


def _intact(extent: Extent, span: Span) -> tuple[float, float]:
    start, stop = _seconds(span)
    return longest_intact(extent.gaps, start, min(stop, extent.seconds)) if extent.gaps else (start, stop)


def _seconds(span: Span) -> tuple[float, float]:
    return span.start_seconds or 0.0, span.stop_seconds or math.inf


def moments_of(runs: Iterable[np.ndarray], span: Span, *, first_step: int, rate: float) -> Iterator[Moment]:
    """The moments within `span`, from runs of (T, K) scores of the steps that cover it."""
    start, stop = _seconds(span)
    shares = (np.arange(MOMENTS_PER_STEP)[:, None] + 0.5) / MOMENTS_PER_STEP
    steps = itertools.chain(itertools.chain.from_iterable(runs), [None])
    for step, (now, following) in enumerate(itertools.pairwise(steps), start=first_step):
        assert now is not None
        for part, scores in enumerate(now + shares * (0 if following is None else following - now)):
            since, until = ((step + each / MOMENTS_PER_STEP) / rate for each in (part, part + 1))
            if start < until - 1e-9 and since < stop - 1e-9:
                yield max(since, start), scores


def overlapping_segments(
    moments: Iterable[Moment],
    labels: Sequence[str],
    tracks: Sequence[Sequence[int]],
    *,
    shortest_seconds: Sequence[float],
    stop_seconds: float,
    threshold: float,
) -> Iterator[dict[str, Any]]:
    """The runs of each track's likeliest label, as they end. Nothing has what its labels leave of 1."""
    running: list[tuple[int | None, float, float]] = [(None, 0.0, 0.0)] * len(tracks)
    ended = itertools.chain(moments, [(stop_seconds, np.zeros(len(labels))), (stop_seconds, np.zeros(0))])
    for (since, scores), (until, _) in itertools.pairwise(ended):
        values = scores.tolist()
        for place, (track, (label, start, total)) in enumerate(zip(tracks, running, strict=True)):
            best = max(track, key=values.__getitem__)
            found = best if values[best] > max(threshold, 1 - sum(values[each] for each in track)) else None
            if found != label:
                if label is not None and since - start >= shortest_seconds[label]:
                    times = {"start_seconds": round(start, 3), "stop_seconds": round(since, 3)}
                    yield times | {"label": labels[label], "score": min(1.0, total / (since - start))}
                start, total = since, 0.0
            running[place] = found, start, total + values[best] * (until - since)
