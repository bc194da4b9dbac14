"""What a frozen DINOv2 (Oquab et al., 2024) sees in the whole frame, and in the part of it that moves."""

import math
from typing import TYPE_CHECKING, Literal, Self

import cv2
import numpy as np
from pydantic import Field

from actionrec.extract.base import Extractor, NetworkExtractor, StepReader
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.kinds.motion import SmallFields
from actionrec.extract.patches import PATCH_SIDE, Picture
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.media.flow.histograms import energy, without_camera
from actionrec.media.video.frame import Frame, Size

if TYPE_CHECKING:
    from actionrec.extract.vision_transformer import VisionTransformer

FLOW_SIDE = 64
WIDEST = 3
"""A frame that is wider or taller than this is squeezed."""
STILL_ENERGY = 5e-4
"""Every patch weighs at least this, so a still frame weighs its patches equally."""


class Embeddings(NetworkExtractor):
    """A row is 3×D: the class token, the mean of the patches, and their mean weighted by motion."""

    gives = "embeddings"

    kind: Literal["embeddings"] = "embeddings"
    backbone: Literal[
        "vit_small_patch14_reg4_dinov2.lvd142m",
        "vit_base_patch14_reg4_dinov2.lvd142m",
        "vit_large_patch14_reg4_dinov2.lvd142m",
    ] = "vit_small_patch14_reg4_dinov2.lvd142m"
    patches: int = Field(108, ge=12, le=2048)
    """About how many patches the frame is scaled to. It keeps its shape: 108 is 168×126 pixels at 4:3."""

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        fields = SmallFields(playhead, fps=self.fps, short_side=FLOW_SIDE)

        def read(step: int) -> Picture | None:
            if (frame := playhead.at(step / self.fps)) is None:
                return None
            rows, columns = self.grid(frame.size)
            moving = np.full((rows, columns), STILL_ENERGY, np.float32)
            if (flow := fields.starting(step / self.fps)) is not None:
                moving += _resized(energy(without_camera(flow)[0]), (rows, columns))
            return Picture(_pixels(frame, (rows * PATCH_SIDE, columns * PATCH_SIDE)), moving / moving.sum())

        return read

    def grid(self, size: Size) -> Size:
        """The rows and columns of patches for a frame of this size."""
        ratio = min(max(size) / min(size), WIDEST)
        short = round(math.sqrt(self.patches / ratio))
        long = min(round(short * ratio), self.patches // short + 1)
        return (short, long) if size[0] <= size[1] else (long, short)

    @property
    def step_cost(self) -> float:
        relative = {"small": 1, "base": 4, "large": 14}[self.backbone.split("_")[1]]
        return 0.001 + (0.02 * relative * self.patches / 108 if self.pretrained else 0)

    def for_counting(self) -> Extractor:
        return Frames(fps=self.fps).for_counting()

    def for_demo(self, *, side: int) -> Self:
        return self.model_copy(update={"pretrained": False})

    def fetch_weights(self) -> bytes:
        from actionrec.extract.vision_transformer import download_weights, tiny_weights

        return download_weights(self.backbone) if self.pretrained else tiny_weights()

    def network(self, weights: bytes, *, device: str | None, threads: int | None) -> "VisionTransformer":
        from actionrec.extract.vision_transformer import VisionTransformer

        return VisionTransformer(weights, device=device, threads=threads)


def _pixels(frame: Frame, size: Size) -> np.ndarray:
    """Scaled by way of the frame's planes, which, unlike FFmpeg's RGB, are the same on every processor."""
    doubled = min(frame.size[0], 2 * size[0]), min(frame.size[1], 2 * size[1])
    y, u, v = (_resized(plane, size) for plane in frame.planes(doubled))
    return cv2.cvtColor(cv2.merge([y, v, u]), cv2.COLOR_YCrCb2RGB)


def _resized(image: np.ndarray, size: Size) -> np.ndarray:
    shrinks = image.shape[0] >= size[0] and image.shape[1] >= size[1]
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
