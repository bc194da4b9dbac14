"""Models that fit themselves to the training clips, instead of being trained in stages."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from actionrec.models.base import ActionModel, Inputs, Shapes, Stage
from actionrec.recipe import Recipe
from actionrec.recipe.section import Section

Findings = dict[str, Any]
"""What fitting chose or noticed, as values that JSON can hold."""


class Item(Protocol):
    """A labelled file, or a labelled stretch of one."""

    @property
    def path(self) -> str: ...
    @property
    def label(self) -> str: ...
    @property
    def group(self) -> str | None: ...
    @property
    def start_seconds(self) -> float | None: ...
    @property
    def stop_seconds(self) -> float | None: ...


class FileRows(Protocol):
    """One input's stored rows of a whole file."""

    @property
    def length(self) -> int: ...

    def take(self, steps: Sequence[int]) -> list[Any]: ...


class Event(NamedTuple):
    start_seconds: float
    stop_seconds: float
    label: int

    @property
    def seconds(self) -> float:
        return self.stop_seconds - self.start_seconds


class AnnotatedStretch(NamedTuple):
    """A part of a recording that is annotated throughout. Where it has no annotation, nothing happens."""

    path: str
    group: str
    """The recording's group, or else its path."""
    start_seconds: float
    stop_seconds: float
    annotations: Sequence[Event]
    rows: Mapping[str, FileRows]


class Items(Protocol):
    """A split's clips, which are read from the store only when asked for."""

    @property
    def clips(self) -> Sequence[Item]: ...

    @property
    def targets(self) -> Tensor:
        """The task's target for each clip. In recognition that is the index of its label."""

    def batches(
        self, indices: Sequence[int], *, size: int, augmentation: int | None = None
    ) -> Iterator[Inputs]:
        """These clips in order, on the device, as `encode` gets them in testing.

        With `augmentation`, each is drawn as in training instead, and the same for the same number.
        """

    def rows(self, index: int, name: str) -> FileRows:
        """The rows of the input `name` for the file that a clip lies in."""

    def steps(self, index: int, name: str) -> range:
        """Which of those rows are the clip's."""

    @property
    def nothing(self) -> int:
        """The label of the time between annotations, in a recipe that learns timelines."""

    def stretches(self) -> list[AnnotatedStretch]:
        """The clips as annotations of their files, whose inputs must have the sample mode `recording`."""


class EpochReport(Protocol):
    def __call__(self, epoch: int, epochs: int, *, loss: float, top1: float) -> None:
        """Show and record an epoch's figures on the training clips. Epochs count from 1."""


@dataclass(frozen=True)
class Fitting:
    """All that a model is given to fit itself."""

    train: Items
    val: Items
    """It may be empty. A search compares its trials on these clips, so they must not be learnt."""
    labels: list[str]
    recipe: Recipe
    device: torch.device
    rank: int
    ranks: int
    gather: Callable[[Any], list[Any]]
    """Every rank's value, on every rank. All ranks must call it equally often."""
    report: EpochReport

    @property
    def seed(self) -> int:
        return self.recipe.seed


class FittedModel(ActionModel):
    """A model that `fit` makes ready, such as one with a closed form.

    Register every parameter and buffer in `__init__`, empty if only fitting can tell its shape, and assign it
    in `fit`. Loading weights gives each tensor the shape that was saved.
    """

    def __init__(self, options: Section, task: Shapes) -> None:
        super().__init__(options, task)
        self.register_load_state_dict_pre_hook(_take_shapes)

    def stages(self) -> dict[str, Stage]:
        return {}

    def fit(self, fitting: Fitting) -> Findings:
        """Runs on every rank. The first rank's tensors and findings are the ones that are kept."""
        raise NotImplementedError


def _take_shapes(model: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    for name, tensor in model.state_dict(prefix=prefix, keep_vars=True).items():
        if name in state and tensor.shape != state[name].shape:
            tensor.data = tensor.new_empty(state[name].shape)
