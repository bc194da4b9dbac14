"""Optical flow as it is stored: two 8-bit planes, x above y, in one grey JPEG."""

import numpy as np
import simplejpeg

# JPEG subtracts 128 before its transform, so a still block has no coefficients and survives any quality.
FLOW_ZERO = 128
_STEPS = 127  # on each side of zero


def encode_flow(flow: np.ndarray, *, bound: float, quality: int) -> bytes:
    """Compress H×W×2 flow in pixels, clipped to ±`bound`."""
    steps = np.multiply(flow.transpose(2, 0, 1), _STEPS / bound, dtype=np.float32, order="C")
    planes = (np.rint(steps).clip(-_STEPS, _STEPS) + FLOW_ZERO).astype(np.uint8)
    stacked = planes.reshape(-1, flow.shape[1], 1)
    return simplejpeg.encode_jpeg(stacked, quality=quality, colorspace="GRAY", colorsubsampling="Gray")


def decode_planes(data: bytes) -> np.ndarray:
    """Return the 2×H×W uint8 planes, x then y, in which `FLOW_ZERO` is no motion."""
    stacked = simplejpeg.decode_jpeg(data, colorspace="GRAY")
    return stacked.reshape(2, -1, stacked.shape[1])


def decode_flow(data: bytes, *, bound: float) -> np.ndarray:
    """Return H×W×2 float32 flow in pixels. `bound` is the one it was encoded with."""
    steps = np.stack(list(decode_planes(data)), axis=-1).astype(np.float32) - FLOW_ZERO
    # Ringing can undershoot to 0, one step beyond the bound.
    return steps.clip(min=-_STEPS) * np.float32(bound / _STEPS)
