"""A loss from a user's file or an installed package, which `train.loss` names."""

import functools

import torch
from torch import Tensor, nn

from actionrec.errors import ActionrecError
from actionrec.recipe.training import LossSettings
from actionrec.recipe.user_code import find_class


class OwnLoss:
    def __init__(self, settings: LossSettings) -> None:
        """A class is built with the recipe's options, and a function is given them as keywords."""
        self.kind, options = settings.kind, settings.model_extra or {}
        found = find_class(settings.kind, settings.code, what="loss")
        try:
            self._loss = found(**options) if isinstance(found, type) else functools.partial(found, **options)
        except Exception as error:
            raise ActionrecError(f"The loss {self.kind} cannot be built with {options}: {error}") from error

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        if isinstance(self._loss, nn.Module):
            self._loss.to(logits.device)
        try:
            loss = self._loss(logits, targets)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise ActionrecError(
                f"The loss {self.kind} fails on logits of shape {tuple(logits.shape)} and targets of shape "
                f"{tuple(targets.shape)}: {type(error).__name__}: {error}"
            ) from error
        if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
            raise ActionrecError(
                f"The loss {self.kind} gave {loss!r:.80}. It must give the batch's mean loss, as a tensor of "
                "one number that is computed from the logits."
            )
        return loss
