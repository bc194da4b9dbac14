"""Trains one network on random, altered crops of the annotated steps."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from actionrec.models.auto.timelines.kernel import KernelSteps
from actionrec.models.auto.timelines.network import TemporalNetwork
from actionrec.models.auto.timelines.states import SAMPLES, States

UNKNOWN = -1
BATCH_STEPS = 768
CROP_STEPS, PART_STEPS, CLIP_STEPS = 96, 48, 16
LR, WEIGHT_DECAY, LABEL_SMOOTHING = 4e-3, 0.05, 0.05
PACE = 0.5
"""A crop plays faster or slower by up to this power of e."""
SHIFT, KIND_DROPOUT, LEVEL_SHIFT, LEVEL_DROPOUT = 0.3, 0.25, 1.5, 0.5
CLIP_EVERY = 5
BRIEF_STEPS = 8
KERNEL_DRAWS = 24_000


@dataclass(frozen=True)
class AnnotatedSteps:
    """All the annotated stretches, end to end."""

    features: Tensor
    """(T, 2·D) in half precision, as `with_level` gives them."""
    kinds: list[int]
    """How many of the D features are of each kind."""
    drift: Tensor
    """(D,) how much the level differs between recordings for reasons other than their labels."""


def updates_for(steps: int) -> int:
    """About 30 passes over an hour of video, and fewer over more, but never fewer than three."""
    return round(max(300, 4 * steps**0.5, 3 * steps / BATCH_STEPS))


class Crops:
    """Draws batches. A crop jumps to another place with the same state, so no order can be memorised."""

    def __init__(self, steps: AnnotatedSteps, targets: np.ndarray, rng: np.random.Generator) -> None:
        self.steps, self.targets, self.rng = steps, torch.from_numpy(targets), rng
        states = targets[:, :, SAMPLES // 2]
        self.known = np.flatnonzero(states[:, 0] != UNKNOWN)
        _, self.state, self.counts = np.unique(states, axis=0, return_inverse=True, return_counts=True)
        self.by_state, self.firsts = self.state.argsort(kind="stable"), self.counts.cumsum() - self.counts
        # Half of the crops are placed by how often a state begins, so that brief and rare events are met.
        entered = self.state[self.known][np.diff(self.state[self.known], prepend=-1) != 0]
        chances = np.sqrt(np.bincount(entered, minlength=len(self.counts)))
        self.chances = chances / chances.sum()
        self.kind = torch.arange(len(steps.kinds)).repeat_interleave(torch.tensor(steps.kinds))

    def draw(self, *, as_clips: bool) -> tuple[Tensor, Tensor]:
        """(B, T, 2·D) features and (B, T, G, SAMPLES) targets. Clips are short, and have no context."""
        length = CLIP_STEPS if as_clips else CROP_STEPS
        places = torch.from_numpy(self._places(BATCH_STEPS // length, length))
        change, level = torch.nn.functional.embedding(places, self.steps.features).float().chunk(2, dim=-1)
        count, _, width = level.shape
        if as_clips:
            mean = (change + level).mean(dim=1, keepdim=True)
            change, level = change + level - mean, mean.expand_as(level)
        kept = (torch.rand(count, 1, len(self.steps.kinds)) > KIND_DROPOUT) / (1 - KIND_DROPOUT)
        kept = kept[..., self.kind]
        change = change + SHIFT * torch.randn(count, 1, width)
        level = level + (SHIFT + LEVEL_SHIFT * self.steps.drift) * torch.randn(count, 1, width)
        level = level * (torch.rand(count, 1, 1) > LEVEL_DROPOUT)
        return torch.cat([change * kept, level * kept], dim=-1), self.targets[places].long()

    def known_steps(self, count: int) -> np.ndarray:
        rare = self._in_state(self.rng.choice(len(self.counts), count, p=self.chances))
        return np.where(self.rng.random(count) < 0.5, rare, self.rng.choice(self.known, count))

    def _places(self, count: int, length: int) -> np.ndarray:
        rng, part = self.rng, min(length, PART_STEPS)
        starts, parts = self.known_steps(count) - rng.integers(part, size=count), []
        for _ in range(length // part):
            paces = np.exp(rng.uniform(-PACE, PACE, (count, 1)))
            moved = (np.arange(part + 1) * paces + rng.random((count, 1))).astype(np.int64)
            places = (starts[:, None] + moved) % len(self.state)
            parts.append(places[:, :-1])
            starts = self._in_state(self.state[places[:, -1]])
        return np.concatenate(parts, axis=1)

    def _in_state(self, states: np.ndarray) -> np.ndarray:
        return self.by_state[self.firsts[states] + self.rng.integers(self.counts[states])]


class _Dropout:
    """Takes its masks from one long one, since drawing them anew would take a third of the time."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.masks: dict[tuple[float, int], Tensor] = {}

    def __call__(self, values: Tensor, share: float) -> Tensor:
        size = values.numel()
        if (share, size) not in self.masks:
            self.masks[share, size] = (torch.rand(4 * size) > share) / (1 - share)
        first = self.rng.integers(3 * size)
        return values * self.masks[share, size][first : first + size].view(values.shape)


def _weights(targets: np.ndarray, count: int) -> Tensor:
    """(S,) how much a step in each state counts. A brief event has few steps to be learnt from."""
    states = targets[:, :, SAMPLES // 2].T.ravel()
    states = states[states != UNKNOWN]
    steps = np.bincount(states, minlength=count)
    entries = np.bincount(states[np.diff(states, prepend=UNKNOWN) != 0], minlength=count)
    lasting = (steps + 1) / (entries + 1)
    return torch.from_numpy(BRIEF_STEPS / lasting.clip(1, BRIEF_STEPS)).sqrt().float()


def _shares(targets: Tensor, count: int) -> Tensor:
    """(..., G, SAMPLES) states as (..., S) shares of each track. They are all 0 where it is unknown."""
    states = targets.flatten(-2).long()
    shares = torch.zeros(*states.shape[:-1], count)
    return shares.scatter_add_(-1, states.clamp(min=0), (states != UNKNOWN) / SAMPLES)


def learn_kernel(steps: AnnotatedSteps, targets: np.ndarray, states: States, *, seed: int) -> KernelSteps:
    """On a bounded number of steps, drawn as the crops are."""
    drawn = Crops(steps, targets, np.random.default_rng(seed)).known_steps(KERNEL_DRAWS)
    places = drawn[np.sort(np.unique(drawn, return_index=True)[1])]
    shares, kernel = _shares(torch.from_numpy(targets[places]), len(states.labels)), KernelSteps()
    weights = (shares * _weights(targets, len(states.labels))).sum(dim=1) / targets.shape[1]
    kernel.fit(steps.features, places, shares, weights)
    return kernel


def learn(
    steps: AnnotatedSteps,
    targets: np.ndarray,
    states: States,
    *,
    width: int,
    updates: int,
    regularisation: float,
    seed: tuple[int, ...],
    advance: Callable[[int], None],
) -> tuple[TemporalNetwork, Tensor]:
    """A network for (T, G, SAMPLES) `targets`, and the (S,) shares that the states had of what it learnt."""
    rng, count = np.random.default_rng(seed), len(states.labels)
    torch.manual_seed(rng.integers(2**32))
    network = TemporalNetwork(steps.features.shape[1], count, width=width)
    optimiser = torch.optim.AdamW(
        network.parameters(), LR, (0.9, 0.98), weight_decay=WEIGHT_DECAY * regularisation, fused=True
    )
    crops, dropout, totals = Crops(steps, targets, rng), _Dropout(rng), torch.zeros(count)
    sizes = [each.stop - each.start for each in states.by_track]
    even = torch.tensor([*itertools.chain(*([1 / size] * size for size in sizes))])
    weights = _weights(targets, count)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = LR * min(10 * (update + 1), (updates - update) / 0.9) / updates
        features, wanted = crops.draw(as_clips=update % CLIP_EVERY == CLIP_EVERY - 1)
        shares = _shares(wanted, count)
        shares = shares.lerp(shares.sum(dim=2, keepdim=True) / len(sizes) * even, LABEL_SMOOTHING) * weights
        loss = -(states.log_probabilities(network(features, dropout)) * shares).sum() / BATCH_STEPS
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        totals += shares.sum(dim=(0, 1))
        advance(1)
    return network, totals / totals.sum() * len(sizes)
