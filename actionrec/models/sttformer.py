"""STTFormer: Qiu, Hou, Ren and Zhang, "Spatio-Temporal Tuples Transformer for Skeleton-Based Action
Recognition" (arXiv 2201.02849). The defaults follow the authors' code.

Activations are (N, V, T, C): N = clips × persons, V tokens in a tuple (frame within it, then joint),
T tuples, C channels. In this order each attention step is one batched matrix product, and every convolution
is channels-last. H is the number of heads and d the query width.
"""

from collections.abc import Mapping
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from actionrec.errors import ActionrecError
from actionrec.models.base import ActionModel, Inputs, Shapes, Stage
from actionrec.models.bones import LayoutName, find_parents
from actionrec.models.compiling import compilable
from actionrec.models.foreign_weights import load_matching, renamed
from actionrec.models.positions import sinusoids
from actionrec.models.sequences import unsuitable_inputs
from actionrec.recipe.section import Section

Modality = Literal["joint", "bone", "joint_motion", "bone_motion"]

_SLOPE = 0.1
_AUTHORS_NAMES = {
    r"^input_map\.": "embed.",
    r"^fc\.": "classifier.",
    r"\.to_qkvs\.": ".attention.queries_keys.",
    r"\.alphas$": ".attention.gain",
    r"\.att0s$": ".attention.static",
    r"\.out_nets\.": ".merge.",
    r"\.ff_net\.": ".feed_forward.",
    r"\.out_nett\.": ".aggregate.",
    r"\.ress\.": ".shortcut.",
    r"\.rest\.": ".aggregate_shortcut.",
    r"\.0\.(weight|bias)$": r".conv.\1",
    r"\.1\.(\w+)$": r".norm.\1",
}


class STTFormerOptions(Section):
    streams: dict[Modality, NonNegativeFloat] = {"joint": 1.0}  # noqa: RUF012
    """Each modality's weight in the sum of logits. Each has its own network and stage; 0 leaves it out."""
    layout: LayoutName = "auto"
    """The skeleton that bone streams assume. `auto` goes by the number of joints."""
    bones: tuple[tuple[int, int], ...] = ()
    """Your own skeleton in place of `layout`: [joint, parent] pairs, counting joints from 0."""
    blocks: tuple[tuple[PositiveInt, PositiveInt], ...] = Field(
        ((64, 16),) * 2 + ((128, 32),) * 2 + ((256, 64),) * 4, min_length=1
    )
    """Each block's [output width, query width]. The embedding is as wide as the first block."""
    tuple_length: PositiveInt = 6
    """Consecutive frames in a tuple. It must divide the number of frames."""
    heads: PositiveInt = 3
    """Attention heads in each block."""
    token_kernel: PositiveInt = 5
    """Odd size of the convolution along a tuple's tokens that merges the heads."""
    tuple_kernel: PositiveInt = 3
    """Odd size of the convolution across tuples (inter-frame feature aggregation, IFFA)."""
    tuple_conv: bool = False
    """Add a second 1×1 convolution and LeakyReLU to the embedding, as the paper describes."""
    pe: Literal["every_block", "once", "none"] = "every_block"
    """Add positions to every block's queries and keys, once to the embedding (the paper), or nowhere."""
    value_projection: bool = False
    """Project values to the query width for each head (the paper), rather than attend to the input itself."""
    attention: Literal["shared", "per_tuple"] = "shared"
    """One attention map for all tuples, or one within each (the paper)."""
    scale: Literal["mean", "sqrt"] = "mean"
    """Divide scores by the number of products summed, or by the query width's square root (the paper)."""
    static_attention: bool = True
    """Learn a gain for each head, and a map that does not depend on the input."""
    iffa: bool = True
    """End each block with the convolution across tuples."""
    iffa_residual: Literal["attention", "input"] = "attention"
    """Take that convolution's shortcut from the attention layers' output or the block's input (the paper)."""


class ConvNorm(nn.Module):
    """A size-preserving convolution and batch norm. Kernels are stored as (tuples, tokens)."""

    def __init__(self, width_in: int, width: int, kernel: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width_in, width, kernel)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        norm, weight, bias = self.norm, self.conv.weight, self.conv.bias
        assert bias is not None and norm.running_mean is not None and norm.running_var is not None
        if not norm.training:
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            weight, bias = weight * scale[:, None, None, None], (bias - norm.running_mean) * scale + norm.bias
        if self.conv.kernel_size == (1, 1):  # a convolution's gradient would have strides that DDP warns of
            y = F.linear(x, weight.flatten(1), bias).permute(0, 3, 1, 2)
        else:
            padding = (weight.shape[3] // 2, weight.shape[2] // 2)
            y = F.conv2d(x.permute(0, 3, 1, 2), weight.transpose(2, 3), bias, padding=padding)
        return (norm(y) if norm.training else y).permute(0, 2, 3, 1)


def _pointwise(conv: nn.Conv2d, x: Tensor) -> Tensor:
    return F.linear(x, conv.weight.flatten(1), conv.bias)


class TupleAttention(nn.Module):
    """Tanh attention among a tuple's tokens. The heads' outputs come side by side, `width` in all."""

    positions: Tensor | None

    def __init__(self, options: STTFormerOptions, width_in: int, query_width: int, tokens: int) -> None:
        super().__init__()
        self.options, heads = options, options.heads
        self.width = heads * (query_width if options.value_projection else width_in)
        self.queries_keys = nn.Conv2d(width_in, 2 * heads * query_width, 1)
        self.values = nn.Conv2d(width_in, self.width, 1) if options.value_projection else None
        if options.static_attention:
            self.gain = nn.Parameter(torch.ones(1, heads, 1, 1))
            self.static = nn.Parameter(torch.full((1, heads, tokens, tokens), 1 / tokens))
        positions = sinusoids(tokens, width_in)[:, None] if options.pe == "every_block" else None
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        n, tokens, tuples, _ = x.shape
        heads = self.options.heads
        groups = tuples if self.options.attention == "per_tuple" else 1  # G maps for each head

        def by_map(y: Tensor, parts: int) -> Tensor:
            """(N, V, T, parts·c) -> (N, G, parts, V, T/G·c)"""
            return (
                y.reshape(n, tokens, groups, tuples // groups, parts, -1).permute(0, 2, 4, 1, 3, 5).flatten(4)
            )

        placed = x if self.positions is None else x + self.positions.to(x.dtype)
        queries, keys = by_map(_pointwise(self.queries_keys, placed), 2 * heads).chunk(2, dim=2)
        terms = queries.shape[-1]
        divisor = terms if self.options.scale == "mean" else (terms * groups // tuples) ** 0.5
        # The authors sum over the query index, so a row here belongs to a key.
        maps = torch.tanh(keys @ queries.mT / divisor)  # (N, G, H, V, V)
        if self.options.static_attention:
            maps = torch.addcmul(self.static.mT.to(maps.dtype), maps, self.gain.to(maps.dtype))
        if self.values is None:
            mixed = maps.flatten(2, 3) @ by_map(x, 1).squeeze(2)  # the heads share their values
        else:
            mixed = maps @ by_map(_pointwise(self.values, x), heads)
        mixed = mixed.view(n, groups, heads, tokens, tuples // groups, -1)
        return mixed.permute(0, 3, 1, 4, 2, 5).reshape(n, tokens, tuples, self.width)


class AttentionBlock(nn.Module):
    def __init__(self, options: STTFormerOptions, width_in: int, width: int, query_width: int, tokens: int):
        super().__init__()
        self.options = options
        self.attention = TupleAttention(options, width_in, query_width, tokens)
        self.merge = ConvNorm(self.attention.width, width, (1, options.token_kernel))
        self.feed_forward = ConvNorm(width, width)
        self.shortcut = nn.Identity() if width_in == width else ConvNorm(width_in, width)
        if options.iffa:
            self.aggregate = ConvNorm(width, width, (options.tuple_kernel, 1))
            source_width = width_in if options.iffa_residual == "input" else width
            # The authors project this shortcut whenever the block widens, even from the new width.
            self.aggregate_shortcut = nn.Identity() if width_in == width else ConvNorm(source_width, width)

    @compilable
    def forward(self, x: Tensor) -> Tensor:
        shortcut = self.shortcut(x)
        y = F.leaky_relu_(self.merge(self.attention(x)) + shortcut, _SLOPE)
        y = F.leaky_relu_(self.feed_forward(y) + shortcut, _SLOPE)
        if not self.options.iffa:
            return y
        source = x if self.options.iffa_residual == "input" else y
        return F.leaky_relu_(self.aggregate(y) + self.aggregate_shortcut(source), _SLOPE)


class SkeletonStream(nn.Module):
    """The network for one modality: (B, frames, persons, joints, coordinates) -> (B, K)."""

    positions: Tensor | None

    def __init__(self, options: STTFormerOptions, *, joints: int, coordinates: int, classes: int) -> None:
        super().__init__()
        self.tokens = options.tuple_length * joints
        width = options.blocks[0][0]
        self.embed = ConvNorm(coordinates, width)
        self.tuple_conv = nn.Conv2d(width, width, 1) if options.tuple_conv else None
        positions = sinusoids(self.tokens, width)[:, None] if options.pe == "once" else None
        self.register_buffer("positions", positions, persistent=False)
        self.blocks = nn.Sequential()
        for width_out, query_width in options.blocks:
            self.blocks.append(AttentionBlock(options, width, width_out, query_width, self.tokens))
            width = width_out
        self.classifier = nn.Linear(width, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        nn.init.xavier_normal_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, clips: Tensor) -> Tensor:
        people = clips.transpose(1, 2).flatten(0, 1)
        if self.training:
            pooled = self._pool(people)
        else:
            # With fixed batch norms all absent people give the same vector, so only the first is computed.
            absent = ~people.flatten(1).any(dim=1)
            rows = torch.arange(len(people), device=people.device)
            distinct, copies = torch.where(absent, absent.int().argmax(), rows).unique(return_inverse=True)
            pooled = self._pool(people[distinct])[copies]
        return self.classifier(pooled.unflatten(0, (len(clips), -1)).mean(dim=1))

    def _pool(self, people: Tensor) -> Tensor:
        x = people.reshape(len(people), -1, self.tokens, people.shape[-1]).transpose(1, 2).contiguous()
        x = F.leaky_relu(self.embed(x), _SLOPE)
        if self.tuple_conv is not None:
            x = F.leaky_relu(_pointwise(self.tuple_conv, x), _SLOPE)
        if self.positions is not None:
            x = x + self.positions.to(x.dtype)
        return self.blocks(x).mean(dim=(1, 2))


class STTFormer(ActionModel):
    """A weighted ensemble of one network for each modality, all derived from one skeleton input."""

    Options = STTFormerOptions
    stage_names = get_args(Modality)
    replayable = True
    parents: Tensor

    def __init__(self, options: STTFormerOptions, task: Shapes) -> None:
        super().__init__(options, task)
        self.options = options
        _check(options, task)
        [(self.input, spec)] = task.inputs.items()
        joints, coordinates = spec.shape[2:]
        self.weights: dict[str, float] = {name: weight for name, weight in options.streams.items() if weight}
        if options.bones or options.layout != "auto" or any("bone" in name for name in self.weights):
            parents = find_parents(joints, layout=options.layout, bones=options.bones)
            self.register_buffer("parents", torch.tensor(parents), persistent=False)
        self.streams = nn.ModuleDict()
        for name in self.weights:
            self.streams[name] = SkeletonStream(
                options, joints=joints, coordinates=coordinates, classes=task.classes
            )

    def stages(self) -> dict[str, Stage]:
        return {
            name: Stage({"all": list(net.parameters())}, (self.input,)) for name, net in self.streams.items()
        }

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        if stage is None:
            return torch.stack([w * self.classify(encoded, name) for name, w in self.weights.items()]).sum(
                dim=0
            )
        x = encoded[self.input]
        if stage.startswith("bone"):
            x = x - x[:, :, :, self.parents]
        if stage.endswith("motion"):
            x = x.diff(dim=1, append=x[:, -1:])
        return self.streams[stage](x)

    def load_checkpoint(self, state: Mapping[str, Tensor]) -> None:
        """The authors save one network without naming its modality, so every stream starts from it."""
        weights = {k: v for k, v in renamed(state, _AUTHORS_NAMES).items() if not k.endswith(".pes.pe")}
        advice = (
            "It must come from STTFormer's own code, with the same joints, coordinates, model.blocks, "
            "model.heads and model.tuple_length, and the other switches at their defaults."
        )
        for stream in self.streams.values():
            load_matching(stream, weights, head="classifier", advice=advice)


def _check(options: STTFormerOptions, task: Shapes) -> None:
    shapes = [spec.shape for spec in task.inputs.values() if spec.kind == "skeletons"]
    if len(task.inputs) != 1 or not shapes or shapes[0][3:] not in ((2,), (3,)):
        expected = "one input, of skeletons (frames, persons, joints, 2 or 3 coordinates)"
        raise unsuitable_inputs("STTFormer", task, expected=expected)
    frames = shapes[0][0]
    if frames % options.tuple_length:
        divisors = ", ".join(str(length) for length in range(1, frames + 1) if frames % length == 0)
        raise ActionrecError(
            f"model.tuple_length={options.tuple_length} does not divide the {frames} frames of a clip. "
            f"Change the number of frames, or use one of {divisors}."
        )
    for name, size in (("token_kernel", options.token_kernel), ("tuple_kernel", options.tuple_kernel)):
        if size % 2 == 0:
            raise ActionrecError(f"model.{name}={size} must be odd, such as {size + 1}, to keep the size.")
    if not any(options.streams.values()):
        raise ActionrecError("model.streams has no stream with a weight above 0. Try {joint: 1}.")
