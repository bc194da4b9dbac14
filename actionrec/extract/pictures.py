"""The JPEG pictures of a step: a frame, a flow field, or what a network will look at."""

from typing import Any, Protocol

import numpy as np
from cachetools import LRUCache, cachedmethod

from actionrec.extract.playhead import TOLERANCE_SECONDS, Playhead
from actionrec.media.flow_codec import encode_flow
from actionrec.media.video.frame import Frame, fit_short_side
from actionrec.recipe.inputs import Extract, Features, Flow, Frames, Objects
from actionrec.store.table import Row

# A frame that stays on screen longer than this shows a still scene, not a low frame rate.
_LONGEST_HOLD_SECONDS = 0.5


class Camera(Protocol):
    lead_seconds: float
    """How far before a step it looks."""

    def capture(self, playhead: Playhead, seconds: float) -> Row | None:
        """The pictures of the step at `seconds`, or None if the video has no such step."""


def camera_for(settings: Extract) -> Camera:
    match settings:
        case Frames():
            return _FrameCamera(settings)
        case Flow():
            return _FlowCamera(settings)
        case Features(pictures=Flow() as flow):
            return _Strict(_PastFlowCamera(flow, stack=settings.stack))
        case Features(pictures=Frames() as frames):
            return _Strict(_FrameCamera(frames))
        case Objects():
            return _Strict(_FrameCamera(Frames(fps=settings.fps, short_side=settings.short_side)))
    raise AssertionError(f"{settings.kind} does not read pictures")


class _Strict:
    """Takes back the playhead's tolerance. Anticipation may not see a frame even a millisecond early."""

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.lead_seconds = camera.lead_seconds + TOLERANCE_SECONDS

    def capture(self, playhead: Playhead, seconds: float) -> Row | None:
        return self.camera.capture(playhead, seconds - TOLERANCE_SECONDS + 1e-7)


class _FrameCamera:
    lead_seconds = 0.0

    def __init__(self, settings: Frames) -> None:
        self.settings = settings

    def capture(self, playhead: Playhead, seconds: float) -> bytes | None:
        frame = playhead.at(seconds)
        if frame is None:
            return None
        return frame.jpeg(fit_short_side(frame.size, self.settings.short_side), quality=self.settings.quality)


class _FlowCamera:
    """Row k is the displacement from step k to step k + 1."""

    lead_seconds = 0.0

    def __init__(self, settings: Flow) -> None:
        from actionrec.media.flow.estimator import FlowEstimator  # Numba is slow to import

        self.settings = settings
        self.estimator = FlowEstimator(settings.method)
        # By the frames' times: a frame serves two pairs, and a pair may serve several steps.
        self._prepared: LRUCache[float, Any] = LRUCache(2)
        self._fields: LRUCache[tuple[float, float], bytes] = LRUCache(16)

    def capture(self, playhead: Playhead, seconds: float) -> Row | None:
        first = playhead.at(seconds)
        if first is None:
            return None
        second = playhead.latest(seconds + 1 / self.settings.fps)
        if second is first:  # the video is slower than the table, which does not mean that nothing moves
            second = playhead.after(first)
        return self.field(first, second) if second else None

    def size(self, frame: Frame) -> tuple[int, int]:
        return fit_short_side(frame.size, self.settings.short_side)

    def encode(self, flow: np.ndarray) -> bytes:
        return encode_flow(flow, bound=self.settings.bound, quality=self.settings.quality)

    @cachedmethod(lambda self: self._prepared, key=lambda self, frame: frame.seconds)
    def _prepare(self, frame: Frame) -> Any:
        return self.estimator.prepare(frame.grey(self.size(frame)))

    @cachedmethod(lambda self: self._fields, key=lambda self, first, second: (first.seconds, second.seconds))
    def field(self, first: Frame, second: Frame) -> bytes:
        flow = self.estimator.between(self._prepare(first), self._prepare(second))
        return self.encode(flow / ((second.seconds - first.seconds) * self.settings.fps))


class _PastFlowCamera(_FlowCamera):
    """The stack of fields that ends at a step, made only of frames that have appeared by then."""

    def __init__(self, settings: Flow, *, stack: int) -> None:
        super().__init__(settings)
        self.stack = stack
        self.lead_seconds = stack / settings.fps + _LONGEST_HOLD_SECONDS + 2 * TOLERANCE_SECONDS

    def capture(self, playhead: Playhead, seconds: float) -> list[bytes] | None:
        if playhead.at(seconds) is None:
            return None
        return [self._ending(playhead, seconds - ago / self.settings.fps) for ago in range(self.stack)[::-1]]

    def _ending(self, playhead: Playhead, seconds: float) -> bytes:
        first, second = playhead.latest(seconds - 1 / self.settings.fps), playhead.latest(seconds)
        assert second is not None
        if first is second:
            first = playhead.before(second) if seconds - second.seconds < _LONGEST_HOLD_SECONDS else None
        return self.field(first, second) if first else self.encode(np.zeros((*self.size(second), 2)))
