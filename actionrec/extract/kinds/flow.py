"""Optical flow, as JPEG. Row k is the displacement from step k to step k + 1."""

from typing import Any, Literal, Self

import numpy as np
from cachetools import LRUCache, cachedmethod
from pydantic import Field

from actionrec.extract.base import Extractor, StepReader
from actionrec.extract.kinds.frames import DEMO_FPS
from actionrec.extract.playhead import TOLERANCE_SECONDS, Playhead
from actionrec.extract.sources import Source
from actionrec.media.flow_codec import encode_flow
from actionrec.media.video.frame import Frame, fit_short_side
from actionrec.recipe.inputs import Side

# A frame that stays on screen longer than this shows a still scene, not a low frame rate.
_LONGEST_HOLD_SECONDS = 0.5


class Flow(Extractor):
    gives = "flow"

    kind: Literal["flow"] = "flow"
    short_side: Side = 256
    quality: int = Field(90, ge=1, le=100)
    method: Literal["tvl1", "dis"] = "tvl1"
    bound: float = Field(20, gt=0)
    """Flow is clipped to this many pixels a step."""

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        fields = FlowFields(self, playhead)
        return lambda step: fields.starting(step / self.fps)

    def past_seconds(self, *, stack: int) -> float:
        """How far back `FlowFields.past` looks."""
        return stack / self.fps + _LONGEST_HOLD_SECONDS + 2 * TOLERANCE_SECONDS

    @property
    def step_cost(self) -> float:
        return 0.0003 + 0.003 * (self.short_side / 256) ** 2

    def for_counting(self) -> Extractor:
        return Flow(fps=self.fps, short_side=8)

    def for_demo(self, *, side: int) -> Self:
        return self.model_copy(update={"fps": max(self.fps, DEMO_FPS)})


class FlowFields:
    """The encoded fields of one pass over a video."""

    def __init__(self, settings: Flow, playhead: Playhead) -> None:
        from actionrec.media.flow.estimator import FlowEstimator

        self.settings, self.playhead = settings, playhead
        self.estimator = FlowEstimator(settings.method)
        # By the frames' times: a frame serves two pairs, and a pair may serve several steps.
        self._prepared: LRUCache[float, Any] = LRUCache(2)
        self._fields: LRUCache[tuple[float, float], bytes] = LRUCache(16)

    def starting(self, seconds: float) -> bytes | None:
        pair = self.playhead.pair(seconds, seconds + 1 / self.settings.fps)
        return self._field(*pair) if pair else None

    def past(self, seconds: float, *, stack: int) -> list[bytes] | None:
        """The stack of fields that ends at `seconds`, made only of frames that have appeared by then."""
        if self.playhead.at(seconds) is None:
            return None
        return [self._ending(seconds - ago / self.settings.fps) for ago in range(stack)[::-1]]

    def _ending(self, seconds: float) -> bytes:
        first, second = self.playhead.latest(seconds - 1 / self.settings.fps), self.playhead.latest(seconds)
        assert second is not None
        if first is second:
            first = self.playhead.before(second) if seconds - second.seconds < _LONGEST_HOLD_SECONDS else None
        return self._field(first, second) if first else self._encode(np.zeros((*self._size(second), 2)))

    def _size(self, frame: Frame) -> tuple[int, int]:
        return fit_short_side(frame.size, self.settings.short_side)

    def _encode(self, flow: np.ndarray) -> bytes:
        return encode_flow(flow, bound=self.settings.bound, quality=self.settings.quality)

    @cachedmethod(lambda self: self._prepared, key=lambda self, frame: frame.seconds)
    def _prepare(self, frame: Frame) -> Any:
        return self.estimator.prepare(frame.grey(self._size(frame)))

    @cachedmethod(lambda self: self._fields, key=lambda self, first, second: (first.seconds, second.seconds))
    def _field(self, first: Frame, second: Frame) -> bytes:
        flow = self.estimator.between(self._prepare(first), self._prepare(second))
        return self._encode(flow / ((second.seconds - first.seconds) * self.settings.fps))
