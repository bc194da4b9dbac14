"""A timm backbone's pooled features, of a frame or of a stack of flow fields."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from actionrec.extract.base import Capture, Extractor, Network, NetworkExtractor, StepReader
from actionrec.extract.kinds.flow import Flow, FlowFields
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.playhead import TOLERANCE_SECONDS, Playhead, strictly
from actionrec.extract.sources import Source
from actionrec.recipe.inputs import Count, Image
from actionrec.sampling.images import channels_of, normalised, picture_view

DEMO_BACKBONE = "test_resnet"


class Features(NetworkExtractor):
    kind: Literal["features"] = "features"
    backbone: str = "resnet18.a1_in1k"
    """A timm model, or `models:/NAME/VERSION` for a registered TSN, which also fixes the fields below."""
    registered: str | None = None
    """The registered model that the weights came from. Filled in."""
    pictures: Annotated[Frames | Flow, Field(discriminator="kind")] = Frames(fps=1)
    """What the network sees. For flow, `fps` is the rate of the fields within a stack."""
    stack: Count = 1
    """Flow fields a step. The stack ends at the step's time."""
    image: Image = Image()

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        if isinstance(self.pictures, Flow):
            at: Any = functools.partial(FlowFields(self.pictures, playhead).past, stack=self.stack)
        else:
            at = functools.partial(self.pictures.picture, playhead)
        return lambda step: at(strictly(step / self.fps))

    @property
    def lead_seconds(self) -> float:
        past = self.pictures.past_seconds(stack=self.stack) if isinstance(self.pictures, Flow) else 0
        return past + TOLERANCE_SECONDS

    @property
    def step_cost(self) -> float:
        return 0.04 * math.prod(self.image.shape) / 224**2 + self.stack * self.pictures.step_cost

    def for_counting(self) -> Extractor:
        return Frames(fps=self.fps).for_counting()

    def for_demo(self, *, side: int) -> Self:
        image = self.image.model_copy(update={"size": side})
        return self.model_copy(update={"backbone": DEMO_BACKBONE, "pretrained": False, "image": image})

    def fetch_weights(self) -> bytes:
        import torch

        from actionrec.extract.torch_networks import seeded_weights
        from actionrec.models.backbones import naming_shapes

        def tried_once() -> dict[str, torch.Tensor]:
            with naming_shapes(f"The backbone {self.backbone}", {"pictures": self._shape}), torch.no_grad():
                encoder = self._encoder(pretrained=self.pretrained).eval()
                encoder(torch.zeros(1, *self._shape))
            return encoder.state_dict()

        return seeded_weights(tried_once)

    def network(self, weights: bytes, *, device: str | None, threads: int | None) -> Network:
        import safetensors.torch
        import torch

        from actionrec.extract.torch_networks import TorchNetwork

        encoder = self._encoder(pretrained=False)
        encoder.load_state_dict(safetensors.torch.load(weights))

        def forward(pictures: Sequence[Capture], device: torch.device) -> torch.Tensor:
            stacks = [each if isinstance(each, list) else [each] for each in pictures]
            view = picture_view(stacks, self.pictures, self.image, rng=None)
            return encoder(normalised(*(torch.from_numpy(part).to(device) for part in view)))

        return TorchNetwork(encoder, forward, device=device, cpu_batch=16)

    def _encoder(self, *, pretrained: bool) -> Any:
        from actionrec.models.backbones import create_encoder

        return create_encoder(self.backbone, shape=self._shape, pretrained=pretrained)

    @property
    def _shape(self) -> tuple[int, ...]:
        return channels_of(self.pictures, self.image, stack=self.stack), *self.image.shape
