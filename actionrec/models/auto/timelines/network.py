"""A small temporal convolutional network, after one stage of MS-TCN (Abu Farha and Gall, 2019)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TAPS = ((1, 1), (2, 2), (4, 4), (8, 4), (16, 4))
"""How far each layer looks behind and ahead. It looks ahead less, so that an answer need not wait long."""
STEPS_BEHIND, STEPS_AHEAD = map(sum, zip(*TAPS, strict=True))
LEVEL_SECONDS_BEHIND, LEVEL_STEPS_AHEAD = 40, 8
INPUT_DROPOUT, HIDDEN_DROPOUT = 0.4, 0.3

Dropout = Callable[[Tensor, float], Tensor]


def level_steps_behind(rate: float) -> int:
    return max(round(LEVEL_SECONDS_BEHIND * rate), 4 * LEVEL_STEPS_AHEAD)


def with_level(features: Tensor, *, rate: float) -> Tensor:
    """(T, D) features as (T, 2·D): how they differ from their running mean, and that mean.

    The mean, or level, holds most of what a new person or room changes, and training teaches the network to
    lean on it little. It is kept because it is all that shows an action that lasts for minutes.
    """
    totals = F.pad(features.double().cumsum(dim=0), (0, 0, 1, 0))
    steps = torch.arange(len(features), device=features.device)
    starts = (steps - level_steps_behind(rate)).clamp(min=0)
    stops = (steps + LEVEL_STEPS_AHEAD + 1).clamp(max=len(features))
    level = ((totals[stops] - totals[starts]) / (stops - starts)[:, None]).float()
    return torch.cat([features - level, level], dim=1)


class TemporalNetwork(nn.Module):
    def __init__(self, features: int, states: int, *, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, width)
        self.convolutions = nn.ModuleList(nn.Linear(3 * width, width) for _ in TAPS)
        self.mixers = nn.ModuleList(nn.Linear(width, width) for _ in TAPS)
        self.last = nn.Linear(width, states)

    def forward(self, features: Tensor, dropout: Dropout = lambda values, _: values) -> Tensor:
        """(..., T, S) logits from (..., T, 2·D) features."""
        hidden, steps = self.first(dropout(features, INPUT_DROPOUT)), features.shape[-2]
        for convolve, mix, (behind, ahead) in zip(self.convolutions, self.mixers, TAPS, strict=True):
            now = F.layer_norm(hidden, hidden.shape[-1:])
            padded = F.pad(now, (0, 0, behind, ahead))
            taps = torch.cat([padded[..., :steps, :], now, padded[..., -steps:, :]], dim=-1)
            hidden = hidden + mix(dropout(convolve(taps).relu(), HIDDEN_DROPOUT))
        return self.last(F.layer_norm(hidden, hidden.shape[-1:]))
