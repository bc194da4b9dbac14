"""From a raw input to the rows that its windows use. It imports no torch, so decoder processes stay small."""

import functools
import heapq
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from actionrec.errors import ActionrecError, BadSource, Damaged
from actionrec.extract.base import Capture, NetworkExtractor, extractor_of
from actionrec.extract.capture import capture, count_steps
from actionrec.extract.isolation import isolated
from actionrec.extract.jobs import PIECE_SECONDS
from actionrec.extract.segments import why_too_short, with_a_step_inside
from actionrec.extract.sources import Source, find_source, source_from_bytes, why_past_limits, why_unreadable
from actionrec.fs import files
from actionrec.inference.windows import Extent, Planner, Window
from actionrec.media.gaps import Gaps, gaps_within
from actionrec.media.video.info import VideoInfo
from actionrec.recipe.inputs import Extraction
from actionrec.sampling.timing import Span
from actionrec.sampling.views import why_misshapen

T = TypeVar("T")
Readable = str | os.PathLike[str] | bytes
Captured = tuple[Extraction, int, Capture]


@dataclass(frozen=True)
class Excerpt:
    """All that a model needs of a file to score one clip."""

    path: str
    window: Window
    rows: list[Captured]
    gaps: Gaps = ()
    """Those within the clip."""


@dataclass(frozen=True)
class Reader:
    planner: Planner
    shapes: Mapping[Extraction, tuple[int, ...]]
    """The shape of a step, by extractor."""
    source_fps: float | None
    isolate: bool
    """Decode in a child process, so that a crash or a hang is a BadSource."""

    def source(self, path: Readable | Source, *, fps: float | None = None) -> Source:
        check_rate(fps)
        extract = next(iter(self.shapes))
        if isinstance(path, bytes):
            source = source_from_bytes(path, reads=extract.reads)
        else:
            source = path if isinstance(path, Source) else find_source(files.absolute(path))
        if reason := why_unreadable(source, extract):
            raise BadSource(reason)
        source = self._examined(source).at_rate(fps or (None if source.has_clock else self.source_fps))
        for each in self.shapes:
            if reason := why_past_limits(source, each):
                raise BadSource(reason)
        return source

    def extent(self, source: Source) -> Extent:
        extracts = tuple((name, spec.extract) for name, spec in self.planner.inputs.items())
        return self._decoding(_extent, source, extracts)

    def excerpt(self, source: Source, span: Span, *, at: float | None) -> Excerpt:
        check_times(span, at=at)
        if reason := why_too_short(source, span, specs := self.planner.inputs.values()):
            raise BadSource(reason)

        def read(source: Source) -> Excerpt:
            source, its_span = with_a_step_inside(source, span, specs)
            window = self.planner.single(self.extent(source), its_span, at=at)
            gaps = gaps_within(
                source.gaps, window.span.start_seconds or 0, window.span.stop_seconds or math.inf
            )
            return Excerpt(source.path, window, list(self.rows(source, [window])), gaps)

        return self.around_damage(source, read)

    def around_damage(self, source: Source, work: Callable[[Source], T]) -> T:
        """Do `work`. If it meets damage that only decoding shows, find the gaps and do it again."""
        try:
            return work(source)
        except Damaged:
            if not source.probed or source.probed.is_checked:
                raise
        return work(self._examined(source, thorough=True))

    def _examined(self, source: Source, *, thorough: bool = False) -> Source:
        if not source.has_frames:
            return source
        return replace(source, probed=self._decoding(_probed, source, thorough))

    def rows(self, source: Source, windows: Iterable[Window]) -> Iterator[Captured]:
        """Just the steps that `windows` sample, each once, in time order."""
        copies = itertools.tee(windows, len(self.shapes))
        wanted = {each: self._wanted(copy, each) for each, copy in zip(self.shapes, copies, strict=True)}
        if self._isolates(source):
            found = (row for piece in _pieces(wanted) for row in self._decoding(_captured, source, piece))
        else:
            found = capture(source, wanted, decoder=self.planner.recipe.data.decoder)  # type: ignore[assignment]
        for settings, step, row in found:
            is_row = isinstance(row, np.ndarray) and not isinstance(settings, NetworkExtractor)
            if is_row and (reason := why_misshapen(row.shape, self.shapes[settings])):
                raise BadSource(reason)
            yield settings, step, row

    def _wanted(self, windows: Iterable[Window], settings: Extraction) -> Iterator[int]:
        names = [name for name, spec in self.planner.inputs.items() if spec.extract == settings]
        pending: set[int] = set()
        for window in windows:
            earliest = window.earliest_step(settings)
            settled = {step for step in pending if step < earliest}
            yield from sorted(settled)
            pending -= settled
            pending.update(*(view[name].ravel().tolist() for view in window.views for name in names))
        yield from sorted(pending)

    def _isolates(self, source: Source) -> bool:
        return self.isolate and source.has_frames

    def _decoding(self, function: Callable[..., T], source: Source, argument: Any) -> T:
        recipe = self.planner.recipe
        arguments = source, argument, recipe.data.decoder
        if self._isolates(source):
            return isolated(function, *arguments, timeout_seconds=recipe.ingest.timeout_seconds)
        return function(*arguments)


def check_rate(fps: float | None) -> None:
    if fps is not None and not 0 < fps < math.inf:
        raise ActionrecError(f"fps must be above 0, but got {fps}.")


def check_times(span: Span, *, at: float | None = None) -> None:
    for name, seconds in (span._asdict() | {"The time to predict at": at}).items():
        if seconds is not None and not 0 <= seconds < math.inf:
            raise ActionrecError(f"{name} must be 0 seconds or more, but got {seconds}.")
    if at is not None and span != Span():
        raise ActionrecError("--at and an input's own start or stop both say what to score. Give only one.")
    if span.stop_seconds is not None and span.stop_seconds <= (span.start_seconds or 0):
        raise ActionrecError(
            f"stop_seconds must be after the start, {span.start_seconds or 0}, but got {span.stop_seconds}."
        )


@functools.lru_cache(1)  # the rows of a CSV are often segments of one long video
def _extent(source: Source, extracts: tuple[tuple[str, Extraction], ...], decoder: str) -> Extent:
    seconds = source.seconds()
    lengths = {name: count_steps(source, each, seconds=seconds, decoder=decoder) for name, each in extracts}
    return Extent(seconds or min(lengths[name] / each.fps for name, each in extracts), lengths, source.gaps)


def _probed(source: Source, thorough: bool, decoder: str) -> VideoInfo | None:
    return source.examined(thorough=thorough).probed


def _captured(source: Source, wanted: Mapping[Extraction, list[int]], decoder: str) -> list[Captured]:
    return list(capture(source, wanted, decoder=decoder))


def _pieces(wanted: Mapping[Extraction, Iterable[int]]) -> Iterator[dict[Extraction, list[int]]]:
    """A child process answers all at once, so a long video is asked for in pieces."""
    is_whole = any(extractor_of(settings).keeps_state for settings in wanted)  # each would start from 0

    def number(item: tuple[Extraction, int]) -> float:
        return 0 if is_whole else item[1] / item[0].fps // PIECE_SECONDS

    paired = (zip(itertools.repeat(settings), steps) for settings, steps in wanted.items())
    for _, items in itertools.groupby(heapq.merge(*paired, key=number), key=number):
        piece = defaultdict(list)
        for settings, step in items:
            piece[settings].append(step)
        yield piece
