"""Temporal Segment Networks (Wang et al., ECCV 2016): score frames or flow stacks alone, and average."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.errors import ActionrecError
from actionrec.models.backbones import backbone_normalisation, create_encoder
from actionrec.models.base import ActionModel, Inputs, InputSpec, Normalisation, Shapes, Stage
from actionrec.recipe.section import Section

CACHED_PIXELS = 8 * 224 * 224


class TSNOptions(Section):
    backbone: str = "resnet18.a1_in1k"
    """Any timm model."""
    flow_backbone: str | None = None
    """Another one for flow."""
    pretrained: bool = True
    finetune: Literal["flow", "all", "none"] = "flow"
    """Which streams train their backbone. The others train only a linear classifier."""
    dropout: float = Field(0.3, ge=0, lt=1)
    flow_weight: float = Field(1.5, gt=0)
    """The weight of flow's logits, against 1 for frames'."""


class SegmentStream(nn.Module):
    def __init__(self, options: TSNOptions, spec: InputSpec, *, classes: int) -> None:
        super().__init__()
        if spec.kind not in ("frames", "flow"):
            raise ActionrecError(f"TSN reads frames or flow, not {spec.kind}.")
        is_flow = spec.kind == "flow"
        self.backbone_name = (is_flow and options.flow_backbone) or options.backbone
        self.shape = spec.shape[1:]
        self.finetuned = options.finetune in ("all", spec.kind)
        self.share = options.flow_weight if is_flow else 1.0
        self.backbone = create_encoder(self.backbone_name, shape=self.shape)
        width = getattr(self.backbone, "head_hidden_size", None) or self.backbone.num_features
        self.head = nn.Sequential(nn.Dropout(options.dropout), nn.Linear(width, classes))  # type: ignore[arg-type]

    def features(self, pictures: Tensor) -> Tensor:
        """(B, T, C, H, W) to (B, T, D)."""
        flat = pictures.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        if flat.is_cpu and not self.backbone.training:
            # A few pictures at a time stay in cache, which is a third faster than a whole batch.
            features = torch.cat(
                [self.backbone(part) for part in flat.split(max(1, CACHED_PIXELS // flat[0, 0].numel()))]
            )
        else:
            features = self.backbone(flat)
        return features.unflatten(0, pictures.shape[:2])

    def forward(self, features: Tensor) -> Tensor:
        # Backbones differ widely in scale. Normalising lets one learning rate suit them all.
        return self.head(F.layer_norm(features.float(), features.shape[-1:])).mean(dim=1)


class TSN(ActionModel):
    """One stream for each input, trained in a stage named after that input."""

    Options = TSNOptions
    stepwise = True
    demo_options: ClassVar[dict[str, Any]] = {
        "pretrained": False,
        "backbone": "test_resnet",
        "flow_backbone": None,
        "finetune": "all",
    }

    @classmethod
    def normalisation(cls, options: TSNOptions) -> Normalisation | None:
        return backbone_normalisation(options.backbone) if options.pretrained else None

    def __init__(self, options: TSNOptions, task: Shapes) -> None:
        super().__init__(options, task)
        self.options = options
        self._streams = {
            name: SegmentStream(options, spec, classes=task.classes) for name, spec in task.inputs.items()
        }
        self.streams = nn.ModuleDict(self._streams)
        self.to(memory_format=torch.channels_last)

    def stream(self, name: str) -> SegmentStream:
        return self._streams[name]

    def frame_encoder(self, name: str) -> tuple[str, nn.Module]:
        return self.stream(name).backbone_name, self.stream(name).backbone

    def load_pretrained(self) -> None:
        for stream in self._streams.values() if self.options.pretrained else ():
            public = create_encoder(stream.backbone_name, shape=stream.shape, pretrained=True)
            stream.backbone.load_state_dict(public.state_dict())

    def stages(self) -> dict[str, Stage]:
        return {
            name: Stage(
                {"head": list(stream.head.parameters())}
                | ({"backbone": list(stream.backbone.parameters())} if stream.finetuned else {}),
                (name,),
            )
            for name, stream in self._streams.items()
        }

    def encode(self, inputs: Inputs, stage: str | None) -> Inputs:
        if stage and self.stream(stage).finetuned:
            return inputs
        return {name: self.stream(name).features(inputs[name]) for name in ([stage] if stage else inputs)}

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        if stage:
            stream = self.stream(stage)
            return stream(stream.features(encoded[stage]) if stream.finetuned else encoded[stage])
        logits = [stream.share * stream(encoded[name]) for name, stream in self._streams.items()]
        return torch.stack(logits).sum(dim=0) / sum(stream.share for stream in self._streams.values())
