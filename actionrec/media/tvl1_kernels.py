"""The compiled loops of TV-L1.

Every plane is flat float32 with `MARGIN` spare pixels on each side, and a row is `stride` long. A pixel's
neighbours are then the same plane shifted, so each loop is one branch-free run that LLVM vectorises.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import float32 as f32

MARGIN = 2
BAND = 1024

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
_inner = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def _kernel(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)


@_inner
def data_step(residual: f32, gx: f32, gy: f32, limit: f32) -> f32:
    """How far to move against the gradient: the paper's three-way threshold as one clamp."""
    return max(-limit, min(limit, residual / (gx * gx + gy * gy + f32(1e-3))))


@_inner
def project(px: f32, py: f32, radius: f32) -> tuple[f32, f32]:
    """Bring a dual vector back into its disc."""
    scale = min(f32(1), radius / f32(math.sqrt(px * px + py * py + f32(1e-12))))
    return px * scale, py * scale


@_inner
def median5(a: f32, b: f32, c: f32, d: f32, e: f32) -> f32:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@_kernel
def linearise(first, warped, flow, data, stride):
    n = first.size - 2 * stride
    row, one = np.uint64(stride), np.uint64(1)
    for k in range(n):
        i = np.uint64(k) + row
        gx = f32(0.25) * (first[i + one] - first[i - one] + warped[i + one] - warped[i - one])
        gy = f32(0.25) * (first[i + row] - first[i - row] + warped[i + row] - warped[i - row])
        inside = abs(gx) + abs(gy) + abs(warped[i]) < f32(1e4)
        gx, gy = (gx, gy) if inside else (f32(0), f32(0))
        data[0, i], data[1, i] = gx, gy
        data[2, i] = warped[i] - first[i] - gx * flow[0, i] - gy * flow[1, i]


@_kernel
def iterate(flow, dual, data, radius, stride, iterations, limit, tau):
    row, one = np.uint64(stride), np.uint64(1)
    end = radius.size - stride
    for front in range(stride, end + iterations * stride, BAND):
        for iteration in range(iterations):
            start = front - iteration * stride
            lo = max(start, stride)
            for k in range(min(start + BAND, end) - lo):
                i = np.uint64(lo) + np.uint64(k)
                u, v, gx, gy = flow[0, i], flow[1, i], data[0, i], data[1, i]
                step = data_step(data[2, i] + gx * u + gy * v, gx, gy, limit)
                u += dual[0, i] - dual[0, i - one] + dual[1, i] - dual[1, i - row] - step * gx
                v += dual[2, i] - dual[2, i - one] + dual[3, i] - dual[3, i - row] - step * gy
                flow[0, i], flow[1, i] = u, v
            lo = max(start - stride, stride)
            for c in range(2):
                for k in range(min(start - stride + BAND, end) - lo):
                    i = np.uint64(lo) + np.uint64(k)
                    px = dual[2 * c, i] + tau * (flow[c, i + one] - flow[c, i])
                    py = dual[2 * c + 1, i] + tau * (flow[c, i + row] - flow[c, i])
                    dual[2 * c, i], dual[2 * c + 1, i] = project(px, py, radius[i])


@_kernel
def median(source, target, step):
    s = np.uint64(step)
    for k in range(source.size - 4 * step):
        i = np.uint64(k) + s + s
        target[i] = median5(source[i - s - s], source[i - s], source[i], source[i + s], source[i + s + s])


@_kernel
def fill_margin(planes, width):
    count, rows, stride = planes.shape
    for c in range(count):
        for y in range(MARGIN, rows - MARGIN):
            for x in range(MARGIN):
                planes[c, y, x] = planes[c, y, MARGIN]
                planes[c, y, MARGIN + width + x] = planes[c, y, MARGIN + width - 1]
        for y in range(MARGIN):
            for x in range(stride):
                planes[c, y, x] = planes[c, MARGIN, x]
                planes[c, rows - 1 - y, x] = planes[c, rows - 1 - MARGIN, x]
