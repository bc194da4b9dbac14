"""How a recipe is fitted to segments of recordings: the timeline model, at a rate that suits the segments."""

import statistics
from collections import defaultdict
from typing import Any

import numpy as np

from actionrec.models.auto.inputs import array_inputs
from actionrec.recipe import Recipe
from actionrec.recipe.facts import DataFacts

RATES = (1.25, 2.5, 5.0, 10.0, 15.0)
"""Steps a second. There are few, so that more annotations seldom mean extracting again."""
STEPS_IN_SHORT_SEGMENT = 4
LEAST_MOTION_FPS = 10.0


def fit_to_recordings(recipe: Recipe, data: DataFacts) -> dict[str, Any]:
    """Overrides for the model and for every input. A `model.rate` that the user gave decides the rest."""
    asked = recipe.model.switches.get("rate")
    wanted = STEPS_IN_SHORT_SEGMENT / _short_seconds(data)
    rate = asked or next((each for each in RATES if each >= wanted), RATES[-1])
    changes: dict[str, Any] = {}
    for name, spec in recipe.inputs.items():
        changes[f"inputs.{name}.sample"] = {"mode": "recording"}
        if spec.extract.kind == "embeddings":  # the costly input, and the one that changes slowly
            changes[f"inputs.{name}.extract.fps"] = rate / 2
        elif spec.extract.kind == "motion":
            changes[f"inputs.{name}.extract.fps"] = max(rate, LEAST_MOTION_FPS)
        elif "array" in spec.extract.reads and data.kind in spec.extract.reads:
            # Every row is kept, and a step has a whole number of them.
            fps = statistics.mode(clip.fps or spec.extract.fps for clip in data.clips)
            changes[f"inputs.{name}.extract.fps"] = fps
            rate = asked or fps / max(1, int(fps / max(wanted, RATES[0])))
    return changes | array_inputs(recipe, data) | {"model.kind": "timeline", "model.rate": rate}


def _short_seconds(data: DataFacts) -> float:
    """The length of the shortest tenth of the segments, or of the briefest label's typical one if less."""
    lengths = defaultdict(list)
    for clip in data.clips:
        if clip.seconds:
            lengths[clip.label].append(clip.seconds)
    if not lengths:
        return 1.0
    tenth = np.quantile(np.concatenate(list(lengths.values())), 0.1)
    return float(min(tenth, *map(statistics.median, lengths.values())))
