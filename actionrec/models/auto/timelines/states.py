"""What the network tells apart, and how its opinions of single steps become a likely sequence.

Labels that overlap are put on different tracks, and the labels of one track are rivals. A track's states are
"nothing" and each label's phases: its beginning, middle and end. Phases give the network more to learn from,
and they make a label that flickers unlikely, since a sequence must pass through them in order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actionrec.models.fitted import Event

NO_TRACK = -1
"""The track of the label for nothing, which every track has a state for."""
SAMPLES = 4
"""A step's target is the states at this many moments within it, so a boundary may fall inside a step."""
STEPS_BEHIND, STEPS_AHEAD = 48, 12
EVIDENCE = 0.65
"""The power that each step's opinion is raised to. Neighbouring steps see much the same rows."""
LONGEST_WAIT_STEPS = 30
"""However rare events are, the sequence expects one after this many steps of nothing."""


def assign_tracks(recordings: Iterable[Sequence[Event]], labels: int) -> list[int]:
    """The first track on which each label overlaps no other, with the commonest labels placed first.

    Loose boundaries and a stray mistake are not overlaps: two segments must share a quarter of the shorter,
    and two labels must do so three times, or in over a tenth of the rarer one's segments.
    """
    counts: Counter[int] = Counter()
    meetings: Counter[frozenset[int]] = Counter()
    for annotations in recordings:
        running: list[Event] = []
        for each in sorted(annotations):
            counts[each.label] += 1
            running = [other for other in running if other.stop_seconds > each.start_seconds]
            for other in running:
                shared = min(other.stop_seconds, each.stop_seconds) - each.start_seconds
                if other.label != each.label and shared > min(other.seconds, each.seconds) / 4:
                    meetings[frozenset((other.label, each.label))] += 1
            running.append(each)
    met = defaultdict(set)
    for (one, another), times in meetings.items():
        if times >= 3 or 10 * times > min(counts[one], counts[another]):
            met[one].add(another)
            met[another].add(one)
    tracks: dict[int, int] = {}
    for label in sorted(range(labels), key=lambda label: (-counts[label], label)):
        taken = {tracks[other] for other in met[label] if other in tracks}
        tracks[label] = min(set(range(len(taken) + 1)) - taken)
    return [tracks[label] for label in range(labels)]


class States(nn.Module):
    tracks: Tensor
    """(K,) each label's track."""
    labels: Tensor
    """(S,) each state's label. The states are in order of track, with its nothing first."""
    transitions: Tensor
    """(S, S) the chance of each state at the next step."""
    shares: Tensor
    """(S,) each state's share of its track's training targets."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("tracks", "labels"):
            self.register_buffer(name, torch.empty(0, dtype=torch.int64))
        for name in ("transitions", "shares"):
            self.register_buffer(name, torch.empty(0))

    @property
    def nothing(self) -> int:
        """The label for nothing."""
        return int(self.labels[0])

    @property
    def by_track(self) -> list[slice]:
        firsts = (self.labels == self.nothing).nonzero()[:, 0].tolist()
        return list(map(slice, firsts, [*firsts[1:], len(self.labels)]))

    @property
    def rivals(self) -> list[list[int]]:
        """Each track's labels."""
        return [self.labels[track][1:].unique().tolist() for track in self.by_track]

    def arrange(self, recordings: Sequence[Sequence[Event]], *, labels: int, nothing: int) -> None:
        """Only the labels that have annotations get states."""
        tracks = assign_tracks(recordings, labels)
        tracks[nothing] = NO_TRACK
        seen = sorted({each.label for annotations in recordings for each in annotations})
        phases = 3 if len(seen) <= 100 else 1  # the transitions grow with the square of the states
        states = []
        for track in range(max(tracks[label] for label in seen) + 1):
            states += [nothing, *(label for label in seen if tracks[label] == track for _ in range(phases))]
        self.tracks, self.labels = torch.tensor(tracks), torch.tensor(states)

    def targets(self, annotations: Sequence[Event], steps: range, *, rate: float) -> np.ndarray:
        """(T, G, SAMPLES) states."""
        seconds = (
            (np.arange(steps.start * SAMPLES, steps.stop * SAMPLES) + 0.5 - SAMPLES / 2) / SAMPLES / rate
        )
        seconds, labels, tracks = seconds.clip(min=0), self.labels.numpy(), self.tracks.tolist()
        states = np.tile(np.array([each.start for each in self.by_track], np.int16), (len(seconds), 1))
        for each in sorted(annotations, key=lambda each: -each.seconds):  # short ones stay visible
            first, last = np.searchsorted(seconds, each[:2])
            if first < last:
                phases = np.flatnonzero(labels == each.label)
                done = (seconds[first:last] - each.start_seconds) / each.seconds
                states[first:last, tracks[each.label]] = phases[(done * len(phases) - 1e-9).astype(int)]
        return states.reshape(len(steps), SAMPLES, -1).transpose(0, 2, 1)

    def learn_transitions(self, targets: np.ndarray) -> None:
        """From (T, G, SAMPLES) states, in which a negative one is unknown."""
        count = len(self.labels)
        pairs = targets[:-1].astype(np.int32) * count + targets[1:]
        times = np.bincount(pairs[(targets[:-1] >= 0) & (targets[1:] >= 0)], minlength=count**2)
        seen = torch.from_numpy(times).view(count, count) / SAMPLES
        self.transitions = torch.zeros(count, count)
        for track in self.by_track:
            labels, counts = self.labels[track], seen[track, track]
            counts = counts + 0.5 / len(labels) + torch.eye(len(labels))  # anything may follow anything
            counts[labels != labels.roll(-1), 0] += 1  # and any label may end in nothing
            counts[0, 0] = counts[0, 0].clamp(max=LONGEST_WAIT_STEPS * counts[0, 1:].sum())
            self.transitions[track, track] = F.normalize(counts, p=1, dim=1)

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return torch.cat([logits[..., track].log_softmax(dim=-1) for track in self.by_track], dim=-1)

    def forward(self, logits: Tensor) -> Tensor:
        """(T, K) probabilities of the labels from (T, S) logits. A track's add up to 1 with its nothing."""
        # The transitions count how common a state is, so part of that is taken out of the network's opinion.
        evidence = (EVIDENCE * (self.log_probabilities(logits).clamp(min=-16) - self.shares.log() / 2)).exp()
        scores = logits.new_zeros(len(logits), len(self.tracks))
        idle = logits.new_ones(len(logits))
        for track in self.by_track:
            states = _posterior(evidence[:, track], self.transitions[track, track], self.shares[track])
            scores.index_add_(1, self.labels[track], states)
            idle *= states[:, 0]
        scores[:, self.nothing] = idle
        return scores.clamp(max=1)


def _posterior(evidence: Tensor, transitions: Tensor, shares: Tensor) -> Tensor:
    """The forward-backward algorithm, run for each step over a fixed window around it."""
    steps, padded = len(evidence), F.pad(evidence, (0, 0, STEPS_BEHIND, STEPS_AHEAD), value=1)
    exists = F.pad(torch.ones_like(evidence[:, :1], dtype=torch.bool), (0, 0, STEPS_BEHIND, 0))
    past, future = shares.expand_as(evidence), torch.ones_like(evidence)
    for lag in range(STEPS_BEHIND):
        moved = F.normalize(past * padded[lag : lag + steps], p=1, dim=1) @ transitions
        past = torch.where(exists[lag : lag + steps], moved, past)
    for lag in range(STEPS_BEHIND + STEPS_AHEAD, STEPS_BEHIND, -1):
        future = F.normalize(future * padded[lag : lag + steps], p=1, dim=1) @ transitions.T
    return F.normalize(past * evidence * future, p=1, dim=1)
