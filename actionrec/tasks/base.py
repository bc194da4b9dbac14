"""What training, evaluation and prediction know of a task.

Shapes use N clips of a split, B clips of a batch, K classes, and H answers for each clip, such as horizons.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from actionrec.datasets.clips import Dataset
from actionrec.evaluation.metrics import Predictions
from actionrec.recipe import Recipe
from actionrec.recipe.training import StageSettings
from actionrec.tasks.own_loss import OwnLoss

Condensed = dict[str, np.ndarray]
"""Arrays by name, each with a row for each clip."""


@dataclass(frozen=True)
class Task(ABC):
    recipe: Recipe

    looks_ahead: ClassVar[bool] = False
    """Whether the model sees only what comes before a clip, and none of the clip itself."""
    labels_are_rivals: ClassVar[bool] = True
    """Whether a window of a timeline has one label at most."""

    @staticmethod
    @abstractmethod
    def suits(recipe: Recipe) -> bool:
        """Whether this is what the recipe's model is asked to do."""

    @abstractmethod
    def targets(self, dataset: Dataset) -> Tensor:
        """What is to be learnt of each clip, with N first."""

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor, settings: StageSettings) -> Tensor:
        """The mean loss of a batch: by `own_loss` if there is one."""

    @cached_property
    def own_loss(self) -> OwnLoss | None:
        return OwnLoss(self.recipe.train.loss) if self.recipe.train.loss else None

    @abstractmethod
    def correct(self, logits: Tensor, targets: Tensor) -> Tensor:
        """(B,) whether each clip's answer is right, as `metrics` would judge it."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor:
        """A model's output as float32 (B, H, K)."""

    def headline(self, answers: int) -> int:
        """Which of H `answers` is the one that is reported, counted from the end."""
        return -1

    def condense(self, dataset: Dataset, scores: np.ndarray) -> Condensed:
        """What judging needs of a few clips' (B, H, K) probabilities. The whole split's is kept in memory."""
        return {"scores": scores}

    @abstractmethod
    def predictions(self, dataset: Dataset, condensed: Condensed) -> Predictions:
        """A split's scores, beside the truth."""

    @abstractmethod
    def metrics(self, predictions: Predictions) -> dict[str, float]:
        """Every figure by its name. `loss` and `top1` are always among them."""

    @abstractmethod
    def answer(self, labels: Sequence[str], scores: np.ndarray) -> dict[str, Any]:
        """What a prediction says, from (K,) probabilities."""

    @abstractmethod
    def timeline_defaults(self, *, window_seconds: float) -> tuple[float, float]:
        """The seconds that a timeline's scores are smoothed over, and the score that a segment needs."""
