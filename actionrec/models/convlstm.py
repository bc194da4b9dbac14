"""Bi's differential ConvLSTM: a stack shaped like Darknet-19, whose gates see differences of the memory.

The differences follow Veeriah, Zhuang and Qi (ICCV 2015). Order 0 is the peephole ConvLSTM of Shi et al.
Inside the network time comes first, (T, B, C, H, W), so that each step is one block of memory.
"""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.errors import ActionrecError
from actionrec.models.base import ActionModel, Inputs, Shapes
from actionrec.models.convlstm_cell import differential_recurrence
from actionrec.models.sequences import (
    convolve_steps,
    gate_conv,
    recurrent_kernel,
    run_lstm,
    unsuitable_inputs,
)
from actionrec.recipe.section import Section

Group = Annotated[tuple[tuple[PositiveInt, PositiveInt], ...], Field(min_length=1)]
DARKNET_GROUPS = (
    ((32, 3),),
    ((64, 3),),
    ((128, 3), (64, 1), (128, 3)),
    ((256, 3), (128, 1), (256, 3)),
    ((512, 3), (256, 1), (512, 3), (256, 1), (512, 3)),
    ((1024, 3), (512, 1)),
)


class ConvLSTMOptions(Section):
    order: int = Field(2, ge=0, le=2)
    """The highest difference of the memory that the gates see. 0 is a peephole ConvLSTM."""
    temporal_pool_at: int | None = Field(None, ge=1)
    """The group, counted from 1, whose pool also halves time."""
    groups: tuple[Group, ...] = Field(DARKNET_GROUPS, min_length=1)
    """Each group's layers as [channels, kernel] pairs. A 2×2 max pool follows every group."""
    width: float = Field(0.25, gt=0)
    """The factor on every layer's channels."""
    lstm_width: int = Field(256, ge=1)
    """The width of the LSTM that reads the last group."""


class DifferentialLayer(nn.Module):
    """One ConvLSTM layer and the batch norm of its output sequence. Gates are i, f, o, g."""

    def __init__(self, channels: int, width: int, *, kernel: int, order: int) -> None:
        super().__init__()
        init = nn.init.xavier_uniform_
        self.from_input = gate_conv(channels, width, gates=4, bias=True, kernel=kernel, init=init)
        self.from_hidden = gate_conv(width, width, gates=4, bias=False, kernel=kernel, init=init)
        self.peepholes = nn.Parameter(torch.zeros(order + 1, 3, width))
        self.norm = nn.BatchNorm2d(width)
        assert self.from_input.bias is not None
        nn.init.ones_(self.from_input.bias[width : 2 * width])

    def forward(self, sequence: Tensor) -> Tensor:
        driven = convolve_steps(self.from_input, sequence)
        hidden = differential_recurrence(driven, recurrent_kernel(self.from_hidden, driven), self.peepholes)
        return convolve_steps(self.norm, hidden)


class ConvLSTM(ActionModel):
    Options = ConvLSTMOptions
    replayable = True

    def __init__(self, options: ConvLSTMOptions, task: Shapes) -> None:
        super().__init__(options, task)
        _check(options, task)
        self.options = options
        ((self.input, spec),) = task.inputs.items()
        channels = spec.shape[1]
        self.groups = nn.ModuleList()
        for group in options.groups:
            layers = nn.Sequential()
            for full_width, kernel in group:
                width = max(1, round(full_width * options.width))
                layers.append(DifferentialLayer(channels, width, kernel=kernel, order=options.order))
                channels = width
            self.groups.append(layers)
        self.lstm = nn.LSTM(channels, options.lstm_width)
        self.head = nn.Linear(options.lstm_width, task.classes)

    def classify(self, encoded: Inputs, stage: str | None) -> Tensor:
        sequence = encoded[self.input].transpose(0, 1)  # (T, B, C, H, W)
        for number, group in enumerate(self.groups, start=1):
            sequence = convolve_steps(_halve_sides, group(sequence))
            if number == self.options.temporal_pool_at:
                sequence = torch.stack([pair.amax(dim=0) for pair in sequence.split(2)])
        outputs = run_lstm(self.lstm, sequence.mean(dim=(3, 4)))
        return self.head(outputs[-1])


def _halve_sides(images: Tensor) -> Tensor:
    """Rounding up keeps the last row and column of an odd side, and never leaves an empty map."""
    return F.max_pool2d(images, 2, ceil_mode=True)


def _check(options: ConvLSTMOptions, task: Shapes) -> None:
    specs = list(task.inputs.values())
    if len(specs) != 1 or specs[0].kind not in ("frames", "flow"):
        raise unsuitable_inputs("ConvLSTM", task, expected="one input, of frames or flow")
    if specs[0].shape[0] < (3 if options.temporal_pool_at else 2):
        raise unsuitable_inputs("ConvLSTM", task, expected="two time steps, or three with temporal pooling")
    if (options.temporal_pool_at or 0) > len(options.groups):
        raise ActionrecError(
            f"model.temporal_pool_at is {options.temporal_pool_at}, but the network has "
            f"{len(options.groups)} pools. Choose 1 to {len(options.groups)}, or null."
        )
    if even := [kernel for group in options.groups for _, kernel in group if kernel % 2 == 0]:
        raise ActionrecError(f"model.groups has a kernel of {even[0]}. Kernels must be odd, such as 1 or 3.")
