"""A stage's optimiser and learning-rate schedule."""

import math
from collections.abc import Sequence

import torch

from actionrec.models.base import Stage
from actionrec.recipe.training import StageSettings


def make_optimiser(stage: Stage, settings: StageSettings) -> torch.optim.Optimizer:
    groups = [
        {"params": parameters, "full_lr": settings.lr * settings.lr_scale.get(name, 1)}
        for name, parameters in stage.groups.items()
        if parameters
    ]
    shared = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, nesterov=settings.nesterov, **shared)  # type: ignore[arg-type]
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, eps=settings.eps, **shared)  # type: ignore[arg-type]


def lr_factor(settings: StageSettings, epochs_done: float, losses: Sequence[float]) -> float:
    """The share of the full rate to use. It has no state, given the earlier epochs' validation `losses`."""
    epoch = int(epochs_done)
    if epoch < settings.warmup_epochs:
        return (epoch + 1) / settings.warmup_epochs
    progress = (epochs_done - settings.warmup_epochs) / (settings.epochs - settings.warmup_epochs)
    match settings.schedule:
        case "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        case "polynomial":
            return (1 - progress) ** 4
        case "steps":
            return settings.gamma ** sum(epoch >= milestone for milestone in settings.milestones)
        case "exponential":
            return settings.gamma**epoch
        case "plateau":
            return settings.gamma ** _count_plateaus(losses, patience=settings.patience)
    return 1.0


def _count_plateaus(losses: Sequence[float], *, patience: int) -> int:
    best, waited, plateaus = math.inf, 0, 0
    for loss in losses:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        if waited > patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus
