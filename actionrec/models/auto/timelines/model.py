"""The timeline model. A step's scores depend only on the rows within a fixed time before and after it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from actionrec.errors import ActionrecError
from actionrec.models.auto.familiarity import Familiarity
from actionrec.models.auto.timelines import network, states
from actionrec.models.auto.timelines.features import RowPlan, StepFeatures
from actionrec.models.auto.timelines.kernel import KernelSteps
from actionrec.models.auto.timelines.network import TemporalNetwork, with_level
from actionrec.models.auto.timelines.recipe import fit_to_recordings
from actionrec.models.base import Inputs, Shapes
from actionrec.models.fitted import FileRows, FittedModel
from actionrec.recipe import Recipe
from actionrec.recipe.facts import DataFacts
from actionrec.recipe.section import Section

PIECE_STEPS, SCORED_TOGETHER = 64, 1024
BLOCK_STEPS, UNFAMILIAR_STEPS = 4, 12
"""Footage is judged familiar or not in blocks of steps, and only several unfamiliar blocks in a row count."""


class RowSource(NamedTuple):
    """A file's rows, from the store or from its decoder."""

    lengths: Mapping[str, int]
    read: Callable[[Iterable[Mapping[str, range]]], Iterable[Inputs]]
    """Gives the rows that are asked for, by input. The ranges never move back."""


class Scored(NamedTuple):
    scores: np.ndarray
    """(T, K) probabilities."""
    unfamiliar: np.ndarray
    """(T,) 1 where the footage is unlike any in training, and so shows nothing. Otherwise 0."""


class TimelineModel(FittedModel):
    """All that prediction needs. `fitting.LearningTimelineModel` adds the training."""

    class Options(Section):
        rate: float = Field(2.5, gt=0, le=4000)
        """Steps a second. It is chosen from the segments' lengths unless you set it."""
        members: int = Field(5, ge=2, le=16)
        """How many networks are trained and averaged."""
        width: int = Field(48, ge=4, le=1024)
        updates: int | None = Field(None, ge=1)
        """Each network's training steps. By default there are more for more footage."""
        regularisation: float = Field(1, gt=0, le=100)
        """Multiplies the weight decay."""

    demo_options = {"members": 2, "updates": 60}  # noqa: RUF012
    input_fps: Tensor
    shortest_seconds: Tensor
    """(K,) the least that a segment of each label lasts."""

    @classmethod
    def fit_recipe(cls, recipe: Recipe, data: DataFacts) -> Mapping[str, Any]:
        return fit_to_recordings(recipe, data)

    def __init__(self, options: Options, task: Shapes) -> None:
        super().__init__(options, task)
        if pictured := [name for name, spec in task.inputs.items() if spec.kind in ("frames", "flow")]:
            raise ActionrecError(
                f"The timeline model reads rows of numbers, but the input {pictured[0]} gives pictures. "
                "Use it with the inputs of the recipe auto."
            )
        self.options, self.rate = options, options.rate
        self.features = nn.ModuleList(map(StepFeatures, task.inputs.values()))
        self.states, self.familiarity = states.States(), Familiarity(task.inputs)
        # Only fitting can tell how many features and states there are.
        self.networks = nn.ModuleList(
            TemporalNetwork(1, 1, width=options.width) for _ in range(options.members)
        )
        self.kernel = KernelSteps()
        self.register_buffer("input_fps", torch.ones(len(task.inputs), dtype=torch.float64))
        self.register_buffer("shortest_seconds", torch.zeros(task.classes))

    @property
    def steps_behind(self) -> int:
        return network.level_steps_behind(self.rate) + network.STEPS_BEHIND + states.STEPS_BEHIND

    @property
    def steps_ahead(self) -> int:
        return network.LEVEL_STEPS_AHEAD + network.STEPS_AHEAD + states.STEPS_AHEAD

    def count_steps(self, lengths: Mapping[str, int]) -> int:
        """The steps of a file whose inputs have these numbers of rows. Step k is at k / rate seconds."""
        return math.ceil(max(lengths[name] / fps for name, fps in self._rates().items()) * self.rate - 1e-6)

    def steps_within(self, start_seconds: float, stop_seconds: float, *, count: float = math.inf) -> range:
        """Of a file's `count` steps. Between two steps, or after the last, it is the nearest one."""
        start = math.ceil(start_seconds * self.rate - 1e-6)
        stop = math.ceil(min(stop_seconds * self.rate, count) - 1e-6)
        nearest = round(min((start_seconds + stop_seconds) / 2 * self.rate, count - 1))
        return range(start, stop) or range(nearest, nearest + 1)

    def scores(self, steps: range, recording: RowSource) -> Iterator[Scored]:
        """A run of `steps` at a time, in constant memory."""
        first = max(0, steps.start - self.steps_behind) // BLOCK_STEPS * BLOCK_STEPS
        last = min(self.count_steps(recording.lengths), steps.stop + self.steps_ahead)
        held: list[tuple[Tensor, Tensor]] = []
        stop, done = first, steps.start
        for pieces, rows in self.pieces(range(first, last), recording):
            features, unfamiliar = self.describe(pieces, rows), self.familiarity(blocks(pieces, rows))
            held.append((features, unfamiliar.repeat_interleave(BLOCK_STEPS)[: len(features)]))
            stop += len(features)
            ready = steps.stop if stop == last else stop - self.steps_ahead
            if stop == last or ready - done >= SCORED_TOGETHER:
                features, unfamiliar = map(torch.cat, zip(*held, strict=True))
                scores = self.score(with_level(features, rate=self.rate))
                lasting = _lasting(unfamiliar).cpu().numpy()
                scores[lasting > 0] = np.arange(scores.shape[1]) == self.states.nothing
                yield Scored(scores[done - first : ready - first], lasting[done - first : ready - first])
                spent = max(0, ready - self.steps_behind - first)
                held, first, done = [(features[spent:], unfamiliar[spent:])], first + spent, ready

    def means(self, spans: Sequence[tuple[float, float]], recording: RowSource) -> Scored:
        """The mean over each span of seconds. Spans that share their context are scored in one pass."""
        wanted = [self.steps_within(*each, count=self.count_steps(recording.lengths)) for each in spans]
        passes: list[range] = []
        for each in sorted(wanted, key=lambda each: each.start):
            if passes and each.start - passes[-1].stop <= self.steps_behind + self.steps_ahead:
                passes[-1] = range(passes[-1].start, max(passes[-1].stop, each.stop))
            else:
                passes.append(each)
        bounds = np.array([(each.start, each.stop) for each in wanted])
        totals = np.zeros((len(wanted), self.task.classes + 1))
        for steps in passes:
            done = steps.start
            for run in self.scores(steps, recording):
                sums = np.pad(np.column_stack(run), ((1, 0), (0, 0))).cumsum(axis=0, dtype=np.float64)
                starts, stops = (bounds - done).clip(0, len(run.scores)).T
                totals += sums[stops] - sums[starts]
                done += len(run.scores)
        means = (totals / np.diff(bounds)).clip(0, 1).astype(np.float32)
        return Scored(means[:, :-1], means[:, -1])

    def pieces(
        self, steps: range, recording: RowSource, *, size: int = PIECE_STEPS
    ) -> Iterator[tuple[dict[str, RowPlan], Inputs]]:
        """`size` of a file's steps at a time: where each input's rows lie, and those rows."""
        starts, rates = range(0, len(steps), size), self._rates()

        def plan(start: int) -> dict[str, RowPlan]:
            some, lengths = steps[start : start + size], recording.lengths
            return {
                name: RowPlan.of(some, rows_per_step=fps / self.rate, length=lengths[name])
                for name, fps in rates.items()
            }

        wanted = ({name: each.rows for name, each in plan(start).items()} for start in starts)
        for start, rows in zip(starts, recording.read(wanted), strict=True):
            yield plan(start), {name: each.to(self.input_fps.device).float() for name, each in rows.items()}

    def describe(self, pieces: Mapping[str, RowPlan], rows: Inputs) -> Tensor:
        """(T, D) features."""
        named = zip(self.task.inputs, self.features, strict=True)
        return torch.cat([features(pieces[name], rows[name]) for name, features in named], dim=1)

    @torch.no_grad()
    def score(self, features: Tensor, *, judge: nn.Module | None = None) -> np.ndarray:
        """(T, K) probabilities from (T, 2·D) features. With `judge`, they are that one network's."""
        if judge:
            return self.states(judge(features)).cpu().numpy()
        logits = torch.stack([each(features) for each in self.networks]).mean(dim=0)
        return self.states((logits + self.kernel(features)) / 2).cpu().numpy()

    def _rates(self) -> dict[str, float]:
        return dict(zip(self.task.inputs, self.input_fps.tolist(), strict=True))


def blocks(pieces: Mapping[str, RowPlan], rows: Inputs) -> Inputs:
    """Each input's steps as short clips. The last clip reaches back as far as it must to be whole."""
    clips = {}
    for name, piece in pieces.items():
        steps = piece.pooled(rows[name].flatten(1)).unflatten(1, rows[name].shape[1:])
        stops = torch.arange(BLOCK_STEPS, len(steps) + BLOCK_STEPS, BLOCK_STEPS).clamp(max=len(steps))
        clips[name] = steps[(stops[:, None] + torch.arange(-BLOCK_STEPS, 0)).clamp(min=0)]
    return clips


def _lasting(flags: Tensor) -> Tensor:
    """The (T,) flags that lie in a run of `UNFAMILIAR_STEPS`, or in a shorter one that fills the file."""
    size = min(UNFAMILIAR_STEPS, len(flags))
    whole = -F.max_pool1d(-flags.float()[None], size, stride=1)
    return F.max_pool1d(F.pad(whole, (size - 1, size - 1)), size, stride=1)[0]


def stored(rows: Mapping[str, FileRows]) -> RowSource:
    def read(wanted: Iterable[Mapping[str, range]]) -> Iterator[Inputs]:
        for each in wanted:
            yield {name: torch.from_numpy(np.stack(rows[name].take(steps))) for name, steps in each.items()}

    return RowSource({name: each.length for name, each in rows.items()}, read)
