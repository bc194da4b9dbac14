"""TV-L1 optical flow (Zach, Pock and Bischof, 2007), solved from coarse to fine."""

from typing import Any

import cv2
import numpy as np

from actionrec.media import tvl1_kernels as kernels
from actionrec.media.tvl1_kernels import MARGIN

S: dict[str, Any] = dict(
    lam=0.3, theta=0.3, tau=0.25, sched=((1, 10), (2, 12), (4, 15)), minside=8, hp=0.0, hps=2.0, edge=0.0,
    interp=cv2.INTER_LINEAR, blur=0.0, down=0, scale=0.5, keep=0, lamc=1.0, floor=0.0,
)


def _planes(count, height, width):
    stride = -(-(width + 2 * MARGIN) // 16) * 16
    size = count * (height + 2 * MARGIN) * stride
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    planes = memory[start : start + size].reshape(count, -1, stride)
    return planes, planes[:, MARGIN:-MARGIN, MARGIN : MARGIN + width], planes.reshape(count, -1)


class TVL1:
    def __init__(self):
        self.work = {}

    def prepare(self, grey):
        image = grey.astype(np.float32)
        levels = []
        while True:
            h, w = image.shape
            planes, view, flat = _planes(2, h, w)
            view[0] = cv2.GaussianBlur(image, (3, 3), S["blur"]) if S["blur"] else image
            size = (max(round(w * S["scale"]), 1), max(round(h * S["scale"]), 1))
            if S["down"]:
                small = cv2.resize(cv2.GaussianBlur(image, (3, 3), S["down"]), size)
            else:
                small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
            if S["hp"]:
                view[0] -= S["hp"] * cv2.GaussianBlur(image, (0, 0), S["hps"])
            view[1] = S["theta"]
            if S["edge"]:
                g = cv2.magnitude(cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1)) / 8
                view[1] *= S["floor"] + (1 - S["floor"]) / (1 + S["edge"] * g)
            kernels.fill_margin(planes[:1], w)
            levels.append((view[0], flat[0], flat[1]))
            if min(size) < S["minside"]:
                return levels
            image = small

    def between(self, first, second):
        previous = None
        for level in reversed(range(len(first))):
            view0, flat0, radius = first[level]
            h, w = view0.shape
            if (h, w) not in self.work:
                self.work[h, w] = (*_planes(11, h, w), np.mgrid[:h, :w].astype(np.float32))
            planes, view, flat, grid = self.work[h, w]
            stride = planes.shape[2]
            flat[:6] = 0
            if previous is not None:
                cv2.resize(previous[0] * (w / previous.shape[2]), (w, h), view[0])
                cv2.resize(previous[1] * (h / previous.shape[1]), (w, h), view[1])
                if S["keep"]:
                    for c in range(2, 6):
                        cv2.resize(previous[c] * S["keep"], (w, h), view[c])
            warps, iterations = S["sched"][min(level, len(S["sched"]) - 1)]
            limit = np.float32(S["lam"] * S["theta"] * S["lamc"] ** min(level, 3))
            for _ in range(warps):
                kernels.fill_margin(planes[:2], w)
                x, y = grid[1] + view[0], grid[0] + view[1]
                flat[9] = 1e6
                cv2.remap(second[level][0], x, y, S["interp"], view[9], cv2.BORDER_REPLICATE)
                view[9][(x < -0.5) | (y < -0.5) | (x > w - 0.5) | (y > h - 0.5)] = 3e6
                kernels.linearise(flat0, flat[9], flat[:2], flat[6:9], stride)
                kernels.iterate(flat[:2], flat[2:6], flat[6:9], radius, stride, iterations, limit, np.float32(S["tau"]))
                kernels.fill_margin(planes[:2], w)
                for c in range(2):
                    kernels.median(flat[c], flat[10], 1)
                    kernels.median(flat[10], flat[c], stride)
            previous = view
        return cv2.merge([previous[0], previous[1]])
