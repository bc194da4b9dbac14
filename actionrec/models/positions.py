"""Sinusoidal positions (Vaswani et al., 2017)."""

import torch
from torch import Tensor


def sinusoids(length: int, width: int, device: torch.device | None = None) -> Tensor:
    """(length, width), with sin(p / 10000^(2i/width)) in column 2i and its cosine in column 2i + 1."""
    periods = 10000 ** (torch.arange(0, width, 2, device=device).double() / width)
    angles = torch.arange(length, device=device)[:, None] / periods
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width].float()
