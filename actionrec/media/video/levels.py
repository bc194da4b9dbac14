"""Thermal, depth and 10- to 16-bit cameras use a small part of their range, which is spread over 8 bits."""

from collections.abc import Callable, Iterable

import cv2
import numpy as np
from av import VideoFrame

SAMPLED_PICTURES = 8
_LEAST_LEVELS = 32  # so that the noise of an empty scene does not fill the range


def is_deep(picture: VideoFrame) -> bool:
    """Grey of over 8 bits, or RGB of 16. Deep YUV is made for screens, and fills its range."""
    layout = picture.format
    bits = layout.components[0].bits
    return 8 < bits <= 16 and (layout.name.startswith("gray") or (bits == 16 and layout.is_rgb))


def _values(picture: VideoFrame) -> np.ndarray:
    """H×W or H×W×3, scaled to 16 bits."""
    return picture.to_ndarray(format="rgb48le" if picture.format.is_rgb else "gray16le", threads=1)


def measure_levels(pictures: Iterable[VideoFrame]) -> tuple[int, int] | None:
    """The darkest and brightest value, or None if they are over half of the range apart.

    Single pixels do not count, nor does the highest value of all, with which sensors mark a failed reading.
    """
    low, high = 65535, 0
    for picture in pictures:
        values = cv2.medianBlur(np.ascontiguousarray(_values(picture)), 3)
        if (read := values[values < 65535]).size:
            low, high = min(low, int(read.min())), max(high, int(read.max()))
    return (low, max(high, low + _LEAST_LEVELS)) if 0 <= high - low < 32768 else None


def levelled(picture: Callable[[], VideoFrame], levels: tuple[int, int]) -> VideoFrame:
    if not is_deep(found := picture()):
        return found
    low, high = levels
    pixels = ((_values(found).astype(np.float32) - low) * (255 / (high - low))).round().clip(0, 255)
    rgb = pixels if pixels.ndim == 3 else pixels[..., None].repeat(3, axis=2)
    return VideoFrame.from_ndarray(rgb.astype(np.uint8), "rgb24")
