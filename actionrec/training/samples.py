"""A split's clips, and the plan that says which of them each step trains on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from actionrec.datasets.clips import Clip, Dataset
from actionrec.sampling.views import Footage

T = TypeVar("T")


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class Samples:
    dataset: Dataset
    footage: list[Footage]
    """One for each of the dataset's clips."""
    unusable: list[Clip] = field(default_factory=list)
    """Clips that the protocol counts as wrong because they cannot be scored."""

    def __len__(self) -> int:
        return len(self.footage)

    def by_verb(self) -> "Samples":
        verbs = self.dataset.verbs
        clips = [replace(clip, label=verbs[clip.label]) for clip in self.dataset.clips]
        return Samples(Dataset(clips, sorted(set(verbs.values()))), self.footage)


class Draw(NamedTuple):
    """One sample: an augmentation of a clip, or one of its test views."""

    clip: int
    seed: tuple[int, ...] | None = None
    number: int = 0


@dataclass(frozen=True)
class Plan:
    """A stage's batches, as a pure function of the seed. A run can thus resume, at any worker count."""

    seed: tuple[int, ...]
    clips: int
    batch_size: int
    views: int = 0
    """How many augmentations a clip has, or 0 for a new one every epoch."""
    clip_seeds: Sequence[int | None] = ()
    """What a clip's augmentations are drawn from, in place of its index, which changes as clips are added."""

    @property
    def steps_per_epoch(self) -> int:
        """The last, partial batch is left out. Its clips differ from epoch to epoch."""
        return max(1, self.clips // self.batch_size)

    def draw(self, clip: int, view: int) -> Draw:
        own = self.clip_seeds[clip] if self.clip_seeds else None
        return Draw(clip, (*self.seed, view, clip if own is None else own))

    def batches(self, steps: range) -> Iterator[list[Draw]]:
        """The global batch of each optimiser step."""
        for step in steps:
            epoch, position = divmod(step, self.steps_per_epoch)
            if position == 0 or step == steps.start:
                rng = np.random.default_rng([*self.seed, epoch])
                order = rng.permutation(self.clips)
                views = (
                    rng.integers(self.views, size=self.clips) if self.views else np.full(self.clips, epoch)
                )
            chosen = order[position * self.batch_size : (position + 1) * self.batch_size]
            yield [self.draw(clip, int(views[clip])) for clip in chosen.tolist()]
