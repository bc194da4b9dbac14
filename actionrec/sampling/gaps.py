"""The steps that a source's gaps take out of a table. They are neither stored nor sampled."""

import bisect
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from actionrec.media.gaps import Gap, Gaps
from actionrec.recipe.inputs import Extraction
from actionrec.store.rows import FirstRows, Rows, StoredRows
from actionrec.store.step_ranges import END, union
from actionrec.store.table import Row


def gap_steps(gaps: Gaps, settings: Extraction) -> list[range]:
    """Rows that may describe motion need the frame after their own, so they end a frame sooner."""
    return steps_in_gaps(gaps, settings.fps, with_last_frame=settings.gives not in ("frames", "embeddings"))


def steps_in_gaps(gaps: Gaps, fps: float, *, with_last_frame: bool = False) -> list[range]:
    def first_step_from(seconds: float) -> int:
        return math.ceil(min(max(0.0, seconds * fps - 1e-6), END))

    def steps_of(gap: Gap) -> range:
        start = gap.last_frame_seconds if with_last_frame else gap.start_seconds
        # A step takes a frame that appears up to a millisecond after it.
        return range(first_step_from(start - 1e-3), first_step_from(gap.stop_seconds))

    return union(map(steps_of, gaps)) if gaps else []


def is_within(ranges: Sequence[range], step: int) -> bool:
    return _holding(ranges, step) is not None


def _holding(ranges: Sequence[range], step: int) -> range | None:
    index = bisect.bisect(ranges, step, key=lambda each: each.stop)
    return ranges[index] if index < len(ranges) and step in ranges[index] else None


def bridged(steps: Iterable[int], absent: Sequence[range]) -> list[int]:
    """Each absent step replaced by the last one before its gap, or at the start by the first one after it.

    This is only padding, for a network that reads unbroken time. It neither learns nor labels those steps.
    """
    return [(gap.start - 1 if gap.start else gap.stop) if (gap := _holding(absent, s)) else s for s in steps]


def gaps_of(rows: Rows) -> Gaps:
    if isinstance(rows, FirstRows | BridgedRows):
        return gaps_of(rows.rows)
    return rows.gaps if isinstance(rows, StoredRows) else ()


@dataclass(frozen=True)
class BridgedRows:
    """Rows that can be read across their `absent` steps."""

    rows: Rows
    absent: Sequence[range]

    @property
    def length(self) -> int:
        return self.rows.length

    def take(self, steps: Sequence[int]) -> list[Row]:
        return self.rows.take(bridged(steps, self.absent) if self.absent else steps)
