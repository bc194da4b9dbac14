"""Dense optical flow between consecutive frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np

from actionrec.errors import ActionrecError, import_extra, unknown_name
from actionrec.media.flow.tvl1 import TVL1


@dataclass(frozen=True)
class FlowFrame:
    """The work on one frame that both of its pairs need. It keeps no reference to the frame."""

    method: str
    shape: tuple[int, ...]
    data: Any


class _Method(Protocol):
    def prepare(self, grey: np.ndarray, /) -> Any: ...

    def between(self, first: Any, second: Any, /) -> np.ndarray: ...


class _DIS:
    """OpenCV's Dense Inverse Search (Kroeger et al., 2016) at its medium preset."""

    # On smaller frames OpenCV refuses, or changes its own settings and keeps them for later pairs.
    MIN_SIDE = 48

    def __init__(self) -> None:
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def prepare(self, grey: np.ndarray) -> np.ndarray:
        return grey.copy()

    def between(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        height, width = first.shape
        padding = (0, max(self.MIN_SIDE - height, 0), 0, max(self.MIN_SIDE - width, 0))
        first, second = (cv2.copyMakeBorder(f, *padding, cv2.BORDER_REPLICATE) for f in (first, second))
        flow = self._dis.calc(first, second, None)  # type: ignore[call-overload]
        return np.ascontiguousarray(flow[:height, :width])


METHODS: dict[str, type[_Method]] = {"tvl1": TVL1, "dis": _DIS}


class FlowEstimator:
    """Flow for a stream of frames. It reuses working memory, so give each thread its own.

    A pair's flow depends on its two frames alone, so a video split across tasks gives the same rows.
    """

    def __init__(self, method: str = "tvl1") -> None:
        if method not in METHODS:
            raise ActionrecError(unknown_name("flow method", method, METHODS))
        self.method = method
        self._method = METHODS[method]()

    def prepare(self, grey: np.ndarray) -> FlowFrame:
        """Make an H×W uint8 frame ready for `between`."""
        if grey.dtype != np.uint8 or grey.ndim != 2 or not grey.size:
            raise ActionrecError(
                f"Got a {grey.dtype} frame of shape {grey.shape}, but flow needs H×W grey uint8. "
                "Convert it, or pass RGB frames to optical_flow."
            )
        return FlowFrame(self.method, grey.shape, self._method.prepare(grey))

    def between(self, a: FlowFrame, b: FlowFrame) -> np.ndarray:
        """Return where each pixel of `a` went in `b`: H×W×2 float32 pixels, rightwards then downwards."""
        if a.shape != b.shape:
            raise ActionrecError(
                f"Got frames of shapes {a.shape} and {b.shape}, but flow needs one size. Resize them first."
            )
        if not a.method == b.method == self.method:
            raise ActionrecError(
                f"Got frames prepared for {a.method!r} and {b.method!r}, but this estimator is "
                f"{self.method!r}. Use its own prepare."
            )
        return self._method.between(a.data, b.data)


def optical_flow(
    frames: np.ndarray | Sequence[np.ndarray], *, method: str = "tvl1", device: str = "cpu"
) -> np.ndarray:
    """Measure the motion between consecutive frames, as (N−1)×H×W×2 float32 pixels, x then y.

    Args:
        frames: N×H×W grey or N×H×W×3 RGB uint8 frames.
        method: `tvl1`, or the faster and rougher `dis`.
        device: `cpu`, or `cuda` to run TV-L1 on torch's current GPU, which needs the `cuda` extra.
    """
    estimator = FlowEstimator(method)
    _check_frames(frames)
    if device != "cpu":
        _check_gpu(device, method)
        from actionrec.media.flow.tvl1_cuda import flow_on_gpu

        return flow_on_gpu([_grey(np.asarray(frame)) for frame in frames])
    prepared = (estimator.prepare(_grey(np.asarray(frame))) for frame in frames)
    previous = next(prepared)
    flow = np.empty((len(frames) - 1, *previous.shape, 2), np.float32)
    for index, current in enumerate(prepared):
        flow[index] = estimator.between(previous, current)
        previous = current
    return flow


def _grey(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def _check_gpu(device: str, method: str) -> None:
    if device != "cuda":
        raise ActionrecError(unknown_name("flow device", str(device), ("cpu", "cuda")))
    if method != "tvl1":
        raise ActionrecError(f"Got method={method!r}, but only 'tvl1' runs on a GPU. Use device='cpu'.")
    import torch  # slow to import, and of no use on the CPU

    if not torch.cuda.is_available():
        raise ActionrecError(
            "Got device='cuda', but no GPU is available. Check with nvidia-smi, or use device='cpu'."
        )
    import_extra("numba_cuda", extra="cuda")


def _check_frames(frames: np.ndarray | Sequence[np.ndarray]) -> None:
    expected = "flow needs two or more uint8 frames of one size, as N×H×W grey or N×H×W×3 RGB"
    if not (isinstance(frames, list | tuple) or np.ndim(frames)):
        raise ActionrecError(f"Got a {type(frames).__name__}, but {expected}. Pass an array or a list.")
    if len(frames) < 2:
        raise ActionrecError(f"Got {len(frames)} frame(s), but {expected}. Pass more frames.")
    shape = np.shape(frames[0])
    # A lone H×W×3 image would otherwise pass for H grey frames three pixels wide.
    if not (shape[2:] == (3,) or (len(shape) == 2 and shape[1] != 3)) or 0 in shape:
        raise ActionrecError(
            f"Got shape {(len(frames), *shape)}, but {expected}. Put time first and colour last."
        )
    for index, frame in enumerate(map(np.asarray, frames)):
        if frame.shape != shape:
            raise ActionrecError(
                f"Frame {index} has shape {frame.shape} and frame 0 has {shape}, but {expected}. Resize them."
            )
        if frame.dtype != np.uint8:
            raise ActionrecError(
                f"Frame {index} is {frame.dtype}, but {expected}. Scale it to 0–255 and use astype('uint8')."
            )
