"""The next point of a search space, by Optuna's TPE. It depends only on the seed and the trials so far."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from actionrec.environment import errors_only
from actionrec.recipe.training import Range
from actionrec.resolution import in_full
from actionrec.search.space import Point, Space

if TYPE_CHECKING:
    from actionrec.search.trials import Trial

REDRAWS = 200


@errors_only("optuna")
def suggest(space: Space, trials: Sequence["Trial"]) -> Point:
    """The first point keeps the recipe's own values, as far as the space has them, as a baseline."""
    seed = int(np.random.SeedSequence([space.recipe.seed, len(trials)]).generate_state(1)[0])
    # TPE's default of ten random trials would make all of a small search random.
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(4, space.trials // 3)))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(_as_optuna(space, trial) for trial in trials if trial.outcome != "running")
    if not trials:
        study.enqueue_trial(_encode(space, _own_values(space)))
    tried = [trial.point for trial in trials]
    for _ in range(REDRAWS):
        params = study.ask(_distributions(space)).params
        point = {
            k: axis[params[k]] if isinstance(axis, list) else params[k] for k, axis in space.axes.items()
        }
        if point not in tried:
            return point
        study.sampler = optuna.samplers.RandomSampler(seed := (seed + 1) % 2**32)
    return next(point for point in space.combinations(space.axes) if point not in tried)


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def of(axis: Range | list[Any]) -> BaseDistribution:
        if isinstance(axis, list):
            return CategoricalDistribution(range(len(axis)))
        if isinstance(axis.low, int):
            return IntDistribution(axis.low, int(axis.high), log=axis.log)
        return FloatDistribution(axis.low, axis.high, log=axis.log)

    return {key: of(axis) for key, axis in space.axes.items()}


def _encode(space: Space, point: Point) -> dict[str, Any]:
    """Optuna takes only scalars, so a choice goes by its position."""
    return {k: axis.index(v) if isinstance(axis := space.axes[k], list) else v for k, v in point.items()}


def _as_optuna(space: Space, trial: "Trial") -> FrozenTrial:
    """TPE ranks a trial that did not finish below those that did, by how far it got."""
    return create_trial(
        state=TrialState.COMPLETE if trial.val else TrialState.PRUNED,
        value=trial.merit(space.recipe.search.metric) if trial.val else None,
        params=_encode(space, trial.point),
        distributions=_distributions(space),
        intermediate_values={index: rung.merit for index, rung in enumerate(trial.rungs)},
    )


def _own_values(space: Space) -> Point:
    fields, point = in_full(space.recipe).model_dump(mode="json"), {}
    for key, axis in space.axes.items():
        value: Any = fields
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value in axis if isinstance(axis, list) else value is not None and axis.low <= value <= axis.high:
            point[key] = value
    return point
