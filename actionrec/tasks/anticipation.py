"""Anticipation: which class comes next, answered at several horizons before it begins, the nearest last."""

import numpy as np

from actionrec.datasets.clips import Dataset
from actionrec.evaluation.metrics import Curve, Predictions
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Sampling
from actionrec.tasks.base import Condensed
from actionrec.tasks.recognition import Recognition


class AnticipationTask(Recognition):
    looks_ahead = True

    @staticmethod
    def suits(recipe: Recipe) -> bool:
        return recipe.history is not None

    def headline(self, answers: int) -> int:
        return -self._sample.headline_steps(horizons=answers)

    def condense(self, dataset: Dataset, scores: np.ndarray) -> Condensed:
        count = scores.shape[1]
        standings = Predictions(dataset, scores, self._horizons(count)).standings
        return {"scores": scores[:, self.headline(count), None]} | standings

    def predictions(self, dataset: Dataset, condensed: Condensed) -> Predictions:
        standings = dict(condensed)
        scores, horizons = standings.pop("scores"), self._horizons(standings["ranks"].shape[1])
        return Predictions(
            dataset, scores, (horizons[self.headline(len(horizons))],), curve=Curve(horizons, standings)
        )

    def timeline_defaults(self, *, window_seconds: float) -> tuple[float, float]:
        # What comes next is seldom certain, and the likeliest action is still wanted.
        return 0.0, 0.0

    def _horizons(self, count: int) -> tuple[float, ...]:
        return tuple(self._sample.step_seconds * step for step in range(count, 0, -1))

    @property
    def _sample(self) -> Sampling:
        assert self.recipe.history is not None
        return self.recipe.history
