"""Stored JPEGs to a model's input: one crop, flip and brightness for all of a clip's pictures."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg

from actionrec.media.flow_codec import FLOW_ZERO, decode_planes
from actionrec.recipe.inputs import Flow, Frames, Image

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GREY_MEAN, GREY_STD = 0.449, 0.226
CORNER_SCALES = (1, 0.875, 0.75, 0.65625)


class PictureView(NamedTuple):
    """The input is `pixels * gain + offset`. That is left to the device, since bytes travel faster."""

    pixels: Any
    """(T, H, W, C) uint8."""
    gain: Any
    """(1, 1, 1, C) float32. For flow it carries the resize's scale and the flip's sign."""
    offset: Any


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def channels_of(pictures: Frames | Flow, image: Image, *, stack: int) -> int:
    return 2 * stack if isinstance(pictures, Flow) else 1 if image.grey else 3


def normalised(pixels: Any, gain: Any, offset: Any) -> Any:
    """The tensors of a `PictureView` as (..., C, H, W) floats, with channels last in memory."""
    return pixels.float().mul_(gain).add_(offset).movedim(-1, -3)


def picture_view(
    stacks: Sequence[Sequence[bytes]],
    pictures: Frames | Flow,
    image: Image,
    *,
    rng: np.random.Generator | None,
) -> PictureView:
    """Decode T steps, each one frame or a stack of flow fields. `rng=None` gives the test view."""
    is_flow = isinstance(pictures, Flow)
    height, width = simplejpeg.decode_jpeg_header(stacks[0][0])[:2]
    box = choose_box((height // 2 if is_flow else height, width), image, rng)
    flip = rng is not None and image.flip and rng.random() < 0.5
    channels = channels_of(pictures, image, stack=len(stacks[0]))
    out_height, out_width = image.shape
    # Bilinear sampling skips pixels when it shrinks by more than two.
    interpolation = cv2.INTER_AREA if box.height > 2 * out_height else cv2.INTER_LINEAR

    def crop(picture: np.ndarray) -> np.ndarray:
        inside = picture[box.top : box.top + box.height, box.left : box.left + box.width]
        resized = cv2.resize(inside, (out_width, out_height), interpolation=interpolation)
        return cv2.flip(resized, 1) if flip else resized

    def decode(data: bytes) -> list[np.ndarray]:
        if is_flow:
            return [crop(plane) for plane in decode_planes(data)]
        colours = "GRAY" if image.grey else "RGB"
        return [crop(simplejpeg.decode_jpeg(data, colorspace=colours, fastdct=True, fastupsample=True))]

    decoded = {data: decode(data) for data in {data for stack in stacks for data in stack}}
    pixels = np.empty((len(stacks), out_height, out_width, channels), np.uint8)
    for step, stack in enumerate(stacks):
        planes = [plane for data in stack for plane in decoded[data]]
        pixels[step] = (cv2.merge(planes) if is_flow else planes[0]).reshape(pixels.shape[1:])

    scale, zero = np.ones(channels), 0
    if is_flow:
        # A displacement grows with the picture, and mirroring reverses x.
        scale = np.tile([out_width / box.width * (-1 if flip else 1), out_height / box.height], channels // 2)
        zero = FLOW_ZERO
    elif rng is not None and image.brightness:
        factor = rng.uniform(1 - image.brightness, 1 + image.brightness)
        pixels[:] = cv2.convertScaleAbs(pixels.reshape(len(stacks), -1), alpha=factor).reshape(pixels.shape)
    colour = channels == 3
    mean = np.resize(image.mean or (IMAGENET_MEAN if colour else zero / 255 or GREY_MEAN), channels)
    std = np.resize(image.std or (IMAGENET_STD if colour else GREY_STD), channels)
    gain, offset = scale / 255 / std, ((1 - scale) * zero / 255 - mean) / std
    return PictureView(pixels, *(each.astype(np.float32).reshape(1, 1, 1, -1) for each in (gain, offset)))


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
    box_height = max(1, min(height, round(full_height * tall)))
    box_width = max(1, min(width, round(full_width * wide)))
    return Box(
        round((height - box_height) * down), round((width - box_width) * across), box_height, box_width
    )
