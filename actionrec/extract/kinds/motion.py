"""Histograms of optical flow. Row k describes the motion that starts at step k."""

from typing import Any, Literal

import cv2
import numpy as np
from cachetools import LRUCache, cachedmethod

from actionrec.extract.base import Extractor, StepReader
from actionrec.extract.kinds.flow import Flow
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.media.flow.histograms import describe_flow
from actionrec.media.video.frame import Frame, fit_short_side
from actionrec.recipe.inputs import Side

LONGEST_PAIR_SECONDS = 0.1
"""At a low rate, flow is still measured over this long, since it cannot follow a larger change."""


class Motion(Extractor):
    gives = "motion"

    kind: Literal["motion"] = "motion"
    short_side: Side = 96
    """Flow is estimated at this size, and described at half of it."""

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        fields = SmallFields(playhead, fps=self.fps, short_side=self.short_side)

        def read(step: int) -> np.ndarray | None:
            flow = fields.starting(step / self.fps)
            return None if flow is None else describe_flow(flow)

        return read

    @property
    def step_cost(self) -> float:
        return 0.001 * (self.short_side / 96) ** 2

    def for_counting(self) -> Extractor:
        return Flow(fps=self.fps).for_counting()


class SmallFields:
    """The flow fields of one pass over a video, at half of `short_side` whatever the video's size."""

    def __init__(self, playhead: Playhead, *, fps: float, short_side: int) -> None:
        from actionrec.media.flow.estimator import FlowEstimator

        self.playhead, self.short_side = playhead, short_side
        self.seconds = min(LONGEST_PAIR_SECONDS, 1 / fps)
        self.estimator = FlowEstimator()
        self._prepared: LRUCache[float, Any] = LRUCache(2)

    def starting(self, seconds: float) -> np.ndarray | None:
        """None if the video has no two frames left."""
        if not (pair := self.playhead.pair(seconds, seconds + self.seconds)):
            return None
        flow = self.estimator.between(*map(self._prepare, pair))
        enlarged = self.short_side / min(flow.shape[:2])
        small = cv2.resize(flow, None, fx=enlarged / 2, fy=enlarged / 2, interpolation=cv2.INTER_AREA)
        return small * np.float32(enlarged * self.seconds / (pair[1].seconds - pair[0].seconds))

    @cachedmethod(lambda self: self._prepared, key=lambda self, frame: frame.seconds)
    def _prepare(self, frame: Frame) -> Any:
        return self.estimator.prepare(frame.grey(fit_short_side(frame.size, self.short_side)))
