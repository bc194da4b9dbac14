"""Source to rows, in one pass. Ingest and prediction both come through here."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from actionrec.extract.arrays import count_rows, row_reader
from actionrec.extract.pictures import camera_for
from actionrec.extract.playhead import TOLERANCE_SECONDS, Playhead
from actionrec.extract.sources import Source
from actionrec.recipe.inputs import Extract, Flow, Frames
from actionrec.store.step_ranges import END
from actionrec.store.table import Row


def capture(
    source: Source, wanted: Mapping[Extract, Iterable[int]], *, decoder: str = "pyav"
) -> Iterator[tuple[Extract, int, Row]]:
    """Yield (settings, step, row) in time order for the wanted steps that the source has.

    Each table's steps ascend, and may be endless. A network's row is still the pictures that it will see.
    """
    ended: set[Extract] = set()

    def timed(settings: Extract) -> Iterator[tuple[float, Extract, int]]:
        steps = itertools.takewhile(lambda _: settings not in ended, wanted[settings])
        return ((step / settings.fps, settings, step) for step in steps)

    queue = heapq.merge(*map(timed, wanted), key=lambda item: item[0])
    first = next(queue, None)
    if first is None:
        return
    pictured = source.kind in ("video", "images")
    readers = {} if pictured else {settings: row_reader(source, settings) for settings in wanted}
    cameras = {settings: camera_for(settings) for settings in wanted} if pictured else {}
    lead = max((camera.lead_seconds for camera in cameras.values()), default=0.0)
    # Lazy: a source of arrays never opens it.
    frames = source.frames(start_seconds=max(0.0, first[0] - lead), decoder=decoder)
    with closing(frames):  # type: ignore[type-var]
        playhead = Playhead(frames)
        for seconds, settings, step in itertools.chain([first], queue):
            playhead.move(seconds - lead)
            row = cameras[settings].capture(playhead, seconds) if pictured else readers[settings](step)
            if row is None:
                ended.add(settings)
            else:
                yield settings, step, row


def count_steps(source: Source, settings: Extract, *, seconds: float | None, decoder: str = "pyav") -> int:
    """How many rows a whole pass would give, found by reading just the end. `seconds` is the duration."""
    if seconds is None:
        return END if source.kind == "lmdb" else count_rows(source, settings)
    # The count does not depend on the size, so the smallest will do.
    tiny = (Flow if isinstance(settings, Flow) else Frames)(fps=settings.fps, short_side=8)
    for start in (max(0, math.floor((seconds - TOLERANCE_SECONDS) * settings.fps) - 2), 0):
        if steps := [step for _, step, _ in capture(source, {tiny: range(start, END)}, decoder=decoder)]:
            return steps[-1] + 1
    return 0
