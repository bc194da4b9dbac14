"""The compiled half of TV-L1: everything that happens between one warp and the next.

A plane is float32 with at least `MARGIN` spare pixels on each side. Flattened, a pixel's neighbours are the
same plane shifted by one or by a row, so most loops are a single branch-free run that LLVM vectorises.
Indices are unsigned because Numba's wrap-around of negative ones would prevent that.

The public functions above `refine` work on one pixel, and the CUDA kernel calls them too.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from actionrec.media.jit import OPTIONS, kernel

LAMBDA = f32(1.5)  # weight of brightness constancy against smoothness
THETA = f32(0.3)  # the paper's coupling of the two, and the radius of the dual ball
TAU = f32(0.3)  # dual step; the iteration diverges from 0.5
FAINT = f32(1)  # gradients below this, in grey levels a pixel, are mostly noise
MISMATCH = f32(8)  # pixels that differ by more grey levels say little about the exposure
ITERATIONS = 16

MARGIN = 2  # the reach of the derivative and of the median
BAND = 4096  # pixels that pass through all iterations together, while they are in cache

# The planes of a level's working memory. The dual variable is θ times the paper's p.
U, V, UX, UY, VX, VY, GX, GY, OFFSET, RADIUS, WARPED = range(11)
PLANES = 11

_INLINE: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
_inner = numba.njit(**OPTIONS, **_INLINE)
_spliced = numba.njit(**OPTIONS, inline="always")  # left to LLVM's inlining, the hot loops are 5% slower


@_inner
def derivative(plane: np.ndarray, i: u64, step: u64) -> f32:
    """Five-point derivative. The three-point one understates fine texture, so that warps overshoot."""
    near = plane[i + step] - plane[i - step]
    far = plane[i + step + step] - plane[i - step - step]
    return f32(0.75) * near - f32(0.125) * far


@_inner
def constraint(gx: f32, gy: f32, change: f32, u: f32, v: f32) -> tuple[f32, f32, f32]:
    """Brightness constancy near the flow (u, v), as (a, b, c) of the line a·u + b·v + c = 0.

    Unlike the paper's, it is divided by the gradient's length. The residual is then in pixels, so strong
    edges do not overrule the smoothing, and the iterations need no division.
    """
    weight = f32(1) / f32(math.sqrt(gx * gx + gy * gy + FAINT * FAINT))
    return weight * gx, weight * gy, weight * (change - gx * u - gy * v)


@_inner
def data_step(residual: f32) -> f32:
    """How far to move against the gradient: the paper's three-way threshold as one clamp."""
    return max(-LAMBDA * THETA, min(LAMBDA * THETA, residual))


@_inner
def project(a: f32, b: f32, c: f32, d: f32, radius: f32) -> tuple[f32, f32, f32, f32]:
    """Bring the dual variable back into its ball. One ball for u and v makes them share their edges."""
    scale = min(f32(1), radius / f32(math.sqrt(a * a + b * b + c * c + d * d + f32(1e-12))))
    return a * scale, b * scale, c * scale, d * scale


@_inner
def median5(a: f32, b: f32, c: f32, d: f32, e: f32) -> f32:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@_inner
def exposure_weight(change: f32) -> f32:
    return f32(1) / (MISMATCH * MISMATCH + change * change)


@_inner
def linearise_at(
    work: np.ndarray, first: np.ndarray, exposure: f32, x: int, y: int, height: int, width: int, stride: int
) -> None:
    one, row, warped = u64(1), u64(stride), work[WARPED]
    i = u64((y + MARGIN) * stride + MARGIN) + u64(x)
    u, v = work[U, i], work[V, i]
    gx = f32(0.5) * (derivative(first, i, one) + derivative(warped, i, one))
    gy = f32(0.5) * (derivative(first, i, row) + derivative(warped, i, row))
    # A pixel that leaves the frame has nothing to match, and follows its neighbours.
    to_x, to_y = f32(np.int32(x)) + u, f32(y) + v
    if (min(to_x, to_y) < f32(-0.5)) | (to_x > f32(width - 0.5)) | (to_y > f32(height - 0.5)):
        gx = gy = f32(0)
    change = warped[i] - first[i] - exposure
    work[GX, i], work[GY, i], work[OFFSET, i] = constraint(gx, gy, change, u, v)


@_spliced
def update_flow_at(work: np.ndarray, i: u64, row: u64) -> None:
    one = u64(1)
    u, v, gx, gy = work[U, i], work[V, i], work[GX, i], work[GY, i]
    step = data_step(gx * u + gy * v + work[OFFSET, i])
    u += work[UX, i] - work[UX, i - one] + work[UY, i] - work[UY, i - row] - step * gx
    v += work[VX, i] - work[VX, i - one] + work[VY, i] - work[VY, i - row] - step * gy
    work[U, i], work[V, i] = u, v


@_spliced
def update_dual_at(work: np.ndarray, i: u64, row: u64) -> None:
    one = u64(1)
    work[UX, i], work[UY, i], work[VX, i], work[VY, i] = project(
        work[UX, i] + TAU * (work[U, i + one] - work[U, i]),
        work[UY, i] + TAU * (work[U, i + row] - work[U, i]),
        work[VX, i] + TAU * (work[V, i + one] - work[V, i]),
        work[VY, i] + TAU * (work[V, i + row] - work[V, i]),
        work[RADIUS, i],
    )


@_inner
def median_at(plane: np.ndarray, i: u64, s: u64) -> f32:
    return median5(plane[i - s - s], plane[i - s], plane[i], plane[i + s], plane[i + s + s])


@_inner
def _fill_margin(plane: np.ndarray, height: int, width: int, stride: int) -> None:
    """Repeat the outermost pixels."""
    for y in range(MARGIN, MARGIN + height):
        left = y * stride + MARGIN
        right = left + width - 1
        for k in range(1, MARGIN + 1):
            plane[left - k], plane[right + k] = plane[left], plane[right]
    top, bottom = MARGIN * stride, (MARGIN + height - 1) * stride
    for k in range(1, MARGIN + 1):
        for x in range(stride):
            plane[top - k * stride + x], plane[bottom + k * stride + x] = plane[top + x], plane[bottom + x]


@_inner
def _exposure_change(first: np.ndarray, warped: np.ndarray, height: int, width: int, stride: int) -> f32:
    """How much brighter the whole scene became, which faint texture would otherwise read as motion."""
    total = weights = f32(0)
    for y in range(height):
        for x in range(width):
            i = u64((y + MARGIN) * stride + MARGIN) + u64(x)
            change = warped[i] - first[i]
            weight = exposure_weight(change)
            total += weight * change
            weights += weight
    return total / weights


@_inner
def _linearise(work: np.ndarray, first: np.ndarray, height: int, width: int, stride: int) -> None:
    exposure = _exposure_change(first, work[WARPED], height, width, stride)
    for y in range(height):
        for x in range(width):
            linearise_at(work, first, exposure, x, y, height, width, stride)


@_inner
def _update_flow(work: np.ndarray, start: int, stride: int) -> None:
    low = max(start, stride)
    for k in range(min(start + BAND, work.shape[1] - stride) - low):
        update_flow_at(work, u64(low) + u64(k), u64(stride))


@_inner
def _update_dual(work: np.ndarray, start: int, stride: int) -> None:
    low = max(start, stride)
    for k in range(min(start + BAND, work.shape[1] - stride) - low):
        update_dual_at(work, u64(low) + u64(k), u64(stride))


@_inner
def _median(source: np.ndarray, target: np.ndarray, step: int) -> None:
    s = u64(step)
    for k in range(source.size - 4 * step):
        i = u64(k) + s + s
        target[i] = median_at(source, i, s)


@kernel
def refine(work: np.ndarray, first: np.ndarray, height: int, width: int, stride: int) -> None:
    """Improve the flow in `work`, whose WARPED plane is the second frame pulled back by that flow.

    `work` is PLANES × pixels. RADIUS is zero in the margin, which keeps the margin from pulling on the frame.
    """
    for plane in (U, V, WARPED):
        _fill_margin(work[plane], height, width, stride)
    _linearise(work, first, height, width, stride)
    # An update needs only the rows next to its own, so each iteration trails the one before it by a row.
    # The result is that of whole sweeps.
    for front in range(stride, work.shape[1] + ITERATIONS * stride, BAND):
        for iteration in range(ITERATIONS):
            _update_flow(work, front - iteration * stride, stride)
            _update_dual(work, front - (iteration + 1) * stride, stride)
    # A median of five along rows, then along columns, removes outliers for a fraction of a 5×5's cost.
    for plane in (U, V):
        _fill_margin(work[plane], height, width, stride)
        _median(work[plane], work[WARPED], 1)
        _median(work[WARPED], work[plane], stride)
