"""Colour conversions that swscale does too slowly for ingest."""

from functools import cache

import cv2
import numpy as np
from av.video.reformatter import ColorTrc

from actionrec.media.video.scaling import Levels

Planes = list[np.ndarray]  # Y, then U and V at half the size

_BT601, _BT709, _BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
# The shares of red and blue in luma, by FFmpeg's number for a colour space. 2 is "unspecified".
LUMA_WEIGHTS = {1: _BT709, 2: _BT601, 5: _BT601, 6: _BT601, 9: _BT2020}
# Video's luma runs from 16 to 235, and its chroma from 16 to 240 around 128.
TO_FULL_RANGE = Levels(255 / 219, 16 * 255 / 219), Levels(255 / 224, 128 * 255 / 224 - 128)
HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)

_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_HDR_WHITE_NITS = 203


def _rgb_to_yuv(red: float, blue: float) -> np.ndarray:
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])


@cache
def _jpeg_matrix(colorspace: int, is_full_range: bool) -> list[list[float]]:
    """Rows of weights for Y, U and V, each followed by an offset."""
    matrix = _rgb_to_yuv(*_BT601) @ np.linalg.inv(_rgb_to_yuv(*LUMA_WEIGHTS[colorspace]))
    if not is_full_range:
        luma, chroma = TO_FULL_RANGE
        matrix *= [luma.gain, chroma.gain, chroma.gain]
    offsets = [0, 128, 128] - matrix @ [0 if is_full_range else 16, 128, 128]
    return np.column_stack([matrix, offsets]).tolist()


def jpeg_colours(planes: Planes, colorspace: int, *, is_full_range: bool) -> Planes:
    """Convert to full-range BT.601, which is what every JPEG reader assumes."""
    is_bt601 = LUMA_WEIGHTS[colorspace] == _BT601
    if is_bt601 and is_full_range:
        return planes
    y, u, v = planes
    (yy, yu, yv, y0), (_, uu, uv, u0), (_, vu, vv, v0) = _jpeg_matrix(colorspace, is_full_range)
    if is_bt601:
        y = cv2.addWeighted(y, yy, y, 0, y0)
    else:
        # What chroma adds to luma, centred on 128 so that it fits in a byte.
        centre = 128 - 128 * (yu + yv)
        share = cv2.addWeighted(u, yu, v, yv, centre)
        # Times 257 writes each byte twice, which doubles the width several times faster than a resize.
        share = (share * np.uint16(257)).view(np.uint8).repeat(2, axis=0)
        y = cv2.addWeighted(y, yy, share[: y.shape[0], : y.shape[1]], 1, y0 - centre)
    return [y, cv2.addWeighted(u, uu, v, uv, u0), cv2.addWeighted(u, vu, v, vv, v0)]


@cache
def _light_levels(curve: int) -> np.ndarray:
    """The light that each 8-bit level stands for under ITU-R BT.2100, with paper white at 1."""
    signal = np.linspace(0, 1, 256)
    if curve == ColorTrc.SMPTE2084:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (
            1 / 0.1593017578
        )
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = 1000 * np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2
    return (nits / _HDR_WHITE_NITS).astype(np.float32)


def tone_map(rgb: np.ndarray, curve: int) -> np.ndarray:
    """Map BT.2020 HDR to ordinary RGB, keeping mid-tones and rolling highlights off.

    swscale can do this, but spends seconds building a table for each video.
    """
    light = np.maximum(cv2.transform(cv2.LUT(rgb, _light_levels(curve)), _BT2020_TO_BT709), 0)
    return cv2.convertScaleAbs((light / np.sqrt(1 + light * light)) ** (1 / 2.4), alpha=255)
