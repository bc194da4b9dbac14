"""A decoded frame and its conversions. Sizes are (height, width)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np
import simplejpeg
from av import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter

from actionrec.errors import BadSource

Size = tuple[int, int]

MAX_SIDE_PIXELS = 8192


def check_size(size: Size) -> None:
    if max(size) > MAX_SIDE_PIXELS:
        raise BadSource(
            f"The picture is {size[1]}×{size[0]} pixels, and the limit is {MAX_SIDE_PIXELS} a side. "
            "Scale it down."
        )


def fit_short_side(size: Size, short_side: int) -> Size:
    """Shrink `size`, keeping its shape, until its shorter side is at most `short_side`."""
    scale = min(1.0, short_side / min(size))
    return round(size[0] * scale), round(size[1] * scale)


@dataclass
class Display:
    """How one video's pictures are shown: transposed, then flipped, at `size`.

    It keeps the video's scalers, so one video's frames are converted by one thread at a time.
    """

    size: Size
    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False
    _scalers: dict[tuple[str, Size], VideoReformatter] = field(default_factory=dict, repr=False)

    def scale(self, picture: VideoFrame, size: Size | None, layout: str) -> VideoFrame:
        """Give full-range pixels in `layout` that will measure `size` once they are upright."""
        size = size or self.size
        height, width = size[::-1] if self.transpose else size
        if (layout, size) not in self._scalers:
            self._scalers[layout, size] = VideoReformatter()
        return self._scalers[layout, size].reformat(
            picture,
            width,
            height,
            layout,
            src_color_range=picture.color_range,
            dst_color_range=ColorRange.JPEG,
            dst_colorspace=Colorspace.ITU601 if layout == "yuv420p" else None,
            threads=1,
        )

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.flip_rows or self.flip_columns:
            pixels = cv2.flip(pixels, self.flip_columns - 2 * (self.flip_rows and self.flip_columns))
        return pixels


def _planes(picture: VideoFrame) -> list[np.ndarray]:
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in picture.planes
    ]


@dataclass(slots=True)
class Frame:
    """One frame of a video. Nothing is converted until its pixels are asked for.

    `seconds` counts from the first frame shown, and `duration_seconds` is nominal: the next frame may
    come sooner or later. Conversions are upright, at `size` unless given another.
    """

    seconds: float
    duration_seconds: float
    _display: Display
    _picture: Callable[[], VideoFrame]

    @property
    def size(self) -> Size:
        """Upright, in square pixels, and the same for the whole video."""
        return self._display.size

    def rgb(self, size: Size | None = None) -> np.ndarray:
        """H×W×3 uint8."""
        scaled = self._display.scale(self._picture(), size, "rgb24")
        return np.ascontiguousarray(self._display.upright(scaled.to_ndarray()))

    def grey(self, size: Size | None = None) -> np.ndarray:
        """H×W uint8, from 0 for black to 255 for white."""
        scaled = self._display.scale(self._picture(), size, "gray")
        return self._display.upright(_planes(scaled)[0]).copy()

    def jpeg(self, size: Size | None = None, *, quality: int) -> bytes:
        scaled = self._display.scale(self._picture(), size, "yuv420p")
        return simplejpeg.encode_jpeg_yuv_planes(*map(self._display.upright, _planes(scaled)), quality=quality)
