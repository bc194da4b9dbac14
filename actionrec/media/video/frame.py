"""A decoded frame and its conversions. Sizes are (height, width)."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np
import simplejpeg
from av import VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from actionrec.errors import BadSource
from actionrec.media.video.colour import (
    HDR_CURVES,
    LUMA_WEIGHTS,
    TO_FULL_RANGE,
    Planes,
    jpeg_colours,
    tone_map,
)
from actionrec.media.video.scaling import Levels, scale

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
    _scalers: dict[tuple[str, Size], VideoReformatter] = field(
        default_factory=lambda: defaultdict(VideoReformatter)
    )

    def rgb(self, picture: VideoFrame, size: Size) -> np.ndarray:
        return self._upright(self._stored_rgb(picture, size))

    def planes(self, picture: VideoFrame, size: Size) -> Planes:
        """Full-range BT.601 4:2:0. The planes may be views of `picture`."""
        if picture.color_trc in HDR_CURVES:
            picture = VideoFrame.from_ndarray(self._stored_rgb(picture, size), "rgb24")
        layout, colorspace = picture.format.name, picture.colorspace
        if layout.startswith("yuv") and colorspace in LUMA_WEIGHTS:
            is_full_range = picture.color_range == ColorRange.JPEG or layout.startswith("yuvj")
            if layout not in ("yuv420p", "yuvj420p"):
                levels = ColorRange.JPEG if is_full_range else picture.color_range
                picture = self._scale(picture, size, "yuv420p", levels)
            stored = self._stored_size(size)
            if stored == (picture.height, picture.width):
                planes = _views(picture)
            else:
                planes, is_full_range = _scaled_to_full_range(picture, stored, is_full_range), True
            planes = jpeg_colours(planes, colorspace, is_full_range=is_full_range)
        else:
            planes = _views(self._scale(picture, size, "yuv420p", ColorRange.JPEG, Colorspace.ITU601))
        return [self._upright(plane) for plane in planes]

    def thumbnail(self, picture: VideoFrame, side: int) -> np.ndarray:
        """Averages only 4×4 samples for each pixel, so that it costs the same at any size."""
        fine = (4 * side, 4 * side)
        if not picture.format.name.endswith(("420p", "422p", "444p")):
            picture = self._scale(picture, fine, "yuv420p", picture.color_range)
        luma = _padded(picture.planes[0])[:, : picture.width]
        return self._upright(cv2.resize(cv2.resize(luma, fine), (side, side), interpolation=cv2.INTER_AREA))

    def _stored_size(self, size: Size) -> Size:
        return size[::-1] if self.transpose else size

    def _stored_rgb(self, picture: VideoFrame, size: Size) -> np.ndarray:
        pixels = self._scale(picture, size, "rgb24", ColorRange.JPEG).to_ndarray()
        return tone_map(pixels, picture.color_trc) if picture.color_trc in HDR_CURVES else pixels

    def _scale(
        self, picture: VideoFrame, size: Size, layout: str, levels: int, colorspace: int | None = None
    ) -> VideoFrame:
        height, width = self._stored_size(size)
        return self._scalers[layout, size].reformat(
            picture,
            width,
            height,
            layout,
            dst_colorspace=colorspace,
            interpolation=Interpolation.AREA,
            src_color_range=picture.color_range,
            dst_color_range=levels,
            threads=1,
        )

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.flip_rows:
            return cv2.flip(pixels, -1 if self.flip_columns else 0)
        return cv2.flip(pixels, 1) if self.flip_columns else pixels


def _scaled_to_full_range(picture: VideoFrame, size: Size, is_full_range: bool) -> Planes:
    y, u, v = picture.planes
    luma, chroma = (Levels(), Levels()) if is_full_range else TO_FULL_RANGE
    half = (size[0] + 1) // 2, (size[1] + 1) // 2
    colours = scale([_padded(u), _padded(v)], u.width, half, chroma)
    return [scale([_padded(y)], y.width, size, luma)[0], colours[0], colours[1]]


def _views(picture: VideoFrame) -> Planes:
    return [_padded(plane)[:, : plane.width] for plane in picture.planes]


def _padded(plane: VideoPlane) -> np.ndarray:
    step = plane.line_size  # negative if the bottom row comes first
    rows = np.ndarray((plane.height, abs(step)), np.uint8, plane)  # type: ignore[arg-type]
    return rows if step > 0 else rows[::-1].copy()


@dataclass(slots=True)
class Frame:
    """One frame of a video. Nothing is converted until its pixels are asked for.

    `seconds` is on the file's own clock, and `duration_seconds` is nominal: the next frame may
    come sooner or later. Conversions are upright, at `size` unless given another.
    """

    seconds: float
    duration_seconds: float
    _display: Display
    picture: Callable[[], VideoFrame]

    @property
    def size(self) -> Size:
        """Upright, in square pixels, and the same for the whole video."""
        return self._display.size

    def rgb(self, size: Size | None = None) -> np.ndarray:
        """H×W×3 uint8, the caller's to keep or change."""
        return self._display.rgb(self.picture(), size or self.size).copy()

    def planes(self, size: Size) -> Planes:
        """Full-range Y, U and V, the last two at half the size. They must not be changed."""
        return self._display.planes(self.picture(), size)

    def grey(self, size: Size | None = None) -> np.ndarray:
        """H×W uint8, from 0 for black to 255 for white."""
        return self._display.planes(self.picture(), size or self.size)[0].copy()

    def thumbnail(self, side: int) -> np.ndarray:
        """A rough uint8 square of the whole frame's brightness, in the video's own range of levels."""
        return self._display.thumbnail(self.picture(), side)

    def jpeg(self, size: Size | None = None, *, quality: int) -> bytes:
        y, u, v = self._display.planes(self.picture(), size or self.size)
        height, width = y.shape
        if height % 2 or width % 2:
            # The encoder reads luma in whole 2×2 blocks, so it looks one pixel past an odd edge.
            y = cv2.copyMakeBorder(y, 0, 1, 0, 1, cv2.BORDER_REPLICATE)[:height, :width]
        return simplejpeg.encode_jpeg_yuv_planes(y, u, v, quality=quality)
