"""Which recipes a search may try, checked before any work starts."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

from actionrec.errors import ActionrecError
from actionrec.recipe import Recipe
from actionrec.recipe.loading import named_fields
from actionrec.recipe.training import SearchRange
from actionrec.resolution import checked_recipe

Point = dict[str, Any]
"""A value for each searched field, by its dotted name."""

MAX_GRID, MAX_VARIANTS = 1000, 64
_UNSEARCHABLE = {
    "name": "it does not change the model",
    "description": "it does not change the model",
    "search": "it does not change the model",
    "ingest": "it does not change the model",
    "data": "trials must be compared on the same clips",
}
_DECIDE_MODEL = ("model.kind", "model.code", "model.inputs", "model.start_from")
_ONLY_TRAINING = (
    "seed",
    "train.*",
    "model.*",
    "inputs.*.pose.*",
    *(f"inputs.*.image.{field}" for field in ("augment", "min_area", "flip", "brightness", "test_scale")),
)


def shapes_data(key: str) -> bool:
    """Whether a field can change what is stored or how it is shaped, and so must be prepared for."""
    return key in _DECIDE_MODEL or not any(fnmatchcase(key, pattern) for pattern in _ONLY_TRAINING)


def describe_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def describe_point(point: Point) -> str:
    return " ".join(f"{key}={describe_value(value)}" for key, value in point.items())


@dataclass(frozen=True)
class Space:
    recipe: Recipe
    axes: dict[str, SearchRange | list[Any]]
    """A range has integer ends exactly if its field takes only integers."""
    pinned: Point
    """The user's settings of single stages, which a searched `train` field must not replace."""

    @classmethod
    def of(cls, recipe: Recipe, overrides: Mapping[str, Any]) -> Self:
        """The recipe's grid, or else its space, without the fields that `overrides` fix."""
        overrides = named_fields(overrides)
        part = "search.grid" if recipe.search.grid else "search.space"
        axes: dict[str, SearchRange | list[Any]] = {}
        for key, axis in (recipe.search.grid or recipe.search.space).items():
            if fixer := next((fixed for fixed in overrides if _fixes(fixed, key)), None):
                if f"{part}.{key}" in overrides:
                    raise ActionrecError(f"{key} is both searched and fixed by {fixer}. Drop one of the two.")
                continue
            if (why := _UNSEARCHABLE.get(key.partition(".")[0])) and key != "data.decoder":
                raise ActionrecError(f"{key} cannot be searched, because {why}.")
            axes[key] = _distinct(axis) if isinstance(axis, list) else _fit_range(recipe, key, axis)
        if not axes:
            raise ActionrecError(
                "There is nothing to search. Add a field, such as search.space.train.lr='{low: 1e-4, "
                "high: 1e-2, log: true}' or search.grid.seed='[0,1,2]'."
            )
        space = cls(recipe, axes, {k: v for k, v in overrides.items() if k.startswith("train.stages.")})
        space._check_size()
        return space

    @property
    def is_grid(self) -> bool:
        return bool(self.recipe.search.grid)

    @property
    def prunes(self) -> bool:
        return self.recipe.search.prune and not self.is_grid

    @property
    def trials(self) -> int:
        size = math.prod(map(_size, self.axes.values()))
        return int(size if self.is_grid else min(size, self.recipe.search.trials))

    def combinations(self, keys: Iterable[str]) -> list[Point]:
        lists = {key: _listed(self.axes[key]) for key in keys}
        return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]

    def variants(self) -> list[Point]:
        """Every combination of the fields that shape the data."""
        return self.combinations(filter(shapes_data, self.axes))

    def probes(self) -> list[Point]:
        """All of a grid. Of a space, each variant, each choice and each end of a range."""
        if self.is_grid:
            return self.combinations(self.axes)
        extremes = {
            k: axis if isinstance(axis, list) else [axis.low, axis.high] for k, axis in self.axes.items()
        }
        first = {key: values[0] for key, values in extremes.items()}
        singles = ({key: value} for key, values in extremes.items() for value in values)
        return _distinct([first | each for each in (*self.variants(), *singles)])

    def undecided_epochs(self, stages: Mapping[str, int]) -> int:
        """Of the stages' epochs, those before the last stage that a searched field names."""
        named = {key.split(".")[2] for key in self.axes if key.startswith("train.stages.")}
        last = max((index for index, name in enumerate(stages) if name in named), default=0)
        return sum(list(stages.values())[:last])

    def recipe_at(self, point: Point, base: Recipe | None = None) -> Recipe:
        try:
            return checked_recipe(base or self.recipe, point | self.pinned)
        except ActionrecError as error:
            raise cannot_try(point, error) from None

    def _check_size(self) -> None:
        if self.is_grid and self.trials > MAX_GRID:
            raise ActionrecError(
                f"The grid has {self.trials:,} combinations, but the limit is {MAX_GRID:,}. Use search.space."
            )
        sizes = {key: _size(axis) for key, axis in self.axes.items() if shapes_data(key)}
        for key in (key for key, size in sizes.items() if size == math.inf):
            raise ActionrecError(
                f"{key} changes what is ingested, so each of its values is prepared before the trials start, "
                f"and it cannot be a continuous range. List the values: search.space.{key}='[A,B]'."
            )
        if math.prod(sizes.values()) > MAX_VARIANTS:
            raise ActionrecError(
                f"The data would be prepared in {math.prod(sizes.values()):,} ways, for {', '.join(sizes)}, "
                f"but the limit is {MAX_VARIANTS}. List fewer values."
            )


def cannot_try(point: Point, error: ActionrecError) -> ActionrecError:
    return ActionrecError(f"Cannot try {describe_point(point)}. {error}")


def _fixes(override: str, key: str) -> bool:
    staged = override.startswith("train.") and fnmatchcase(key, f"train.stages.*.{override[6:]}")
    return staged or f"{key}.".startswith(f"{override}.")


def _fit_range(recipe: Recipe, key: str, axis: SearchRange) -> SearchRange:
    """The field decides whether a range is of integers, so that 0 to 1 can mean all that lies between."""
    if axis.low % 1 == axis.high % 1 == 0:
        try:
            checked_recipe(recipe, {key: axis.low + 0.5})
        except ActionrecError:
            return SearchRange(low=int(axis.low), high=int(axis.high), log=axis.log)
    return SearchRange(low=float(axis.low), high=float(axis.high), log=axis.log)


def _size(axis: SearchRange | list[Any]) -> float:
    if isinstance(axis, list):
        return len(axis)
    return axis.high - axis.low + 1 if isinstance(axis.low, int) else math.inf


def _listed(axis: SearchRange | list[Any]) -> list[Any]:
    return axis if isinstance(axis, list) else list(range(int(axis.low), int(axis.high) + 1))


def _distinct(values: list[Any]) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())
