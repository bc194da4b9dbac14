"""Convolutions over (B, T, C, H, W) sequences, shared by the video models.

Activations are kept channels-last, which is the fast layout for half-precision convolutions. Parameters stay
contiguous, so that they can be saved as they are.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from actionrec.errors import ActionrecError
from actionrec.models.base import Shapes


def run_lstm(lstm: nn.LSTM, steps: Tensor) -> Tensor:
    """Its outputs, at full precision. Autocast gives cuDNN's LSTM float16, whose gradients can underflow."""
    with torch.autocast(steps.device.type, enabled=False):
        return lstm(steps.to(next(lstm.parameters()).dtype))[0]


def gate_conv(
    channels: int,
    width: int,
    *,
    gates: int,
    bias: bool,
    kernel: int = 3,
    init: Callable[[Tensor], Tensor] = nn.init.xavier_normal_,
) -> nn.Conv2d:
    """One convolution for several gates, each drawn on its own: the fused kernel has another fan-out."""
    conv = nn.Conv2d(channels, gates * width, kernel, padding=kernel // 2, bias=bias)
    for weight in conv.weight.detach().chunk(gates):
        init(weight)
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return conv


def as_images(sequence: Tensor) -> Tensor:
    """(B, T, C, H, W) as channels-last (B·T, C, H, W)."""
    return sequence.movedim(2, -1).contiguous().flatten(0, 1).permute(0, 3, 1, 2)


def convolve_steps(layers: Callable[[Tensor], Tensor], sequence: Tensor) -> Tensor:
    """Apply image layers to every step at once."""
    return layers(as_images(sequence)).unflatten(0, sequence.shape[:2])


def recurrent_kernel(conv: nn.Conv2d, like: Tensor) -> Tensor:
    """The kernel in the type and layout of the activations, converted once instead of at every step."""
    return conv.weight.to(like.dtype).contiguous(memory_format=torch.channels_last)


def unsuitable_inputs(model: str, task: Shapes, *, expected: str) -> ActionrecError:
    given = ", ".join(f"{name} ({spec.kind}, shape {spec.shape})" for name, spec in task.inputs.items())
    return ActionrecError(
        f"{model} needs {expected}, but the recipe gives {given or 'no inputs'}. Change the recipe's inputs."
    )
