"""Source to rows, in one pass. Ingest and prediction both come through here."""

import bisect
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from actionrec.errors import ActionrecError, Damaged
from actionrec.extract import watchdog
from actionrec.extract.base import Capture, Extractor, NetworkExtractor, StepReader, as_row, extractor_of
from actionrec.extract.playhead import TOLERANCE_SECONDS, Playhead
from actionrec.extract.sources import Source
from actionrec.media.video.frame import Frame
from actionrec.media.video.sketch import Sketcher
from actionrec.recipe.inputs import Extraction
from actionrec.sampling.gaps import gap_steps, is_within
from actionrec.store.step_ranges import END


def capture(
    source: Source,
    wanted: Mapping[Extraction, Iterable[int]],
    *,
    decoder: str = "pyav",
    sketcher: Sketcher | None = None,
) -> Iterator[tuple[Extraction, int, Capture]]:
    """Yield (settings, step, capture) in time order for the wanted steps that the source has.

    Each table's steps ascend, and may be endless. `sketcher` is shown the frames that are decoded.
    Steps in a gap are left out, and the readers begin anew after it, so no row is made of both its sides.
    """
    extractors = [extractor_of(settings) for settings in wanted]
    ended: set[int] = set()
    source = source.examined()
    gaps = source.gaps
    gap_starts = [gap.start_seconds for gap in gaps]

    def timed(number: int, extractor: Extractor) -> Iterator[tuple[float, int, int, bool]]:
        steps = itertools.takewhile(lambda _: number not in ended, _to_read(extractor, wanted[extractor]))
        absent = gap_steps(gaps, extractor)
        return (
            (step / extractor.fps, number, step, is_wanted)
            for step, is_wanted in steps
            if not is_within(absent, step)
        )

    queue = heapq.merge(*itertools.starmap(timed, enumerate(extractors)))
    first = next(queue, None)
    if first is None:
        return
    lead = max(extractor.lead_seconds for extractor in extractors)
    # Lazy: a source of arrays never opens it.
    frames = source.frames(start_seconds=max(0.0, first[0] - lead), decoder=decoder)
    with closing(frames):  # type: ignore[type-var]
        parts = _Parts(sketcher.watch(frames) if sketcher else frames, gap_starts)
        by_part = itertools.groupby(itertools.chain([first], queue), lambda each: parts.number_at(each[0]))
        for part, its_steps in by_part:
            playhead = Playhead(parts.frames(part))
            readers = [_checked(extractor, extractor.reader(source, playhead)) for extractor in extractors]
            for seconds, number, step, is_wanted in its_steps:
                playhead.move(seconds - lead)
                found = readers[number](step)
                watchdog.beat()
                if found is None:
                    if part < len(gaps) and gap_starts[part] < (source.seconds() or 0):
                        raise Damaged(f"It gave no row at {seconds:g} s, before a gap. Export it again.")
                    ended.add(number)
                elif is_wanted:
                    yield extractors[number], step, found


class _Parts:
    """One pass over a source's frames, cut at its gaps into numbered parts."""

    def __init__(self, frames: Iterator[Frame], gap_starts: list[float]) -> None:
        self._frames, self._gap_starts = frames, gap_starts
        self._ahead: list[Frame] = []

    def number_at(self, seconds: float) -> int:
        return bisect.bisect(self._gap_starts, seconds)

    def frames(self, number: int) -> Iterator[Frame]:
        ahead, self._ahead = self._ahead, []
        for frame in itertools.chain(ahead, self._frames):
            if (part := self.number_at(frame.seconds)) > number:
                self._ahead = [frame]
                return
            if part == number:
                yield frame
            else:
                watchdog.beat()


def _checked(extractor: Extractor, read: StepReader) -> StepReader:
    """Rows of numbers become float32, and must keep one shape."""
    if extractor.gives in ("frames", "flow") or isinstance(extractor, NetworkExtractor):
        return read
    shapes: set[tuple[int, ...]] = set()

    def checked(step: int) -> Capture | None:
        if (values := read(step)) is None:
            return None
        row = as_row(values, extractor)
        shapes.add(row.shape)
        if len(shapes) > 1:
            raise ActionrecError(
                f"The extractor {extractor.kind} gave rows of shapes {sorted(shapes)}, but must keep one."
            )
        return row

    return checked


def _to_read(extractor: Extractor, wanted: Iterable[int]) -> Iterator[tuple[int, bool]]:
    """Each step that the reader is given, and whether it is wanted."""
    following = extractor.first_step
    for step in wanted:
        if extractor.keeps_state:
            yield from zip(range(following, step), itertools.repeat(False))
        yield step, True
        following = step + 1


def count_steps(source: Source, settings: Extraction, *, seconds: float | None, decoder: str = "pyav") -> int:
    """How many rows a whole pass would give, found by reading just the end. `seconds` is the duration."""
    if not source.has_end:
        return END
    if (count := extractor_of(settings).step_count(source)) is not None:
        return count
    counter = extractor_of(settings).for_counting()
    for start in (max(0, math.floor(((seconds or 0) - TOLERANCE_SECONDS) * settings.fps) - 2), 0):
        if steps := [step for _, step, _ in capture(source, {counter: range(start, END)}, decoder=decoder)]:
            return steps[-1] + 1
    return 0
