"""The differential ConvLSTM's recurrence, with its gradient written out.

Under autograd the gate arithmetic costs more than the convolutions: it runs on narrow slices of the
channels, and every operation allocates. Here each gate is one block of memory that is updated in place,
and the gradients of the weights are taken once for the whole sequence. Gates are i, f, o, g.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from actionrec.models.sequences import as_images


def differential_recurrence(driven: Tensor, kernel: Tensor, peepholes: Tensor) -> Tensor:
    """Hidden states (T, B, C, H, W), given the input's share of the gates, (T, B, 4C, H, W).

    `kernel` convolves the hidden state, and `peepholes` (orders, 3, C) weigh the differences for i, f and o.
    """
    with torch.autocast(driven.device.type, enabled=False):
        # A weighted sum of differences is a weighted sum of past memories, so no difference is ever formed.
        # The nth difference weighs the memory of `lag` steps ago by (−1)^lag · (n choose lag).
        orders = range(len(peepholes))
        weighed = [[(-1) ** lag * math.comb(n, lag) * peepholes[n] for n in orders] for lag in orders]
        taps = torch.stack([torch.stack(terms).sum(dim=0) for terms in weighed])
        # Repeating the weights along a row gives the elementwise loops a length that vectorises.
        taps = taps[:, :, None, None, None].repeat(1, 1, 1, 1, driven.shape[-1], 1).to(driven.dtype)
        return _Recurrence.apply(driven, kernel, taps)


def _by_gate(gates: Tensor) -> Tensor:
    """View (B, 4C, H, W) as (4, B, H, W, C)."""
    return gates.unflatten(1, (4, -1)).permute(1, 0, 3, 4, 2)


class _Recurrence(torch.autograd.Function):
    """States are (T, B, H, W, C), gates (4, T, B, H, W, C) and taps (lags, 3, 1, 1, W, C)."""

    @staticmethod
    def forward(ctx: Any, driven: Tensor, kernel: Tensor, taps: Tensor) -> Tensor:
        steps = len(driven)
        gates = driven.new_empty(4, steps, *_by_gate(driven[0]).shape[1:])
        memory, squashed, hidden = (torch.empty_like(gates[0]) for _ in range(3))
        for t in range(steps):
            total = driven[t]
            if t:
                total = F.conv2d(hidden[t - 1].movedim(-1, 1), kernel, padding=kernel.shape[-1] // 2).add_(
                    total
                )
            i, f, o, g = gates[:, t].copy_(_by_gate(total))
            for lag, tap in enumerate(taps[:t]):
                gates[:2, t].addcmul_(tap[:2], memory[t - 1 - lag])
            gates[:2, t].sigmoid_()
            torch.mul(i, g.tanh_(), out=memory[t])
            if t:
                memory[t].addcmul_(f, memory[t - 1])
            for lag, tap in enumerate(taps[: t + 1]):
                o.addcmul_(tap[2], memory[t - lag])
            torch.mul(o.sigmoid_(), torch.tanh(memory[t], out=squashed[t]), out=hidden[t])
        ctx.save_for_backward(kernel, taps, gates, memory, squashed, hidden)
        return hidden.movedim(-1, 2)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kernel, taps, gates, memory, squashed, hidden = ctx.saved_tensors
        through_sigmoid, through_tanh = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        padding = kernel.shape[-1] // 2
        transposed = kernel.flip(2, 3).transpose(0, 1).contiguous(memory_format=torch.channels_last)
        d_driven = hidden.new_empty(*hidden.shape[:-1], len(kernel)).movedim(-1, 2)
        d_memory, d_gates = torch.zeros_like(memory), torch.empty_like(gates[:, 0])
        d_taps = torch.zeros_like(taps, dtype=torch.promote_types(taps.dtype, torch.float32))
        d_i, d_f, d_o, d_g = d_gates

        def through_tap(lag: int, gate: int, step: int) -> None:
            d_memory[step].addcmul_(taps[lag, gate], d_gates[gate])
            d_taps[lag, gate] += (d_gates[gate] * memory[step]).sum(dim=(0, 1))

        for t in reversed(range(len(memory))):
            i, f, o, g = gates[:, t]
            d_hidden = d_output[t].movedim(1, -1)
            if t + 1 < len(memory):
                from_next = F.conv2d(d_driven[t + 1], transposed, padding=padding)
                d_hidden = from_next.movedim(1, -1).add_(d_hidden)
            through_sigmoid(d_hidden * squashed[t], o, grad_input=d_o)
            d_memory[t] += through_tanh(d_hidden * o, squashed[t])
            for lag in range(min(len(taps), t + 1)):
                through_tap(lag, 2, t - lag)
            through_sigmoid(d_memory[t] * g, i, grad_input=d_i)
            through_tanh(d_memory[t] * i, g, grad_input=d_g)
            if t:
                through_sigmoid(d_memory[t] * memory[t - 1], f, grad_input=d_f)
                d_memory[t - 1].addcmul_(d_memory[t], f)
            else:
                d_f.zero_()
            for lag in range(min(len(taps), t)):
                through_tap(lag, 0, t - 1 - lag)
                through_tap(lag, 1, t - 1 - lag)
            torch.cat([d_i, d_f, d_o, d_g], dim=-1, out=d_driven[t].movedim(1, -1))

        d_kernel = conv2d_weight(
            as_images(hidden[:-1].movedim(-1, 2)), kernel.shape, as_images(d_driven[1:]), padding=padding
        )
        return d_driven, d_kernel, d_taps
