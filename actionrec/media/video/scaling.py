"""Scaling 8-bit planes with an area filter, in integers, so that every machine gives the same bytes.

Blending whole rows is work that vector instructions do well, and blending neighbours within a row is not.
So a plane is scaled along its height, transposed, scaled again and transposed back.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy import uint16 as u16

_BITS = 7  # of a weight, which leaves room in 16 for a gain of up to 2
_ONE = 1 << _BITS
_TAPS = 3  # rows blended in one sweep: all that shrinking to over half the size needs

COMPILE_AFTER_VALUES = 10_000_000
"""The compiled loop is over four times as fast as NumPy and gives the same bytes, but takes most of a second
and 100 MB to load. This is about 100 frames: more than one clip's prediction, less than a minute of video."""
_values_made = 0


class Levels(NamedTuple):
    """A level x becomes x * gain - black."""

    gain: float = 1.0
    black: float = 0.0


class _Filter(NamedTuple):
    rows: np.ndarray  # for each new row, the old rows that it blends
    weights: np.ndarray
    black: int


def scale(planes: list[np.ndarray], width: int, size: tuple[int, int], levels: Levels) -> np.ndarray:
    """Scale the first `width` columns of planes of one shape, giving (planes, *size)."""
    global _values_made
    _values_made += len(planes) * size[0] * size[1]
    blend = _compiled() if _values_made > COMPILE_AFTER_VALUES else _blend_with_numpy
    down = _filter(len(planes[0]), size[0], Levels())
    shorter = np.empty((len(planes), size[0], width), np.uint8)
    for index, plane in enumerate(planes):
        blend(plane, *down, shorter[index])
    turned = np.empty((size[1], len(planes) * size[0]), np.uint8)
    blend(cv2.transpose(shorter.reshape(-1, width)), *_filter(width, size[1], levels), turned)
    return cv2.transpose(turned).reshape(-1, *size)


@functools.lru_cache(64)
def _filter(old: int, new: int, levels: Levels) -> _Filter:
    """Each new row is the mean of the span that it covers. Widening that to one old row makes it bilinear."""
    span = max(old / new, 1)
    starts = (np.arange(new)[:, None] + 0.5) * old / new - span / 2
    edges = np.floor(starts) + np.arange(math.ceil((math.ceil(span) + 1) / _TAPS) * _TAPS + 1)
    # Rounding the running total keeps every row's sum the same, so that a flat picture stays flat.
    total = round(levels.gain * _ONE)
    weights = np.diff(np.round(total * np.clip((edges - starts) / span, 0, 1))).astype(u16)
    black = round(levels.black * _ONE + 128 * (total - levels.gain * _ONE))  # exact at mid-grey
    return _Filter(np.clip(edges[:, :-1], 0, old - 1).astype(np.uint32), weights, black)


def _blend_with_numpy(
    plane: np.ndarray, rows: np.ndarray, weights: np.ndarray, black: int, out: np.ndarray
) -> None:
    sums = np.einsum("ik,ikx->ix", weights, plane[rows, : out.shape[1]])
    cv2.addWeighted(sums, 1 / _ONE, sums, 0, (0.5 - black) / _ONE, out, cv2.CV_8U)  # 0.5 rounds ties up


@functools.cache
def _compiled() -> Callable[..., None]:
    from actionrec.media.jit import kernel

    return kernel(_blend_with_loops)


def _blend_with_loops(
    plane: np.ndarray, rows: np.ndarray, weights: np.ndarray, black: int, out: np.ndarray
) -> None:
    """For Numba. The casts keep the arithmetic in 16-bit lanes."""
    width, taps, floor = np.uint64(out.shape[1]), rows.shape[1], u16(black)
    sums = np.zeros(width, u16)
    for i in range(len(out)):
        for k in range(0, taps, _TAPS):
            a, b, c = rows[i, k], rows[i, k + 1], rows[i, k + 2]
            wa, wb, wc = weights[i, k], weights[i, k + 1], weights[i, k + 2]
            kept = u16(0xFFFF if k else 0)
            for x in range(width):
                total = u16((sums[x] & kept) + wa * plane[a, x] + wb * plane[b, x] + wc * plane[c, x])
                if k + _TAPS < taps:
                    sums[x] = total
                else:
                    level = u16(max(u16(total + _ONE // 2), floor) - floor)
                    out[i, x] = min(u16(level >> _BITS), u16(255))
