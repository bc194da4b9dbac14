"""Views to a model's input tensors."""

from collections.abc import Mapping, Sequence

import torch

from actionrec.models.base import Inputs
from actionrec.sampling.images import PictureView, normalised
from actionrec.sampling.views import View

Batch = Mapping[str, torch.Tensor | PictureView]
"""Views stacked along a new first axis, as tensors."""


def collate(views: Sequence[View | Inputs]) -> Batch:
    return torch.utils.data.default_collate(list(views))


def to_inputs(batch: Batch, device: torch.device) -> Inputs:
    """Move a collated batch to the device, and normalise its pictures there."""
    return {
        name: normalised(*(part.to(device, non_blocking=True) for part in value))
        if isinstance(value, PictureView)
        else value.to(device, non_blocking=True)
        for name, value in batch.items()
    }
