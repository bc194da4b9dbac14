"""The recurrent parts of LSTA (Sudhakaran, Escalera and Lanz, CVPR 2019).

Sequences are (B, T, C, h, w). Whatever does not read a recurrent state is computed for all steps at once.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.models.sequences import convolve_steps, gate_conv, recurrent_kernel


def spatial_softmax(maps: Tensor) -> Tensor:
    return maps.flatten(-2).softmax(dim=-1).view_as(maps)


def convolve_state(state: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """A size-preserving 3×3 convolution of one step."""
    clips, _, height, width = state.shape
    if not state.is_cpu or clips * height * width > 2 * len(kernel):
        return F.conv2d(state, kernel, bias, padding=1)
    # A CPU convolution rearranges its kernel at every call. On a few small maps a matrix product is faster.
    padded = F.pad(state.movedim(1, -1), (0, 0, 1, 1, 1, 1))
    patches = torch.cat(
        [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], dim=-1
    )
    return F.linear(patches, kernel.movedim(1, -1).flatten(1), bias).movedim(-1, 1)


class AttentionRecurrence(nn.Module):
    """A one-channel ConvLSTM that corrects each frame's class activation map. Gates are i, f, q, g."""

    def __init__(self) -> None:
        super().__init__()
        self.from_map = gate_conv(1, 1, gates=4, bias=True)
        self.from_state = gate_conv(1, 1, gates=4, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        """The correction r for (B, T, 1, h, w) maps."""
        memory = torch.zeros_like(maps[:, 0])
        states: list[Tensor] = []
        # The result feeds a softmax, which would magnify half-precision rounding.
        with torch.autocast(maps.device.type, enabled=False):
            for gates in self.from_map(maps.flatten(0, 1)).unflatten(0, maps.shape[:2]).unbind(1):
                if states:
                    gates = gates + self.from_state(states[-1])
                i, f, q, g = gates.chunk(4, dim=1)
                memory = f.sigmoid() * memory + i.sigmoid() * g.tanh()
                states.append(q.sigmoid() * memory.tanh())
        return torch.stack(states, dim=1)


class OutputPooling(nn.Module):
    """Scale the memory's channels by the dictionary row that best matches the memory and the input."""

    def __init__(self, channels: int, memory: int, size: int) -> None:
        super().__init__()
        self.dictionary = nn.Linear(memory, size, bias=False)
        self.coupling = nn.Linear(channels, size, bias=False)
        self.coupling.requires_grad_(False)  # it feeds only an argmax, so it can have no gradient

    def scores(self, layer: nn.Linear, maps: Tensor) -> Tensor:
        with torch.no_grad(), torch.autocast(maps.device.type, enabled=False):
            return layer(maps.mean(dim=(-2, -1), dtype=layer.weight.dtype))

    def forward(self, memory: Tensor, input_scores: Tensor) -> Tensor:
        best = (self.scores(self.dictionary, memory) + input_scores).argmax(dim=1)
        return memory * F.embedding(best, self.dictionary.weight).to(memory.dtype)[:, :, None, None]


class MemoryCell(nn.Module):
    """LSTA's memory recurrence, with gates i, f, g, o. Without `pool_size` it is a plain ConvLSTM."""

    def __init__(self, channels: int, memory: int, *, pool_size: int | None) -> None:
        super().__init__()
        self.from_input = gate_conv(channels, memory, gates=3, bias=True)
        self.from_hidden = gate_conv(memory, memory, gates=4, bias=False)
        self.to_output = gate_conv(memory if pool_size else channels, memory, gates=1, bias=True)
        self.pooling = OutputPooling(channels, memory, pool_size) if pool_size else None

    def forward(
        self, inputs: Tensor, bias: Tensor | None = None, output_bias: Tensor | None = None
    ) -> Tensor:
        """The last memory, (B, memory, h, w). `bias` is added to gates i, f, g and `output_bias` to o.

        Both broadcast against (B, T, gates·memory, h, w).
        """
        driven = convolve_steps(self.from_input, inputs)
        steps = (driven if bias is None else driven + bias).unbind(1)
        # The last step's output gate is never read.
        if self.pooling is None:
            sources = convolve_steps(self.to_output, inputs[:, :-1])
            sources = sources if output_bias is None else sources + output_bias
        else:
            sources = self.pooling.scores(self.pooling.coupling, inputs[:, :-1])
            output_kernel = recurrent_kernel(self.to_output, driven)
        hidden_kernel = recurrent_kernel(self.from_hidden, driven)

        i, _, g = steps[0].chunk(3, dim=1)
        memory = i.sigmoid() * g.tanh()
        output_from_hidden: Tensor | float = 0.0
        for gates, output in zip(steps[1:], sources.unbind(1), strict=True):
            if self.pooling is not None:
                output = convolve_state(self.pooling(memory, output), output_kernel, self.to_output.bias)
            hidden = (output + output_from_hidden).sigmoid() * memory.tanh()
            from_hidden, output_from_hidden = convolve_state(hidden, hidden_kernel).split(
                gates.shape[1], dim=1
            )
            i, f, g = (gates + from_hidden).chunk(3, dim=1)
            memory = torch.addcmul(f.sigmoid() * memory, i.sigmoid(), g.tanh())
        return memory
