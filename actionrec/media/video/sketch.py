"""A video's motion in a few bytes a step, which survive re-encoding, scaling and trimming.

Each step has 128 bits: the signs of fixed random projections of how a 16×16 picture changes over the next
0.8 s. Whatever stands still cancels out, so two clips from one fixed camera agree on only half of the bits.
"""

import functools
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from actionrec.media.video.frame import Frame

VERSION = 1
"""Raise this when the same video comes to give other bits."""
STEPS_PER_SECOND = 10
BITS = 128

_SIDE = 16
_GAP_SECONDS = 0.06  # between the frames that are looked at
_MOST_FRAMES = 10_000
_CHANGES, _STEPS_PER_CHANGE = 4, 2
_SMOOTHING_STEPS = 4  # on each side, so that it matters little where between two steps a copy was cut
_BLOCK_STEPS = 200
_STILL_LEVELS = 0.4  # a smaller change is mostly the codec's noise


class Sketch(NamedTuple):
    """The steps at which something moves."""

    steps: np.ndarray
    """(N,) int32, ascending."""
    bits: np.ndarray
    """(N, BITS / 32) uint32."""


class Sketcher:
    """Looks at the frames of a pass that is made for another purpose."""

    def __init__(self) -> None:
        self._seconds: list[float] = []
        self._pictures: list[np.ndarray] = []

    def watch(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        due = 0.0
        for frame in frames:
            if frame.seconds >= due and len(self._seconds) < _MOST_FRAMES:
                self._seconds.append(frame.seconds)
                self._pictures.append(frame.thumbnail(_SIDE))
                due = frame.seconds + _GAP_SECONDS
            yield frame

    def sketch(self) -> Sketch | None:
        """None if too little was seen, or nothing moved."""
        if not self._seconds:
            return None
        first, last = (round(self._seconds[end] * STEPS_PER_SECOND) for end in (0, -1))
        count = min(last - first + 1 - _CHANGES * _STEPS_PER_CHANGE, _MOST_FRAMES)
        if count < 1:
            return None
        pictures = self._smoothed(first, count + _CHANGES * _STEPS_PER_CHANGE)
        change = pictures[_STEPS_PER_CHANGE:] - pictures[:-_STEPS_PER_CHANGE]
        changes = np.hstack([change[each * _STEPS_PER_CHANGE :][:count] for each in range(_CHANGES)])
        moving = np.flatnonzero(changes.std(axis=1) > _STILL_LEVELS)
        bits = np.packbits(changes[moving] @ _projections() > 0, axis=1).view(np.uint32)
        return Sketch((first + moving).astype(np.int32), bits) if len(moving) else None

    def _smoothed(self, first: int, count: int) -> np.ndarray:
        """(count, pixels): the picture's detail at each step, averaged over the steps around it."""
        seen = np.array(self._pictures, np.float32).reshape(len(self._pictures), -1)
        places, smooth = np.array(self._seconds, np.float32) * STEPS_PER_SECOND - first, []
        for steps in np.split(np.arange(count, dtype=np.float32), range(_BLOCK_STEPS, count, _BLOCK_STEPS)):
            # With the frame before, which stands for a stretch that has none of its own.
            start, stop = np.searchsorted(places, [steps[0] - _SMOOTHING_STEPS, steps[-1] + _SMOOTHING_STEPS])
            near = slice(max(0, start - 1), stop + 1)
            weights = np.maximum(_SMOOTHING_STEPS - np.abs(steps[:, None] - places[near]), 1e-6)
            smooth.append(weights / weights.sum(axis=1, keepdims=True) @ seen[near])
        return np.concatenate(smooth) @ _detail()


@functools.cache
def _detail() -> np.ndarray:
    """Takes the mean of its neighbours from each pixel, so that a change of lighting counts for little."""
    units = np.eye(_SIDE**2, dtype=np.float32).reshape(-1, _SIDE, _SIDE)
    return np.array([(each - cv2.blur(each, (3, 3))).ravel() for each in units])


@functools.cache
def _projections() -> np.ndarray:
    """From a hash, since NumPy may change the numbers that a seed gives."""
    data = hashlib.shake_128(b"actionrec").digest(_CHANGES * _SIDE**2 * BITS // 8)
    return np.unpackbits(np.frombuffer(data, np.uint8)).reshape(-1, BITS).astype(np.float32) * 2 - 1
