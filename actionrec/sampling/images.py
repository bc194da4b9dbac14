"""Stored JPEGs to a model's input: one crop, flip and brightness for all of a clip's pictures."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg

from actionrec.media.flow_codec import FLOW_ZERO, decode_planes
from actionrec.recipe.inputs import Extraction, Image

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GREY_MEAN, GREY_STD = 0.449, 0.226
CORNER_SCALES = (1, 0.875, 0.75, 0.65625)

Stacks = Sequence[Sequence[bytes]]
"""The JPEGs of each step."""


class PictureView(NamedTuple):
    """The input is `pixels * gain + offset`. That is left to the device, since bytes travel faster."""

    pixels: Any
    """(T, H, W, C) uint8."""
    gain: Any
    """(1, 1, 1, C) float32. For flow it carries the resize's scale and the flip's sign."""
    offset: Any


class Box(NamedTuple):
    """A part of a picture. It may reach past the picture's edges."""

    top: int
    left: int
    height: int
    width: int

    def cut_from(self, picture: np.ndarray) -> np.ndarray:
        """What lies outside the picture repeats its nearest edge."""
        bottom, right = self.top + self.height, self.left + self.width
        inside = picture[max(0, self.top) : bottom, max(0, self.left) : right]
        beyond = -self.top, bottom - picture.shape[0], -self.left, right - picture.shape[1]
        above, below, before, after = (max(0, each) for each in beyond)
        if max(beyond) <= 0:
            return inside
        return cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_REPLICATE)


class Framing(NamedTuple):
    """What is done to all of a clip's pictures."""

    box: Box
    flip: bool
    brightness: float
    gain: np.ndarray
    offset: np.ndarray


def channels_of(pictures: Extraction, image: Image, *, stack: int) -> int:
    return 2 * stack if pictures.gives == "flow" else 1 if image.grey else 3


def normalised(pixels: Any, gain: Any, offset: Any) -> Any:
    """The tensors of a `PictureView` as (..., C, H, W) floats, with channels last in memory."""
    # Repeated along a row, they give the loops a length that vectorises, which three channels do not.
    gain, offset = (each.expand(*each.shape[:-2], *pixels.shape[-2:]).contiguous() for each in (gain, offset))
    return pixels.float().mul_(gain).add_(offset).movedim(-1, -3)


def picture_view(
    stacks: Stacks, pictures: Extraction, image: Image, *, rng: np.random.Generator | None
) -> PictureView:
    """Decode T steps, each one frame or a stack of flow fields. `rng=None` gives the test view."""
    framing = choose_framing(stacks, pictures, image, rng)
    height, width = image.shape
    # Bilinear sampling skips pixels when it shrinks by more than two.
    interpolation = cv2.INTER_AREA if framing.box.height > 2 * height else cv2.INTER_LINEAR

    def crop(picture: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = cv2.resize(framing.box.cut_from(picture), (width, height), out, interpolation=interpolation)
        return cv2.flip(out, 1, out) if framing.flip else out

    pixels = np.empty((len(stacks), height, width, framing.gain.size), np.uint8)
    if pictures.gives == "flow":
        crop_planes = functools.cache(lambda data: [crop(plane) for plane in decode_planes(data)])
        for stack, out in zip(stacks, pixels, strict=True):
            cv2.merge([plane for data in stack for plane in crop_planes(data)], out)
    else:
        colours = "GRAY" if image.grey else "RGB"
        for (data,), out in zip(stacks, pixels, strict=True):
            crop(simplejpeg.decode_jpeg(data, colorspace=colours, fastdct=True, fastupsample=True), out)
    if framing.brightness != 1:
        rows = pixels.reshape(len(stacks), -1)
        cv2.convertScaleAbs(rows, rows, alpha=framing.brightness)
    return PictureView(pixels, framing.gain, framing.offset)


def choose_framing(
    stacks: Stacks, pictures: Extraction, image: Image, rng: np.random.Generator | None
) -> Framing:
    is_flow = pictures.gives == "flow"
    height, width = simplejpeg.decode_jpeg_header(stacks[0][0])[:2]
    box = choose_box((height // 2 if is_flow else height, width), image, rng)
    flip = rng is not None and image.flip and rng.random() < 0.5
    channels = channels_of(pictures, image, stack=len(stacks[0]))
    scale, zero, brightness = np.ones(channels), 0, 1.0
    if is_flow:
        # A displacement grows with the picture, and mirroring reverses x.
        growth = [image.shape[1] / box.width * (-1 if flip else 1), image.shape[0] / box.height]
        scale, zero = np.tile(growth, channels // 2), FLOW_ZERO
    elif rng is not None and image.brightness:
        brightness = rng.uniform(1 - image.brightness, 1 + image.brightness)
    colour = channels == 3
    mean = np.resize(image.mean or (IMAGENET_MEAN if colour else zero / 255 or GREY_MEAN), channels)
    std = np.resize(image.std or (IMAGENET_STD if colour else GREY_STD), channels)
    gain, offset = scale / 255 / std, ((1 - scale) * zero / 255 - mean) / std
    return Framing(box, flip, brightness, *np.array([gain, offset], np.float32).reshape(2, 1, 1, 1, -1))


def choose_box(size: tuple[int, int], image: Image, rng: np.random.Generator | None) -> Box:
    """The part of a frame of `size` (height, width) to use."""
    height, width = size
    full_height, full_width = float(height), float(width)
    if image.fit == "crop":  # the largest box with the output's aspect
        scale = min(height / image.shape[0], width / image.shape[1])
        full_height, full_width = image.shape[0] * scale, image.shape[1] * scale
    down = across = 0.5
    if rng is None or image.augment == "none":
        tall = wide = image.test_scale
    elif image.augment == "corners":
        tall = wide = CORNER_SCALES[rng.integers(len(CORNER_SCALES))]
        down, across = [(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)][rng.integers(5)]
    else:
        area, aspect = rng.uniform(image.min_area, 1), math.exp(rng.uniform(-1, 1) * math.log(4 / 3))
        tall, wide = math.sqrt(area / aspect), math.sqrt(area * aspect)
        down, across = rng.random(), rng.random()
    if rng is not None and image.augment == "shrink":
        box_height, box_width = round(full_height / min(1, tall)), round(full_width / min(1, wide))
    else:
        box_height, box_width = min(height, round(full_height * tall)), min(width, round(full_width * wide))
    box_height, box_width = max(1, box_height), max(1, box_width)
    return Box(
        round((height - box_height) * down), round((width - box_width) * across), box_height, box_width
    )
