"""Chooses the points of a search space with Optuna's TPE, by asking and telling one study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from actionrec.environment import errors_only
from actionrec.recipe.training import SearchRange
from actionrec.resolution import in_full
from actionrec.search.space import Point, Space


class Study:
    """Trials count from 1, in the order in which they were asked for."""

    @errors_only("optuna")
    def __init__(self, space: Space, earlier: Sequence[Point] = ()) -> None:
        """A resumed search gives its `earlier` points, and then tells the results that it has."""
        self._space, self._distributions = space, _distributions(space)
        seed = int(np.random.SeedSequence([space.recipe.seed, len(earlier)]).generate_state(1)[0])
        # TPE's default of ten random trials would make all of a small search random.
        startup = min(10, max(4, space.trials // 3))
        self._tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup)
        self._random = optuna.samplers.RandomSampler(seed)
        self._study = optuna.create_study(direction="maximize", sampler=self._tpe)
        # The first trial is a baseline, with the recipe's own values as far as the space has them.
        known = space.combinations(space.axes) if space.is_grid else earlier or [_own_values(space)]
        for point in known:
            self._study.enqueue_trial(_encode(space, point))
        self._asked = [self._study.ask(self._distributions) for _ in earlier]

    @errors_only("optuna")
    def ask(self) -> Point:
        """A point that has not been tried. The space must have one."""
        tried = [trial.params for trial in self._asked]
        while (trial := self._study.ask(self._distributions)).params in tried:
            self._study.tell(trial, state=TrialState.FAIL)
            self._study.sampler = self._random  # TPE would keep to the same few
        self._study.sampler = self._tpe
        self._asked.append(trial)
        params, axes = trial.params, self._space.axes
        return {k: axis[params[k]] if isinstance(axis, list) else params[k] for k, axis in axes.items()}

    @errors_only("optuna")
    def tell(self, number: int, score: float | None, on_the_way: Sequence[float] = ()) -> None:
        """TPE ranks a trial that has no final score below those that do, by how far it got."""
        trial = self._asked[number - 1]
        for step, each in enumerate(on_the_way):
            trial.report(each, step)
        self._study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def of(axis: SearchRange | list[Any]) -> BaseDistribution:
        if isinstance(axis, list):
            return CategoricalDistribution(range(len(axis)))
        if isinstance(axis.low, int):
            return IntDistribution(axis.low, int(axis.high), log=axis.log)
        return FloatDistribution(axis.low, axis.high, log=axis.log)

    return {key: of(axis) for key, axis in space.axes.items()}


def _encode(space: Space, point: Point) -> dict[str, Any]:
    """Optuna takes only scalars, so a choice goes by its position."""
    return {k: axis.index(v) if isinstance(axis := space.axes[k], list) else v for k, v in point.items()}


def _own_values(space: Space) -> Point:
    fields, point = in_full(space.recipe).model_dump(mode="json"), {}
    for key, axis in space.axes.items():
        value: Any = fields
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value in axis if isinstance(axis, list) else value is not None and axis.low <= value <= axis.high:
            point[key] = value
    return point
