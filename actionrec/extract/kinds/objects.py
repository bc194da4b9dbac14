"""Object scores: the confidences of a frame's detections, summed by class."""

from typing import Literal, Self

from pydantic import Field

from actionrec.extract.base import Extractor, Network, NetworkExtractor, StepReader
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.playhead import TOLERANCE_SECONDS, Playhead, strictly
from actionrec.extract.sources import Source
from actionrec.recipe.inputs import Side


class Objects(NetworkExtractor):
    kind: Literal["objects"] = "objects"
    detector: str = "fasterrcnn_mobilenet_v3_large_320_fpn"
    """A torchvision Faster R-CNN by name, or a Hugging Face detector such as `facebook/detr-resnet-50`."""
    weights: str | None = None
    """A state dictionary file for the torchvision detector."""
    short_side: Side = 320
    min_confidence: float = Field(0.05, ge=0, le=1)

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        frames = Frames(fps=self.fps, short_side=self.short_side)
        return lambda step: frames.picture(playhead, strictly(step / self.fps))

    @property
    def lead_seconds(self) -> float:
        return TOLERANCE_SECONDS

    @property
    def step_cost(self) -> float:
        return 0.3 * (self.short_side / 320) ** 2

    def for_counting(self) -> Extractor:
        return Frames(fps=self.fps).for_counting()

    def for_demo(self, *, side: int) -> Self:
        return type(self)(fps=self.fps, pretrained=False, short_side=side)

    def fetch_weights(self) -> bytes:
        from actionrec.extract.detectors import fetch_detector
        from actionrec.extract.torch_networks import seeded_weights

        return seeded_weights(lambda: fetch_detector(self))

    def network(self, weights: bytes, *, device: str | None, threads: int | None) -> Network:
        from actionrec.extract.detectors import build_detector
        from actionrec.extract.torch_networks import TorchNetwork

        detector = build_detector(self, weights)
        return TorchNetwork(detector, detector, device=device, cpu_batch=4)
