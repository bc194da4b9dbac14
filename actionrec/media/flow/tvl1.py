"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), with the median filter of Wedel et al. (2009).

This half builds pyramids and walks them from coarse to fine. OpenCV resizes and warps; the solver is in
`tvl1_kernels`.
"""

import functools

import cv2
import numpy as np

from actionrec.media.flow.tvl1_kernels import MARGIN, PLANES, RADIUS, THETA, UX, VY, WARPED, U, V, refine

# The costly fine levels are far apart and warp once. Large motion is found on the cheap ones, which are
# close together and warp more often.
FIRST_SCALE, SCALE = 0.5, 0.7
FINE_LEVELS = 2
FINE_WARPS, WARPS, COARSEST_WARPS = 1, 2, 4
MIN_SIDE = 8
BLUR_SIGMA = 0.85

_LINE = 16  # floats in a cache line, and in the widest vector


Pyramid = list[tuple[np.ndarray, np.ndarray]]  # from fine to coarse: a padded plane, and the image inside it


@functools.lru_cache
def level_shapes(height: int, width: int) -> tuple[tuple[int, int], ...]:
    """A pyramid's levels, from the frame itself to the coarsest."""
    shapes, scale = [(height, width)], FIRST_SCALE
    while min(shape := (round(shapes[-1][0] * scale), round(shapes[-1][1] * scale))) >= MIN_SIDE:
        shapes.append(shape)
        scale = SCALE
    return tuple(shapes)


def count_warps(level: int, *, levels: int) -> int:
    if level == levels - 1:
        return COARSEST_WARPS
    return FINE_WARPS if level < FINE_LEVELS else WARPS


class TVL1:
    """Holds the working memory of the latest frame size. No value in it carries over to the next pair."""

    def __init__(self) -> None:
        self._solvers: list[_Solver] = []

    def prepare(self, grey: np.ndarray) -> Pyramid:
        pyramid: Pyramid = []
        image = grey
        for height, width in level_shapes(*grey.shape):
            if pyramid:
                finer, inside = pyramid[-1]
                blurred = _inside(cv2.GaussianBlur(finer, (3, 3), BLUR_SIGMA), inside.shape[1])
                image = cv2.resize(blurred, (width, height))
            spare = _stride(width) - MARGIN - width
            padded = cv2.copyMakeBorder(image, MARGIN, MARGIN, MARGIN, spare, cv2.BORDER_REPLICATE)
            padded = padded.astype(np.float32, copy=False)
            pyramid.append((padded, _inside(padded, width)))
        return pyramid

    def between(self, first: Pyramid, second: Pyramid) -> np.ndarray:
        if not self._solvers or self._solvers[0].shape != first[0][1].shape:
            self._solvers = [_Solver(*image.shape) for _, image in first]
        coarser = None
        for level, solver in reversed(list(enumerate(self._solvers))):
            solver.start_from(coarser)
            for _ in range(count_warps(level, levels=len(first))):
                solver.warp(first[level][0], second[level][1])
            coarser = solver
        return cv2.merge([self._solvers[0].u, self._solvers[0].v])


class _Solver:
    """The working memory of one pyramid level."""

    def __init__(self, height: int, width: int) -> None:
        self.shape = height, width
        size = PLANES * (height + 2 * MARGIN) * _stride(width)
        memory = np.zeros(size + _LINE, np.float32)
        aligned = -(memory.ctypes.data // memory.itemsize) % _LINE
        self._work = memory[aligned : aligned + size].reshape(PLANES, -1)
        planes = _inside(self._work.reshape(PLANES, -1, _stride(width)), width)
        planes[RADIUS] = THETA
        self.u, self.v, self._warped = planes[U], planes[V], planes[WARPED]

    def start_from(self, coarser: "_Solver | None") -> None:
        """Take over the flow of the level above, using it up, or start from rest."""
        self._work[UX : VY + 1] = 0
        if coarser is None:
            self._work[U : V + 1] = 0
            return
        for axis, small, large in ((1, coarser.u, self.u), (0, coarser.v, self.v)):
            small *= large.shape[axis] / small.shape[axis]
            cv2.resize(small, self.shape[::-1], large)

    def warp(self, padded_first: np.ndarray, second: np.ndarray) -> None:
        """Pull `second` back by the flow so far, and solve for the motion that remains."""
        flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        cv2.remap(second, self.u, self.v, flags, self._warped, cv2.BORDER_REPLICATE)
        refine(self._work, padded_first.ravel(), *self.shape, padded_first.shape[1])


def _stride(width: int) -> int:
    """The length of a padded row: whole cache lines."""
    return -(-(width + 2 * MARGIN) // _LINE) * _LINE


def _inside(padded: np.ndarray, width: int) -> np.ndarray:
    return padded[..., MARGIN:-MARGIN, MARGIN : MARGIN + width]
