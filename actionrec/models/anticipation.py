"""Next-action prediction by Mo and Shao's self-attention multimodal LSTM.

It follows the protocol of RU-LSTM (Furnari and Farinella, "What Would You Expect?", ICCV 2019), and is that
model with `encoder=false` and `recurrence=rolling_unrolling`.

Shapes: B clips, T steps, D features, W LSTM width, H horizons (the last H steps), L branches, K classes.
"""

import math
from collections.abc import Mapping
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from actionrec.errors import ActionrecError, unknown_name
from actionrec.models.base import ActionModel, Inputs, Shapes, Stage
from actionrec.models.foreign_weights import load_matching, renamed
from actionrec.models.positions import sinusoids
from actionrec.models.sequences import unsuitable_inputs
from actionrec.recipe.section import Section

_RULSTM_NAMES = {r"rolling_lstm\.(lstm\.)?": "rolling.", r"_l0$": "", r"classifier\.1\.": "classifier."}
_RULSTM_ORDER = {"rgb": 0, "flow": 1, "obj": 2, "objects": 2}
_RULSTM_ADVICE = (
    "It must come from RU-LSTM's own code, with the same feature sizes and model.width, and needs "
    "model.encoder=false and model.recurrence=rolling_unrolling."
)


class AnticipationOptions(Section):
    horizons: PositiveInt = 8
    """How many of the last steps give a prediction."""
    normalise: bool = False
    """Batch-normalise the features first, so that their origin and unit do not matter."""
    encoder: bool = True
    """Put a self-attention layer before each branch's LSTM."""
    attention_mask: Literal["causal", "none"] = "causal"
    """`none` lets the encoder see steps after the one that predicts, so its results are not causal."""
    positional_encoding: bool = True
    """Add sinusoidal positions to the encoder's input."""
    heads: PositiveInt = 8
    """Attention heads. Each is as wide as the feature size divided by this, rounded up."""
    feed_forward: PositiveInt = 2048
    """Hidden width of the encoder's feed-forward layers."""
    encoder_dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout in the encoder."""
    recurrence: Literal["single", "rolling_unrolling"] = "single"
    """One LSTM, or RU-LSTM's pair, whose second runs on from each step to the action's start."""
    width: int = Field(1024, ge=4)
    """Width of the LSTMs."""
    dropout: float = Field(0.8, ge=0, lt=1)
    """Dropout on LSTM inputs, before classifiers and in the fusion network."""
    fusion: Literal["attention", "per_modality", "late"] = "attention"
    """Weigh the branches' logits by all their states (RU-LSTM), each by its own (the paper), or as fixed."""
    late_weights: dict[str, NonNegativeFloat] = {}  # noqa: RUF012
    """Relative weights for late fusion, by input name. An input left out has 1."""


class Encoder(nn.Module):
    """One pre-normalised Transformer layer on (B, T, D), for any D."""

    def __init__(self, options: AnticipationOptions, features: int) -> None:
        super().__init__()
        self.options = options
        inner = options.heads * math.ceil(features / options.heads)
        self.norm = nn.LayerNorm(features)
        self.queries_keys_values = nn.Linear(features, 3 * inner)
        self.merge = nn.Linear(inner, features)
        self.dropout = nn.Dropout(options.encoder_dropout)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(features),
            nn.Linear(features, options.feed_forward),
            nn.ReLU(),
            nn.Dropout(options.encoder_dropout),
            nn.Linear(options.feed_forward, features),
        )

    def forward(self, x: Tensor) -> Tensor:
        options = self.options
        if options.positional_encoding:
            x = x + sinusoids(x.shape[1], x.shape[2], x.device).to(x)
        projected = self.queries_keys_values(self.norm(x)).unflatten(2, (3, options.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)  # each (B, heads, T, head width)
        attended = F.scaled_dot_product_attention(
            queries,
            keys,
            values,
            dropout_p=options.encoder_dropout if self.training else 0,
            is_causal=options.attention_mask == "causal",
        )
        x = x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed_forward(x))


def _project(cell: nn.LSTMCell, x: Tensor) -> Tensor:
    """The inputs' share of the gates, (..., 4W), for all steps at once."""
    return F.linear(x, cell.weight_ih, cell.bias_ih + cell.bias_hh)


def _update(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """The next (h, c). Under autocast the memory keeps its own, higher, precision."""
    i, f, g, o = gates.chunk(4, dim=-1)
    c = torch.addcmul(i.sigmoid() * g.tanh(), f.sigmoid(), c)
    return o.sigmoid() * c.tanh().to(gates.dtype), c


class Branch(nn.Module):
    """One modality's network. The LSTMs are written out because nn.LSTM hides all but the last memory."""

    def __init__(self, options: AnticipationOptions, *, features: int, classes: int) -> None:
        super().__init__()
        self.horizons = options.horizons
        self.norm = nn.BatchNorm1d(features, eps=1e-3) if options.normalise else nn.Identity()
        self.encoder = Encoder(options, features) if options.encoder else nn.Identity()
        self.dropout = nn.Dropout(options.dropout)
        self.rolling = nn.LSTMCell(features, options.width)
        self.unrolling = nn.LSTMCell(features, options.width) if options.recurrence != "single" else None
        self.classifier = nn.Linear(options.width, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) -> logits (B, H, K), and the states (B, H, 2W) that fusion weighs them by."""
        x = self.encoder(self.norm(x.flatten(0, 1)).view_as(x)).transpose(0, 1).contiguous()
        h, c = self._roll(x)
        if self.unrolling is not None:
            h = self._unroll(self.unrolling, x[-self.horizons :], h, c)
        return self.classifier(self.dropout(h)).transpose(0, 1), torch.cat([h, c], dim=2).transpose(0, 1)

    def _roll(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(T, B, D) -> h and c at the horizons, each (H, B, W)."""
        first, *later = _project(self.rolling, self.dropout(x))
        recurrent = self.rolling.weight_hh.to(first.dtype)
        states = [_update(first, x.new_zeros(1))]
        for gates in later:
            h, c = states[-1]
            states.append(_update(gates + F.linear(h, recurrent), c))
        hs, cs = zip(*states[-self.horizons :], strict=True)
        return torch.stack(hs), torch.stack(cs)

    def _unroll(self, cell: nn.LSTMCell, x: Tensor, h: Tensor, c: Tensor) -> Tensor:
        """Feed each horizon's (H, B, D) input again and again: twice for the nearest, H + 1 times for the
        furthest. That is once more than the steps that remain, as in RU-LSTM's code."""
        running = [self.horizons, *range(self.horizons, 0, -1)]  # the horizons that each repeat advances
        if self.training:  # dropout is drawn anew for every repeat
            repeats = _project(cell, self.dropout(torch.cat([x[:count] for count in running]))).split(running)
        else:
            projected = _project(cell, x)
            repeats = tuple(projected[:count] for count in running)
        recurrent = cell.weight_hh.to(h.dtype)
        finished = []
        for gates in repeats:
            h, c = _update(gates + F.linear(h[: len(gates)], recurrent), c[: len(gates)])
            finished.append(h[-1])
        return torch.stack(finished[:0:-1])


def _modality_attention(width: int, scores: int, dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width_in, width_out in ((width, width // 4), (width // 4, width // 8)):
        layers += [nn.Linear(width_in, width_out), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(width // 8, scores))


class Anticipation(ActionModel):
    """A branch for each input, and a weighted sum of their (B, H, K) logits with the nearest horizon last."""

    Options = AnticipationOptions
    stage_names = ("fusion",)
    replayable = True

    @classmethod
    def is_causal(cls, options: AnticipationOptions) -> bool:
        return options.attention_mask == "causal" or not options.encoder

    def __init__(self, options: AnticipationOptions, task: Shapes) -> None:
        super().__init__(options, task)
        self.options = options
        _check(options, task)
        self.branches = nn.ModuleDict()
        for name, spec in task.inputs.items():
            self.branches[name] = Branch(options, features=spec.shape[1], classes=task.classes)
        self.fusion: nn.Sequential | None = None
        if len(task.inputs) > 1 and options.fusion != "late":
            together = len(task.inputs) if options.fusion == "attention" else 1
            self.fusion = _modality_attention(2 * options.width * together, together, options.dropout)

    def stages(self) -> dict[str, Stage]:
        stages = {
            name: Stage({"all": list(net.parameters())}, (name,)) for name, net in self.branches.items()
        }
        if self.fusion is not None:
            groups = {"branches": list(self.branches.parameters()), "fusion": list(self.fusion.parameters())}
            stages["fusion"] = Stage(groups, tuple(self.branches))
        return stages

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        if stage is not None and stage != "fusion":
            return self.branches[stage](encoded[stage])[0]
        logits, states = zip(*(net(encoded[name]) for name, net in self.branches.items()), strict=True)
        if self.fusion is None:
            weights = torch.tensor(_late_weights(self.options, self.task), device=logits[0].device)
            weights = weights / weights.sum()
        else:
            context = torch.stack(states, dim=2)  # (B, H, L, 2W)
            scores = self.fusion(context.flatten(2) if self.options.fusion == "attention" else context)
            weights = scores.flatten(2).softmax(dim=2)
        return (weights.unsqueeze(-1) * torch.stack(logits, dim=2)).sum(dim=2)

    def load_checkpoint(self, state: Mapping[str, Tensor]) -> None:
        """Load RU-LSTM's fusion model, or one of its branches into every branch of that feature size."""
        state = renamed(state, _RULSTM_NAMES)
        saved = len({key.split(".")[1] for key in state if key.startswith("branches.")})
        if not saved:
            size = state["rolling.weight_ih"].shape[-1] if "rolling.weight_ih" in state else None
            fitting = [name for name, spec in self.task.inputs.items() if spec.shape[1] == size]
            for name in fitting or self.branches:
                load_matching(self.branches[name], state, head="classifier", advice=_RULSTM_ADVICE)
            return

        order = _saved_order(list(self.branches), saved)
        for branch, index in zip(self.branches.values(), order, strict=True):
            load_matching(
                branch, _under(state, f"branches.{index}."), head="classifier", advice=_RULSTM_ADVICE
            )
        if self.fusion is not None and self.options.fusion == "attention" and len(order) == saved:
            load_matching(self.fusion, _under(state, "MATT."), head="", advice=_RULSTM_ADVICE)
            first, *_, last = (layer for layer in self.fusion if isinstance(layer, nn.Linear))
            with torch.no_grad():  # the fusion network's inputs and scores follow the branches' order
                first.weight.copy_(first.weight.unflatten(1, (saved, -1))[:, order].flatten(1))
                last.weight.copy_(last.weight[order])
                last.bias.copy_(last.bias[order])


def _under(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _saved_order(names: list[str], saved: int) -> list[int]:
    """Which of a checkpoint's `saved` branches each input takes: by RU-LSTM's names, or else in order."""
    order = [_RULSTM_ORDER.get(name, saved) for name in names]
    if max(order) < saved:
        return order
    if len(names) == saved:
        return list(range(saved))
    raise ActionrecError(
        f"The checkpoint has {saved} branches, but the model's inputs are {', '.join(names)}. "
        f"Use {saved} inputs, or name them as RU-LSTM's, which are in the order rgb, flow, objects."
    )


def _late_weights(options: AnticipationOptions, task: Shapes) -> list[float]:
    return [options.late_weights.get(name, 1.0) for name in task.inputs]


def _check(options: AnticipationOptions, task: Shapes) -> None:
    specs = task.inputs.values()
    if {(spec.kind, len(spec.shape)) for spec in specs} != {("features", 2)}:
        raise unsuitable_inputs("Anticipation", task, expected="inputs of features (steps, size)")
    steps = sorted({spec.shape[0] for spec in specs})
    if len(steps) > 1:
        raise ActionrecError(f"Anticipation's inputs have {steps} steps. Give them all the same number.")
    if options.horizons > steps[0]:
        raise ActionrecError(
            f"model.horizons={options.horizons} is more than the {steps[0]} steps observed. "
            "Lower it, or observe more steps."
        )
    for name in task.inputs:
        if name in ("", "fusion") or "." in name or hasattr(nn.ModuleDict(), name):
            raise ActionrecError(f"An input cannot be named {name!r}. Choose a name such as rgb or features.")
    for name in options.late_weights:
        if name not in task.inputs:
            raise ActionrecError(unknown_name("input in model.late_weights", name, task.inputs))
    if options.late_weights and options.fusion != "late":
        raise ActionrecError(f"model.late_weights needs model.fusion=late, not {options.fusion}.")
    if not any(_late_weights(options, task)):
        raise ActionrecError("model.late_weights are all 0. Give at least one input a positive weight.")
