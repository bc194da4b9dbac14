"""Tagging: a clip may show several of the classes, so each is predicted on its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actionrec.datasets.clips import Dataset
from actionrec.evaluation.metrics import Predictions
from actionrec.evaluation.overlaps import labels_held
from actionrec.recipe import Recipe
from actionrec.recipe.training import StageSettings
from actionrec.tasks.base import Condensed
from actionrec.tasks.recognition import Recognition

THRESHOLD = 0.5


class Tagging(Recognition):
    labels_are_rivals = False

    @staticmethod
    def suits(recipe: Recipe) -> bool:
        return bool(recipe.train.overlapping)

    def targets(self, dataset: Dataset) -> Tensor:
        return torch.from_numpy(labels_held(dataset))

    def loss(self, logits: Tensor, targets: Tensor, settings: StageSettings) -> Tensor:
        if self.own_loss:
            return self.own_loss(logits.float(), targets.float())
        smoothed = targets.float() * (1 - settings.label_smoothing) + settings.label_smoothing / 2
        return F.binary_cross_entropy_with_logits(logits.float(), smoothed)

    def correct(self, logits: Tensor, targets: Tensor) -> Tensor:
        return targets.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0]

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid()[:, None]

    def predictions(self, dataset: Dataset, condensed: Condensed) -> Predictions:
        return replace(super().predictions(dataset, condensed), overlapping=True)

    def answer(self, labels: Sequence[str], scores: np.ndarray) -> dict[str, Any]:
        answer = super().answer(labels, scores)
        return answer | {"labels": [label for label, score in answer["scores"].items() if score > THRESHOLD]}

    def timeline_defaults(self, *, window_seconds: float) -> tuple[float, float]:
        return super().timeline_defaults(window_seconds=window_seconds)[0], THRESHOLD
