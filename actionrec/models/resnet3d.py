"""Yan et al.'s 3D ResNet with weighted CBAM and an attention BiLSTM.

The trunk is that of Hara, Kataoka and Satoh (CVPR 2018), under their names, which are also timm's.
Inside it clips are (B, C, T, H, W), stored channels-last.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from actionrec.errors import ActionrecError
from actionrec.models.backbones import backbone_normalisation, create_backbone
from actionrec.models.base import ActionModel, Attention, Inputs, Normalisation, Shapes, Stage
from actionrec.models.cbam import CBAM, Arrangement, SpatialGate
from actionrec.models.compiling import compilable
from actionrec.models.resnet3d_blocks import (
    Conv3d,
    FewAtATime,
    MaxPool3d,
    ResidualBlock,
    amplify_norm,
    amplify_stage,
)
from actionrec.models.sequences import run_lstm, unsuitable_inputs
from actionrec.recipe.section import Section

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


class ResNet3DOptions(Section):
    depth: Literal[18, 34, 50, 101] = 18
    """The number of layers. 50 and 101 have bottleneck blocks."""
    width: int = Field(64, ge=1)
    """The stem's channels. Each later stage doubles them."""
    stem_kernel: Literal[3, 7] = 3
    """The side of the first kernel. Pretrained weights and Hara et al.'s checkpoints need 7."""
    time_steps: Literal[8, 4, 2, 1] = 8
    """The steps that 16 frames are reduced to. Each halving adds a temporal stride, from stage 2 onward."""
    cbam: Arrangement | Literal["none"] = "channel_first"
    """Which attention gates there are, and their order."""
    cbam_position: Literal["ends", "every_block"] = "ends"
    """Attend after the stem and the last stage, or inside every block."""
    max_weight: float = Field(0.5, ge=0, alias="lambda")
    """The weight of the max-pooled branch in the channel gate. 0 leaves it out."""
    spatial_pool: Literal["mean", "mean_max"] = "mean"
    """What the spatial gate sees of the channels."""
    temporal_head: Literal["attention_bilstm", "bilstm_mean", "none"] = "attention_bilstm"
    """How the steps are combined: a BiLSTM with attention, a BiLSTM and a mean, or only a mean."""
    lstm_width: int = Field(256, ge=1)
    """The BiLSTM's width in each direction."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout after the BiLSTM."""
    pretrained: bool = False
    """Start from a 2D ResNet's ImageNet weights. Needs stem_kernel=7."""
    backbone: str | None = None
    """The timm ResNet that those weights come from. The default is resnet<depth>."""
    frozen_stages: int = Field(0, ge=0, le=4)
    """Keep this many stages fixed, and with them the stem and their attention."""

    @property
    def inflated(self) -> str:
        return self.backbone or f"resnet{self.depth}"


class TemporalHead(nn.Module):
    """A BiLSTM over (B, T, C) steps, and a weighted sum of its outputs."""

    def __init__(self, channels: int, options: ResNet3DOptions) -> None:
        super().__init__()
        self.lstm = nn.LSTM(channels, options.lstm_width, batch_first=True, bidirectional=True)
        attends = options.temporal_head == "attention_bilstm"
        self.score = nn.Linear(2 * options.lstm_width, 1, bias=False) if attends else None
        self.softmax = nn.Softmax(dim=1)
        self.dropout = nn.Dropout(options.dropout)

    def forward(self, steps: Tensor) -> Tensor:
        outputs = run_lstm(self.lstm, steps)
        if self.score is None:
            return self.dropout(outputs.mean(dim=1))
        return self.dropout((self.softmax(self.score(outputs)) * outputs).sum(dim=1))


class ResNet3D(ActionModel):
    Options = ResNet3DOptions
    replayable = True
    demo_options: ClassVar[dict[str, Any]] = {"pretrained": False, "width": 16, "frozen_stages": 0}

    @classmethod
    def normalisation(cls, options: ResNet3DOptions) -> Normalisation | None:
        return backbone_normalisation(options.inflated) if options.pretrained else None

    def __init__(self, options: ResNet3DOptions, task: Shapes) -> None:
        super().__init__(options, task)
        if [(spec.kind, spec.shape[1]) for spec in task.inputs.values()] != [("frames", 3)]:
            raise unsuitable_inputs("The 3D ResNet", task, expected="one input, of colour frames")
        (self.input,) = task.inputs
        self.options = options
        channels = options.width
        self.conv1 = Conv3d(3, channels, options.stem_kernel, stride=(1, 2, 2))
        self.bn1 = nn.BatchNorm3d(channels)
        self.stem_cbam = self._cbam(channels, "ends")
        self.pool = MaxPool3d(3, stride=2, padding=1)
        for index, count in enumerate(BLOCKS[options.depth]):
            width = options.width << index
            out = width * (4 if options.depth >= 50 else 1)
            stride = (2 if options.time_steps << index <= 8 else 1, 2, 2) if index else (1, 1, 1)
            blocks = nn.Sequential()
            for _ in range(count):
                blocks.append(
                    ResidualBlock(channels, width, out, stride=stride, cbam=self._cbam(out, "every_block"))
                )
                channels, stride = out, (1, 1, 1)
            self.add_module(f"layer{index + 1}", blocks)
        self.last_cbam = self._cbam(channels, "ends")
        self.temporal = None if options.temporal_head == "none" else TemporalHead(channels, options)
        self.fc = nn.Linear(2 * options.lstm_width if self.temporal else channels, task.classes)

    def _cbam(self, channels: int, position: str) -> nn.Module:
        options = self.options
        if options.cbam == "none" or options.cbam_position != position:
            return nn.Identity()
        spatial_max = options.spatial_pool == "mean_max"
        return CBAM(channels, options.cbam, max_weight=options.max_weight, spatial_max=spatial_max)

    def _trunk(self) -> tuple[nn.Sequential, nn.Sequential]:
        """The frozen layers and the rest."""
        stem = [self.conv1, self.bn1, FewAtATime(nn.ReLU(), self.stem_cbam, self.pool)]
        layers = [*stem, *(self.get_submodule(f"layer{n}") for n in range(1, 5)), self.last_cbam]
        cut = len(stem) + self.options.frozen_stages if self.options.frozen_stages else 0
        return nn.Sequential(*layers[:cut]), nn.Sequential(*layers[cut:])

    def stages(self) -> dict[str, Stage]:
        frozen = set(self._trunk()[0].parameters())
        groups: dict[str, list[nn.Parameter]] = {"pretrained": [], "new": []}
        for name, parameter in self.named_parameters():
            if parameter not in frozen:
                groups["pretrained" if _in_plain_trunk(name) else "new"].append(parameter)
        return {"train": Stage(groups, (self.input,))}

    def encode(self, inputs: Inputs, stage: str | None) -> Inputs:
        if not self.options.frozen_stages:
            return inputs
        return {self.input: self._trunk()[0](_channels_last(inputs[self.input])).transpose(1, 2)}

    @compilable
    def _steps(self, sequence: Tensor) -> Tensor:
        """(B, T', C), from the layers that are not frozen."""
        return self._trunk()[1](_channels_last(sequence)).mean(dim=(3, 4)).transpose(1, 2)

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        steps = self._steps(encoded[self.input])
        return self.fc(self.temporal(steps) if self.temporal else steps.mean(dim=1))

    def load_pretrained(self) -> None:
        if not self.options.pretrained:
            return
        if self.options.stem_kernel != 7:
            raise ActionrecError(
                "A 2D ResNet's first kernel is 7×7, which does not fit model.stem_kernel=3. "
                "Set model.stem_kernel=7, or train from scratch with model.pretrained=false."
            )
        name = self.options.inflated
        state = create_backbone(name, pretrained=True).state_dict()
        self._load_trunk({key: _inflate(value) for key, value in state.items()}, source=f"timm's {name}")

    def load_checkpoint(self, state: Mapping[str, Tensor]) -> None:
        """Load one of Hara et al.'s state dictionaries, with its classifier only if that fits."""
        state = {key.removeprefix("module."): value for key, value in state.items()}
        self._load_trunk(state, source="The checkpoint")
        if self.temporal is None and "fc.bias" in state and state["fc.bias"].shape == self.fc.bias.shape:
            self.fc.load_state_dict({key: state[f"fc.{key}"] for key in ("weight", "bias")})

    def _load_trunk(self, state: Mapping[str, Tensor], *, source: str) -> None:
        """Load a plain ResNet's weights, and start the attention so that the features stay the same."""
        given = {key: value for key, value in state.items() if _in_plain_trunk(key)}
        own = {key: value for key, value in self.state_dict().items() if _in_plain_trunk(key)}
        for key in own | given:
            found, needed = (tuple(part[key].shape) if key in part else "absent" for part in (given, own))
            if found != needed:
                raise ActionrecError(
                    f"{source} does not fit this 3D ResNet: its {key} is {found}, and the model's is "
                    f"{needed}. It must be a plain ResNet with convolutional shortcuts, and model.depth, "
                    "model.width and model.stem_kernel must match it (public weights have 64 and 7)."
                )
        self.load_state_dict(given, strict=False)
        if isinstance(self.stem_cbam, CBAM) and isinstance(self.last_cbam, CBAM):
            amplify_norm(self.bn1, self.stem_cbam.neutralise())
            amplify_stage(self.get_submodule("layer4"), self.last_cbam.neutralise())
        for block in self.modules():
            if isinstance(block, ResidualBlock) and isinstance(block.cbam, CBAM):
                amplify_norm(block.last_norm, block.cbam.neutralise())

    def attention(self, inputs: Inputs) -> Attention:
        gates = [module for module in self.modules() if isinstance(module, SpatialGate)]
        watched: dict[str, nn.Module] = {"First CBAM": gates[0], "Last CBAM": gates[-1]} if gates else {}
        if self.temporal and self.temporal.score:
            watched["time"] = self.temporal.softmax
        if not watched:
            raise ActionrecError(
                f"With cbam={self.options.cbam} and temporal_head={self.options.temporal_head}, "
                "this 3D ResNet has no attention over space or time to draw."
            )
        seen: dict[nn.Module, list[Tensor]] = {module: [] for module in watched.values()}
        hooks = [module.register_forward_hook(lambda m, _, out: seen[m].append(out)) for module in seen]
        try:
            clips = len(self(inputs))
        finally:
            for hook in hooks:
                hook.remove()
        found = {title: torch.cat(seen[module]) for title, module in watched.items()}
        weights = found.pop("time")[..., 0] if "time" in found else None
        maps = {title: gate[:, 0].unflatten(0, (clips, -1)) for title, gate in found.items()}
        return Attention(self.input, maps, weights)


def _channels_last(sequence: Tensor) -> Tensor:
    return sequence.transpose(1, 2).contiguous(memory_format=torch.channels_last_3d)


def _in_plain_trunk(key: str) -> bool:
    """Whether a ResNet without attention or classifier has this weight. Older files count no batches."""
    return not (key.startswith(("fc.", "temporal.")) or "cbam." in key or key.endswith("num_batches_tracked"))


def _inflate(weight: Tensor) -> Tensor:
    """Put a 2D kernel in the centre time slice of a cube, so that it starts by seeing each frame alone."""
    if weight.dim() != 4:
        return weight
    half = weight.shape[-1] // 2
    return nn.functional.pad(weight[:, :, None], (0, 0, 0, 0, half, half))
