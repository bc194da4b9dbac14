"""Recognition: a clip shows exactly one of the classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actionrec.datasets.clips import Dataset
from actionrec.evaluation.metrics import Predictions, summarize
from actionrec.recipe import Recipe
from actionrec.recipe.training import StageSettings
from actionrec.tasks.base import Condensed, Task

DEFAULT_THRESHOLD = 0.4


class Recognition(Task):
    @staticmethod
    def suits(recipe: Recipe) -> bool:
        return True

    def targets(self, dataset: Dataset) -> Tensor:
        place = {label: index for index, label in enumerate(dataset.labels)}
        return torch.tensor([place[clip.label] for clip in dataset.clips], dtype=torch.int64)

    def loss(self, logits: Tensor, targets: Tensor, settings: StageSettings) -> Tensor:
        logits = _by_answer(logits)
        repeated = targets.repeat_interleave(logits.shape[1])
        if self.own_loss:
            return self.own_loss(logits.flatten(0, 1), repeated)
        return F.cross_entropy(logits.flatten(0, 1), repeated, label_smoothing=settings.label_smoothing)

    def correct(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = _by_answer(logits)
        return logits[:, self.headline(logits.shape[1])].argmax(dim=-1) == targets

    def probabilities(self, logits: Tensor) -> Tensor:
        return _by_answer(logits).softmax(dim=-1)

    def predictions(self, dataset: Dataset, condensed: Condensed) -> Predictions:
        return Predictions(dataset, condensed["scores"])

    def metrics(self, predictions: Predictions) -> dict[str, float]:
        return summarize(predictions)

    def answer(self, labels: Sequence[str], scores: np.ndarray) -> dict[str, Any]:
        order = np.argsort(-scores, kind="stable")
        ranked = dict(zip(map(labels.__getitem__, order.tolist()), scores[order].tolist(), strict=True))
        return {"label": next(iter(ranked)), "scores": ranked}

    def timeline_defaults(self, *, window_seconds: float) -> tuple[float, float]:
        return window_seconds / 4, DEFAULT_THRESHOLD


def _by_answer(logits: Tensor) -> Tensor:
    """(B, K) or (B, H, K) logits as float32 (B, H, K)."""
    return logits.float().reshape(len(logits), -1, logits.shape[-1])
