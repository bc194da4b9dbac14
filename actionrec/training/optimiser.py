"""A stage's optimiser and learning-rate schedule."""

import math
from collections.abc import Mapping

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


def lr_factor(settings: StageSettings, step: int, *, per_epoch: int, losses: Mapping[int, float]) -> float:
    """The share of the full rate for `step`. It has no state, given the validation `losses` by epoch."""
    epoch, epochs_done = step // per_epoch, step / per_epoch
    if epoch < settings.warmup_epochs:
        return (step + 1) / (settings.warmup_epochs * per_epoch + 1)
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


def _count_plateaus(losses: Mapping[int, float], *, patience: int) -> int:
    best, waiting_since, plateaus = math.inf, 0, 0
    for epoch, loss in losses.items():
        if loss < best:
            best, waiting_since = loss, epoch
        elif epoch - waiting_since > patience:
            plateaus, waiting_since = plateaus + 1, epoch
    return plateaus
