"""Timelines: every moment of a recording shows some of the labels, or nothing."""

from dataclasses import replace

from actionrec.datasets.clips import Dataset
from actionrec.evaluation.metrics import Predictions
from actionrec.evaluation.overlaps import labels_held
from actionrec.recipe import Recipe
from actionrec.tasks.base import Condensed
from actionrec.tasks.recognition import Recognition


class Timelines(Recognition):
    """A clip's scores are the means of its moments'. Those of labels that overlap need not add up to 1."""

    @staticmethod
    def suits(recipe: Recipe) -> bool:
        return recipe.learns_timelines

    def predictions(self, dataset: Dataset, condensed: Condensed) -> Predictions:
        overlapping = bool((labels_held(dataset).sum(axis=1) > 1).any())
        return replace(super().predictions(dataset, condensed), overlapping=overlapping)

    def timeline_defaults(self, *, window_seconds: float) -> tuple[float, float]:
        """The model has learnt how long its labels last, and nothing is one of its answers."""
        return 0.0, 0.0
