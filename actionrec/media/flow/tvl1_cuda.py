"""TV-L1 for many pairs at once on a GPU. Torch builds the pyramids, as OpenCV does in `tvl1`."""

import warnings
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numba import cuda
from torch import Tensor
from torch.nn import functional as F

from actionrec.media.flow.tvl1 import BLUR_SIGMA, count_warps, level_shapes
from actionrec.media.flow.tvl1_cuda_kernels import THREADS, solve_level
from actionrec.media.flow.tvl1_kernels import MARGIN, PLANES, RADIUS, THETA, U, V

MAX_BATCH_PIXELS = 1 << 25  # about 3 GB of working memory

_INSIDE = (..., slice(MARGIN, -MARGIN), slice(MARGIN, -MARGIN))


def flow_on_gpu(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Turn N grey H×W uint8 frames into (N−1)×H×W×2 flow."""
    # A pair occupies one multiprocessor.
    pairs = min(torch.cuda.get_device_properties().multi_processor_count, MAX_BATCH_PIXELS // frames[0].size)
    # Numba launches on the default stream, so torch must queue its work there too.
    with torch.cuda.stream(torch.cuda.default_stream()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a short clip cannot fill the GPU
        return flow_in_batches(frames, torch.device("cuda"), pairs=max(1, pairs))


def flow_in_batches(frames: Sequence[np.ndarray], device: torch.device, *, pairs: int) -> np.ndarray:
    flow = np.empty((len(frames) - 1, *frames[0].shape, 2), np.float32)
    parts, pinned = torch.from_numpy(flow).split(pairs), None
    for index in range(len(parts)):
        batch = np.stack(frames[index * pairs : (index + 1) * pairs + 1])
        solved = solve_pairs(torch.from_numpy(batch).to(device))
        # Filling fresh host memory takes about as long as solving, so it overlaps with the next batch.
        if pinned is not None:
            parts[index - 1].copy_(pinned)
        pinned = solved.to("cpu", non_blocking=True)
        cuda.synchronize()
    assert pinned is not None
    parts[-1].copy_(pinned)
    return flow


def solve_pairs(frames: Tensor) -> Tensor:
    """(N+1, H, W) uint8 frames to (N, H, W, 2) flow."""
    pyramid, pairs = _pyramid(frames), len(frames) - 1
    flow = None
    for level, padded in reversed(list(enumerate(pyramid))):
        work = padded.new_zeros(pairs, PLANES, *padded.shape[2:])
        planes = work[_INSIDE]
        height, width = planes.shape[2:]
        planes[:, RADIUS].fill_(float(THETA))
        if flow is not None:
            flow[:, 0] *= width / flow.shape[3]
            flow[:, 1] *= height / flow.shape[2]
            planes[:, U : V + 1] = F.interpolate(flow, (height, width), mode="bilinear")
        arrays = map(cuda.as_cuda_array, (work.flatten(2), padded.flatten(1)))
        solve_level[pairs, THREADS](*arrays, height, width, count_warps(level, levels=len(pyramid)))
        flow = planes[:, U : V + 1]
    assert flow is not None
    return flow.permute(0, 2, 3, 1).contiguous()


def _pyramid(frames: Tensor) -> list[Tensor]:
    """From fine to coarse, each (N, 1, H, W) with a margin."""
    side, centre, _ = cv2.getGaussianKernel(3, BLUR_SIGMA).ravel().tolist()
    image, pyramid = frames[:, None].float(), list[Tensor]()
    for shape in level_shapes(*frames.shape[1:]):
        if pyramid:
            # A convolution would run in TF32, which is too coarse for faint texture.
            blurred = pyramid[-1]
            for axis in (3, 2):
                blurred = centre * blurred + side * (blurred.roll(1, axis) + blurred.roll(-1, axis))
            image = F.interpolate(blurred[_INSIDE], shape, mode="bilinear")
        pyramid.append(F.pad(image, [MARGIN] * 4, mode="replicate"))
    return pyramid
