"""Anticipation: which class comes next, answered at several horizons before it begins, the nearest last."""

import numpy as np

from actionrec.datasets.clips import Dataset
from actionrec.evaluation.metrics import Predictions
from actionrec.recipe import Recipe
from actionrec.tasks.recognition import Recognition


class Anticipation(Recognition):
    looks_ahead = True

    @staticmethod
    def suits(recipe: Recipe) -> bool:
        return recipe.history is not None

    @property
    def step_seconds(self) -> float:
        assert self.recipe.history is not None
        return self.recipe.history.step_seconds

    def headline(self, answers: int) -> int:
        assert self.recipe.history is not None
        return -self.recipe.history.headline_steps(horizons=answers)

    def predictions(self, dataset: Dataset, scores: np.ndarray) -> Predictions:
        horizons = tuple(self.step_seconds * step for step in range(scores.shape[1], 0, -1))
        return Predictions(dataset, scores, horizons, self.headline(len(horizons)))

    def timeline_defaults(self, *, window_seconds: float) -> tuple[float, float]:
        # What comes next is seldom certain, and the likeliest action is still wanted.
        return 0.0, 0.0
