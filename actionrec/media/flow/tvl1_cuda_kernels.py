"""TV-L1's solver on CUDA: the loops around the per-pixel functions of `tvl1_kernels`.

A block of threads owns one pair. Its sweeps are then separated by the block's barrier instead of by launches,
so that a whole pyramid level is one launch. Threads take neighbouring pixels, which coalesces their reads.
"""

# Numba declares its device intrinsics with the signatures of their compilers, not of their calls.
# mypy: disable-error-code="call-arg, call-overload, operator"

import numpy as np
from numba import cuda, float32
from numpy import float32 as f32
from numpy import uint64 as u64

from actionrec.media.flow.tvl1_kernels import (
    ITERATIONS,
    MARGIN,
    WARPED,
    U,
    V,
    exposure_weight,
    linearise_at,
    median_at,
    update_dual_at,
    update_flow_at,
)

THREADS = 1024  # a block may be launched with any power of two up to this

_device = cuda.jit(device=True, fastmath=True)


@_device
def _nearest(x: int, y: int, height: int, width: int) -> int:
    """The place in a padded plane of the frame's pixel that is closest to (x, y)."""
    return (max(0, min(y, height - 1)) + MARGIN) * (width + 2 * MARGIN) + max(0, min(x, width - 1)) + MARGIN


@_device
def _fill_margin(plane: np.ndarray, height: int, width: int) -> None:
    stride = width + 2 * MARGIN
    for i in range(cuda.threadIdx.x, len(plane), cuda.blockDim.x):
        source = _nearest(i % stride - MARGIN, i // stride - MARGIN, height, width)
        if source != i:
            plane[i] = plane[source]
    cuda.syncthreads()


@_device
def _sample(plane: np.ndarray, x: f32, y: f32, height: int, width: int) -> f32:
    """Bilinear, repeating the border."""
    x, y = max(f32(0), min(x, f32(width - 1))), max(f32(0), min(y, f32(height - 1)))
    left, top = np.int32(x), np.int32(y)
    across, down = x - f32(left), y - f32(top)
    i = _nearest(left, top, height, width)
    j = i + width + 2 * MARGIN
    above = plane[i] + across * (plane[i + 1] - plane[i])
    below = plane[j] + across * (plane[j + 1] - plane[j])
    return above + down * (below - above)


@_device
def _warp(work: np.ndarray, first: np.ndarray, second: np.ndarray, height: int, width: int) -> f32:
    """Pull `second` back by the flow so far. Returns how much brighter the whole scene became."""
    total = weights = f32(0)
    for k in range(cuda.threadIdx.x, height * width, cuda.blockDim.x):
        x, y = k % width, k // width
        i = _nearest(x, y, height, width)
        work[WARPED, i] = _sample(second, f32(x) + work[U, i], f32(y) + work[V, i], height, width)
        change = work[WARPED, i] - first[i]
        weight = exposure_weight(change)
        total += weight * change
        weights += weight
    # Atomic additions would make the rounding differ from run to run.
    sums, me, half = cuda.shared.array((2, THREADS), float32), cuda.threadIdx.x, cuda.blockDim.x // 2
    sums[0, me], sums[1, me] = total, weights
    cuda.syncthreads()
    while half:
        if me < half:
            sums[0, me] += sums[0, me + half]
            sums[1, me] += sums[1, me + half]
        cuda.syncthreads()
        half //= 2
    return sums[0, 0] / sums[1, 0]


@_device
def _median(source: np.ndarray, target: np.ndarray, step: int) -> None:
    for i in range(2 * step + cuda.threadIdx.x, len(source) - 2 * step, cuda.blockDim.x):
        target[i] = median_at(source, u64(i), u64(step))
    cuda.syncthreads()


# Without the bound, the compiler takes more registers than a block of this size can have.
@cuda.jit(fastmath=True, launch_bounds=THREADS)
def solve_level(works: np.ndarray, frames: np.ndarray, height: int, width: int, warps: int) -> None:
    """Warp and refine each pair `warps` times. `works` is (N, PLANES, pixels), `frames` (N+1, pixels)."""
    pair, me, threads, stride = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x, width + 2 * MARGIN
    work, first, second = works[pair], frames[pair], frames[pair + 1]
    for _ in range(warps):
        exposure = _warp(work, first, second, height, width)
        for plane in (U, V, WARPED):
            _fill_margin(work[plane], height, width)
        for k in range(me, height * width, threads):
            linearise_at(work, first, exposure, k % width, k // width, height, width, stride)
        cuda.syncthreads()
        for _ in range(ITERATIONS):
            for i in range(stride + me, len(first) - stride, threads):
                update_flow_at(work, u64(i), u64(stride))
            cuda.syncthreads()
            for i in range(stride + me, len(first) - stride, threads):
                update_dual_at(work, u64(i), u64(stride))
            cuda.syncthreads()
        for plane in (U, V):
            _fill_margin(work[plane], height, width)
            _median(work[plane], work[WARPED], 1)
            _median(work[WARPED], work[plane], stride)
