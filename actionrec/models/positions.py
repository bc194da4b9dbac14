"""Sinusoidal positions (Vaswani et al., 2017)."""

import torch
from torch import Tensor


def sinusoids(length: int, width: int) -> Tensor:
    """(length, width), with sin(p / 10000^(2i/width)) in column 2i and its cosine in column 2i + 1."""
    angles = torch.arange(length)[:, None] / 10000 ** (torch.arange(0, width, 2).double() / width)
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width].float()
