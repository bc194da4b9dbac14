"""LSTA: Long Short-Term Attention for Egocentric Action Recognition (Sudhakaran, Escalera, Lanz, CVPR 2019).

Sequences are (B, T, C, h, w). A stream's "features" are its backbone's final maps with the class activation
map appended as one more channel.
"""

from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.errors import ActionrecError
from actionrec.models.backbones import backbone_normalisation, create_backbone, spread_first_kernel
from actionrec.models.base import ActionModel, Attention, Inputs, Normalisation, Shapes, Stage
from actionrec.models.compiling import compilable
from actionrec.models.lsta_cell import AttentionRecurrence, MemoryCell, spatial_softmax
from actionrec.models.sequences import as_images, convolve_steps, unsuitable_inputs
from actionrec.recipe.section import Section

FLOW_DROPOUT = 0.5
CHUNK_IMAGES = {"cpu": 16}
"""Images that frozen layers take at once: few enough for a CPU's cache, and 256 on other devices."""


class LSTAOptions(Section):
    backbone: str = "resnet34.tv_in1k"
    """The timm ResNet of both streams. Its last stage must have basic blocks, as in resnet18 and resnet34."""
    pretrained: bool = True
    """Start from the backbone's ImageNet weights."""
    attention: Literal["recurrent", "static", "none"] = "recurrent"
    """The RGB stream's attention: class activation maps corrected by a recurrence, uncorrected, or none."""
    output_pooling: bool = True
    """Drive the output gate by the pooled memory. Otherwise it reads the input, as in a ConvLSTM."""
    pool_size: int = Field(100, ge=1)
    """The number of rows in the output pooling's dictionary."""
    memory: int = Field(512, ge=1)
    """The number of channels in the recurrent memory."""
    dropout: float = Field(0.7, ge=0, lt=1)
    """Dropout before the classifiers that read a memory."""
    fusion: Literal["cross_modal", "late"] = "cross_modal"
    """With two streams: exchange gate biases and train jointly, or only average the streams' logits."""


class Stream(nn.Module):
    """A timm ResNet, cut before its last stage, whose classifier is the attention's dictionary."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self.net: Any = create_backbone(name, **options)
        if not isinstance(self.net, ResNet) or not isinstance(self.net.get_submodule("layer4.0"), BasicBlock):
            raise ActionrecError(
                f"LSTA needs a timm ResNet with basic blocks, and {name} is not one. "
                "Try model.backbone=resnet18 or resnet34."
            )
        self.width: int = self.net.num_features

    @compilable
    def early(self, images: Tensor) -> Tensor:
        net = self.net
        return net.layer3(net.layer2(net.layer1(net.maxpool(net.act1(net.bn1(net.conv1(images)))))))

    def late(self, maps: Tensor) -> Tensor:
        final = self.net.layer4(maps)
        return torch.cat([final, self.activation_map(final)], dim=1)

    def whole(self, images: Tensor) -> Tensor:
        return self.late(self.early(images))

    def activation_map(self, final: Tensor) -> Tensor:
        """The (N, 1, h, w) map of each image's top class, in full precision as it feeds a softmax."""
        dictionary = self.net.fc
        with torch.autocast(final.device.type, enabled=False):
            final = final.to(dictionary.weight.dtype)
            with torch.no_grad():
                best = dictionary(final.mean(dim=(2, 3))).argmax(dim=1)
            return torch.einsum("nchw,nc->nhw", final, F.embedding(best, dictionary.weight))[:, None]

    def frozen(self, sequence: Tensor, *, whole: bool) -> Tensor:
        """Run layers whose batch norms are fixed, in chunks that bound the memory."""
        layers = self.whole if whole else self.early
        chunks = as_images(sequence).split(CHUNK_IMAGES.get(sequence.device.type, 256))
        return torch.cat([layers(chunk) for chunk in chunks]).unflatten(0, sequence.shape[:2])


class RgbStream(Stream):
    def __init__(self, options: LSTAOptions, classes: int) -> None:
        super().__init__(options.backbone)
        self.attends = options.attention != "none"
        self.recurrence = AttentionRecurrence() if options.attention == "recurrent" else None
        pool_size = options.pool_size if options.output_pooling else None
        self.cell = MemoryCell(self.width, options.memory, pool_size=pool_size)
        self.head = _head(options.memory, classes, options.dropout)

    @compilable
    def late(self, maps: Tensor) -> Tensor:
        """As in the authors' code, the cell reads the last block's sum without its batch norm and ReLU."""
        *blocks, last = self.net.layer4
        for block in blocks:
            maps = block(maps)
        shortcut = maps if last.downsample is None else last.downsample(maps)
        raw = last.conv2(last.aa(last.act1(last.bn1(last.conv1(maps)))))
        branch = last.bn2(raw) if last.se is None else last.se(last.bn2(raw))
        return torch.cat([raw + shortcut, self.activation_map(last.act2(branch + shortcut))], dim=1)

    def weights(self, features: Tensor) -> Tensor:
        """Attention over positions, (B, T, 1, h, w)."""
        maps = features[:, :, -1:].to(self.net.fc.weight.dtype)
        return spatial_softmax(maps if self.recurrence is None else maps + self.recurrence(maps))

    def forward(self, features: Tensor, bias: Tensor | None = None) -> Tensor:
        attended = features[:, :, :-1] * self.weights(features) if self.attends else features[:, :, :-1]
        return self.head(self.cell(attended, bias).mean(dim=(2, 3)))

    def new_parameters(self) -> list[nn.Parameter]:
        modules = filter(None, (self.recurrence, self.cell, self.head))
        # The coupling feeds only an argmax: data-parallel training would wait in vain for its gradient.
        return [p for module in modules for name, p in module.named_parameters() if "coupling" not in name]

    def tuned_parameters(self) -> list[nn.Parameter]:
        kernels = [conv.weight for block in self.net.layer4 for conv in (block.conv1, block.conv2)]
        return [*kernels, self.net.fc.weight] if self.attends else kernels


class FlowStream(Stream):
    """The dictionary is the verb classifier or, for data without verbs, the ImageNet classifier."""

    def __init__(self, options: LSTAOptions, task: Shapes, channels: int) -> None:
        super().__init__(options.backbone, in_chans=channels, num_classes=task.verbs or None)
        self.head = _head(self.width, task.classes, FLOW_DROPOUT)

    def verb_logits(self, stack: Tensor) -> Tensor:
        pooled = self.net.layer4(self.early(as_images(stack))).mean(dim=(2, 3))
        return self.net.fc(F.dropout(pooled, FLOW_DROPOUT, self.training))

    def forward(self, stack: Tensor) -> Tensor:
        return self.head(_attend(convolve_steps(self.whole, stack)).sum(dim=(1, 3, 4)))

    def load_imagenet(self, state: dict[str, Tensor], *, keep_classifier: bool) -> None:
        own = self.net.state_dict()
        first = next(iter(own))
        state = {**state, first: spread_first_kernel(state[first], channels=own[first].shape[1])}
        if not keep_classifier:
            state |= {name: own[name] for name in ("fc.weight", "fc.bias")}
        self.net.load_state_dict(state)


class CrossModal(nn.Module):
    """Each stream biases the other's gates. Both paths start at zero, which keeps the trained RGB stream."""

    def __init__(self, width: int, options: LSTAOptions, classes: int) -> None:
        super().__init__()
        self.flow_to_rgb = nn.Conv2d(width, 3 * options.memory, 3, padding=1)
        self.rgb_summary = nn.Conv3d(width, width, 3, padding=1)
        self.rgb_to_flow = nn.Conv2d(width, 4 * options.memory, 1)
        self.cell = MemoryCell(width, options.memory, pool_size=None)
        self.head = _head(options.memory, classes, options.dropout)
        for parameter in (*self.flow_to_rgb.parameters(), *self.rgb_to_flow.parameters()):
            nn.init.zeros_(parameter)

    def rgb_bias(self, flow: Tensor, steps: int) -> Tensor:
        """For each frame, the bias from the nearest stack, when both run from the clip's start to its end."""
        nearest = torch.linspace(0, flow.shape[1] - 1, steps, device=flow.device).round().long()
        return convolve_steps(self.flow_to_rgb, flow[:, :, :-1]).index_select(1, nearest)

    def forward(self, rgb: Tensor, flow: Tensor) -> Tensor:
        """The flow stream's logits."""
        summary = self.rgb_summary(rgb[:, :, :-1].transpose(1, 2)).mean(dim=2)
        biases = self.rgb_to_flow(summary)[:, None].split(self.flow_to_rgb.out_channels, dim=2)
        return self.head(self.cell(_attend(flow), *biases).mean(dim=(2, 3)))


class LSTA(ActionModel):
    Options = LSTAOptions
    stage_names = ("rgb_cell", "rgb_finetune", "flow_verbs", "flow_actions", "fusion")
    stepwise = True
    replayable = True
    demo_options: ClassVar[dict[str, Any]] = {"pretrained": False, "backbone": "resnet10t", "memory": 32}

    @classmethod
    def normalisation(cls, options: LSTAOptions) -> Normalisation | None:
        return backbone_normalisation(options.backbone) if options.pretrained else None

    def __init__(self, options: LSTAOptions, task: Shapes) -> None:
        super().__init__(options, task)
        self.options = options
        self.rgb_input, self.flow_input = _find_streams(task, options)
        if self.rgb_input:
            self.rgb = RgbStream(options, task.classes)
        if self.flow_input:
            self.flow = FlowStream(options, task, task.inputs[self.flow_input].shape[1])
        self.crosses = len(task.inputs) == 2 and options.fusion == "cross_modal"
        if self.crosses:
            self.fusion = CrossModal(self.rgb.width, options, task.classes)

    def stages(self) -> dict[str, Stage]:
        stages = {}
        if self.rgb_input:
            new, tuned = self.rgb.new_parameters(), self.rgb.tuned_parameters()
            stages["rgb_cell"] = Stage({"head": new}, (self.rgb_input,))
            stages["rgb_finetune"] = Stage({"backbone": tuned, "head": new}, (self.rgb_input,))
        if self.flow_input:
            net, inputs = self.flow.net, (self.flow_input,)
            trunk = [p for name, p in net.named_parameters() if not name.startswith("fc.")]
            if self.task.verbs:
                stages["flow_verbs"] = Stage(
                    {"backbone": trunk, "head": [*net.fc.parameters()]}, inputs, "verb"
                )
            groups = {"backbone": [*trunk, net.fc.weight], "head": [*self.flow.head.parameters()]}
            stages["flow_actions"] = Stage(groups, inputs)
        if self.crosses:
            backbone = [*tuned, *net.layer4.parameters(), net.fc.weight]
            groups = {"backbone": backbone, "head": [*new, *self.fusion.parameters()]}
            stages["fusion"] = Stage(groups, (self.rgb_input, self.flow_input))
        return stages

    def encode(self, inputs: Inputs, stage: str | None) -> Inputs:
        if stage in ("flow_verbs", "flow_actions"):
            return {self.flow_input: _central(inputs[self.flow_input])}
        encoded = {}
        whole = stage in (None, "rgb_cell")
        if self.rgb_input in inputs:
            encoded[self.rgb_input] = self.rgb.frozen(inputs[self.rgb_input], whole=whole)
        if self.flow_input in inputs and stage in (None, "fusion"):
            flow = inputs[self.flow_input]
            # Otherwise one stack of a window is read, so encoding every step would be wasted.
            encoded[self.flow_input] = self.flow.frozen(flow, whole=whole) if self.crosses else flow
        return encoded

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        if stage == "flow_verbs":
            return self.flow.verb_logits(encoded[self.flow_input])
        if stage == "flow_actions" or not self.rgb_input:
            return self.flow(_central(encoded[self.flow_input]))
        rgb = encoded[self.rgb_input]
        if stage in ("rgb_finetune", "fusion"):
            rgb = convolve_steps(self.rgb.late, rgb)
        if stage in ("rgb_cell", "rgb_finetune") or not self.flow_input:
            return self.rgb(rgb)
        flow = encoded[self.flow_input]
        if not self.crosses:
            return (self.rgb(rgb) + self.flow(_central(flow))) / 2
        if stage == "fusion":
            flow = convolve_steps(self.flow.late, flow)
        return (self.rgb(rgb, self.fusion.rgb_bias(flow, rgb.shape[1])) + self.fusion(rgb, flow)) / 2

    def load_pretrained(self) -> None:
        if not self.options.pretrained:
            return
        state = create_backbone(self.options.backbone, pretrained=True).state_dict()
        if self.rgb_input:
            self.rgb.net.load_state_dict(state)
        if self.flow_input:
            self.flow.load_imagenet(state, keep_classifier=not self.task.verbs)

    def attention(self, inputs: Inputs) -> Attention:
        if not self.rgb_input:
            features = self.flow.frozen(_central(inputs[self.flow_input]), whole=True)
            return Attention(self.flow_input, {"Flow attention": spatial_softmax(features[:, :, -1])})
        if not self.rgb.attends:
            raise ActionrecError("This LSTA was trained with attention=none, so it has no attention to draw.")
        features = self.rgb.frozen(inputs[self.rgb_input], whole=True)
        maps = {"Class activation": spatial_softmax(features[:, :, -1])}
        if self.rgb.recurrence is not None:
            maps["Recurrent attention"] = self.rgb.weights(features)[:, :, 0]
        return Attention(self.rgb_input, maps)


def _head(width: int, classes: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(width, classes))


def _central(sequence: Tensor) -> Tensor:
    return sequence.narrow(1, sequence.shape[1] // 2, 1)


def _attend(features: Tensor) -> Tensor:
    return features[:, :, :-1] * spatial_softmax(features[:, :, -1:])


def _find_streams(task: Shapes, options: LSTAOptions) -> tuple[str, str]:
    """The names of the RGB and flow inputs, empty where there is none."""
    refusal = partial(unsuitable_inputs, "LSTA", task)
    names = {spec.kind: name for name, spec in task.inputs.items()}
    if not names or len(names) < len(task.inputs) or set(names) - {"frames", "flow"}:
        raise refusal(expected="one input of frames, one of flow, or one of each")
    rgb, flow = (task.inputs[names[kind]].shape if kind in names else None for kind in ("frames", "flow"))
    if rgb and (rgb[0] < 2 or rgb[1] != 3):
        raise refusal(expected="at least two frames, in colour")
    if rgb and flow and options.fusion == "cross_modal" and (flow[0] < 2 or flow[2:] != rgb[2:]):
        raise refusal(expected="at least two flow stacks of the frames' size, unless model.fusion=late")
    return names.get("frames", ""), names.get("flow", "")
