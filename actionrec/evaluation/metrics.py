"""Accuracy from a model's probabilities: N clips, H horizons, K classes.

Doubt counts against the model. A clip is wrong if its label is not one of the model's or if it has no
scores (all zero, or NaN), and a class that ties with the true one ranks ahead of it.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from actionrec.console import plural
from actionrec.datasets.clips import Dataset
from actionrec.errors import ActionrecError
from actionrec.evaluation.overlaps import labels_held, mean_average_precision
from actionrec.evaluation.timelines import Recording
from actionrec.fs.files import as_text

Z_95 = NormalDist().inv_cdf(0.975)
UNRANKED = np.iinfo(np.int32).max
LEAST_PROBABILITY = 1e-12  # keeps the loss finite
BLOCK_VALUES = 1 << 19  # scores worked on at a time, so that temporaries stay in cache
CALIBRATION_BINS = 15
BY_SUBSET = ("top1", "mean_top5_recall", "verb_mean_top5_recall", "noun_mean_top5_recall")

Standings = dict[str, np.ndarray]
"""How each clip's true class fared, as (N, H) `ranks`, probabilities `given`, and verb and noun ranks."""


@dataclass(frozen=True, eq=False)
class Curve:
    """All that metrics need of every horizon. The scores themselves would take K times the memory."""

    seconds: tuple[float, ...]
    standings: Standings

    @classmethod
    def pooled(cls, parts: Sequence["Predictions"]) -> "Curve":
        curves = [part.every_horizon for part in parts]
        joined = {
            name: np.concatenate([each.standings[name] for each in curves]) for name in curves[0].standings
        }
        return cls(curves[0].seconds, joined)


@dataclass(frozen=True, eq=False)
class Predictions:
    dataset: Dataset
    """Its clips are the scored items, in order, and its labels are the model's outputs."""
    scores: np.ndarray
    """(N, H, K) float32 probabilities. H is 1 for recognition."""
    horizons_seconds: tuple[float, ...] = ()
    """For anticipation, how long before the action each of H was predicted, nearest last."""
    headline: int = -1
    """The index into H that `top1` and `top5` report."""
    recordings: tuple[Recording, ...] = ()
    """Where the clips are segments of recordings, the model's timeline of each beside its annotations."""
    curve: Curve | None = None
    """Where `scores` hold the headline horizon alone, the standings at all of the model's horizons."""
    overlapping: bool = False
    """Whether each label is scored on its own. A clip's other true labels are then not its label's rivals."""

    def __post_init__(self) -> None:
        expected = (len(self.dataset.clips), len(self.horizons_seconds) or 1, len(self.dataset.labels))
        if not self.dataset.clips:
            raise ActionrecError("There are no clips to score. Check that the split holds a usable clip.")
        if self.scores.shape != expected:
            raise ValueError(f"Scores are {self.scores.shape}, not clips × horizons × classes {expected}.")

    @property
    def headline_seconds(self) -> float | None:
        """The headline horizon, or None for recognition."""
        return self.horizons_seconds[self.headline] if self.horizons_seconds else None

    @cached_property
    def truth(self) -> np.ndarray:
        """(N,) each clip's index into the labels, or -1 if the model lacks its class."""
        index = {label: i for i, label in enumerate(self.dataset.labels)}
        return np.array([index.get(clip.label, -1) for clip in self.dataset.clips])

    @cached_property
    def held(self) -> np.ndarray:
        """(N, K) all of each clip's true labels."""
        return labels_held(self.dataset)

    @cached_property
    def scored(self) -> np.ndarray:
        """(N, H) whether the model gave an answer."""
        return self.scores.max(axis=-1) > 0

    @cached_property
    def ranks(self) -> np.ndarray:
        """(N, H) how many classes are ahead of the true one, or `UNRANKED`."""
        return _ranks(self)

    @cached_property
    def standings(self) -> Standings:
        ranks, parts = self.ranks, {"verb_ranks": self.dataset.verbs, "noun_ranks": self.dataset.nouns}
        given = np.where(ranks == UNRANKED, 0, self.scores[np.arange(len(ranks)), :, self.truth])
        return {"ranks": ranks, "given": given} | {
            name: _ranks(self, each) for name, each in parts.items() if each
        }

    @property
    def every_horizon(self) -> Curve:
        return self.curve or Curve(self.horizons_seconds, self.standings)

    @cached_property
    def by_horizon(self) -> dict[str, np.ndarray]:
        """Each metric at each of `every_horizon`."""
        return _by_horizon(self.dataset, self.every_horizon.standings)

    @property
    def correct(self) -> np.ndarray:
        """(N,) whether the first guess at the headline horizon is right."""
        return self.ranks[:, self.headline] == 0

    @cached_property
    def guesses(self) -> np.ndarray:
        """(N, up to 5) label indices at the headline horizon, best first; -1 where there are no scores."""
        scores = self.scores[:, self.headline]
        best = np.empty((len(scores), min(5, scores.shape[1])), np.int64)
        for rows in _blocks(scores):
            left, truth = scores[rows].copy(), self.truth[rows]
            known = np.flatnonzero(truth >= 0)
            if self.overlapping:
                left[self.held[rows]] = -0.5
            left[known, truth[known]] = -1  # the true class enters at its rank, behind any tie
            for place in range(best.shape[1]):
                pick = np.where(self.ranks[rows, self.headline] == place, truth, left.argmax(axis=1))
                left[np.arange(len(left)), pick] = -2
                best[rows, place] = pick
        best[~self.scored[:, self.headline]] = -1
        return best

    @property
    def predicted(self) -> list[str | None]:
        """Each clip's first guess, or None if it has no scores."""
        return [self.dataset.labels[i] if i >= 0 else None for i in self.guesses[:, 0].tolist()]


@dataclass(frozen=True, slots=True)
class Result:
    """Accuracy on the clips of one class, group or subset, at the headline horizon."""

    name: str
    count: int
    correct: int
    top1: float
    top5: float


def summarize(predictions: Predictions) -> dict[str, float]:
    """Every metric, under a name that MLflow accepts. Accuracies are in 0..1."""
    by_horizon, horizons = predictions.by_horizon, predictions.every_horizon.seconds
    headline = horizons.index(predictions.headline_seconds) if predictions.headline_seconds else -1
    summary = {name: float(values[headline]) for name, values in by_horizon.items()}
    summary["count"] = len(predictions.correct)
    summary["classes"] = len(predictions.dataset.labels)
    summary["chance"] = chance_level(predictions)
    summary["calibration_error"] = calibration_error(predictions)
    if predictions.overlapping:
        clips, scores = predictions.dataset.clips, predictions.scores[:, predictions.headline]
        summary["mean_average_precision"] = mean_average_precision(clips, scores, predictions.held)
    for step, seconds in enumerate(horizons):
        summary |= {f"{name}_at_{seconds:.2f}s": float(values[step]) for name, values in by_horizon.items()}
    for subset in per_subset(predictions):
        found, suffix = _within(predictions, subset.name).by_horizon, re.sub(r"[^\w.-]", "_", subset.name)
        summary |= {f"{name}_subset_{suffix}": float(found[name][0]) for name in BY_SUBSET if name in found}
    return summary


def chance_level(predictions: Predictions) -> float:
    """The top-1 of always naming the commonest class of these clips."""
    clips = predictions.dataset.clips
    return max(Counter(clip.label for clip in clips).values()) / len(clips)


def doubt(predictions: Predictions) -> str | None:
    """A warning if these results could be had without looking at the clips."""
    chance, correct = chance_level(predictions), predictions.correct
    # With one class among the clips, no result can tell.
    if chance == 1 or wilson_interval(int(correct.sum()), len(correct))[0] > chance:
        return None
    standing = "no better than chance" if correct.mean() <= chance else "not clearly better than chance"
    return (
        f"The model is {standing}: it gets {correct.mean():.1%} of {plural(len(correct), 'clip')} right, "
        f"and always naming the commonest class gets {chance:.1%}."
    )


def calibration_error(predictions: Predictions) -> float:
    """The mean gap between first guesses' confidence and accuracy, in equal bins (Guo et al., 2017)."""
    scores = predictions.scores[:, predictions.headline]
    # Where labels overlap, a clip's first guess passes over its other true labels.
    first = (
        scores[np.arange(len(scores)), predictions.guesses[:, 0]]
        if predictions.overlapping
        else scores.max(-1)
    )
    confidence = np.nan_to_num(first).astype(np.float64)
    bins = np.ceil(confidence * CALIBRATION_BINS).clip(1, CALIBRATION_BINS).astype(int)
    return float(np.abs(np.bincount(bins, predictions.correct - confidence)).sum() / len(confidence))


def wilson_interval(correct: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for an accuracy, taking the clips to be independent."""
    centre = correct + Z_95**2 / 2
    spread = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4)
    low, high = (centre - spread) / (count + Z_95**2), (centre + spread) / (count + Z_95**2)
    return (low if correct else 0.0), (high if correct < count else 1.0)


def per_class(predictions: Predictions) -> list[Result]:
    """A result for each class that has clips, by name."""
    return _results(predictions, ((clip.label,) for clip in predictions.dataset.clips))


def per_group(predictions: Predictions) -> list[Result]:
    return _results(predictions, ((clip.group,) if clip.group else () for clip in predictions.dataset.clips))


def per_subset(predictions: Predictions) -> list[Result]:
    return _results(predictions, (clip.subsets for clip in predictions.dataset.clips))


def predictions_table(predictions: Predictions) -> pa.Table:
    """A row per clip at the headline horizon. `scores` follows the JSON `labels` in the schema's metadata."""
    clips, labels = predictions.dataset.clips, predictions.dataset.labels
    scores = np.ascontiguousarray(predictions.scores[:, predictions.headline], np.float32)
    guesses = predictions.guesses
    best_scores = np.take_along_axis(scores, guesses, axis=1)
    unscored = guesses[:, 0] < 0
    best_labels = [[labels[i] for i in row if i >= 0] for row in guesses.tolist()]
    columns = {
        "path": pa.array([as_text(clip.path) for clip in clips], pa.string()),
        "start_seconds": pa.array([clip.start_seconds for clip in clips], pa.float64()),
        "stop_seconds": pa.array([clip.stop_seconds for clip in clips], pa.float64()),
        "group": pa.array([clip.group for clip in clips], pa.string()),
        "label": pa.array([clip.label for clip in clips], pa.string()),
        "predicted": pa.array(predictions.predicted, pa.string()),
        "confidence": pa.array(best_scores[:, 0], mask=unscored),
        "correct": pa.array(predictions.correct),
        "top5_labels": pa.array(best_labels, pa.list_(pa.string())),
        "top5_scores": pa.array(
            [row[: len(names)] for row, names in zip(best_scores, best_labels, strict=True)],
            pa.list_(pa.float32()),
        ),
        "scores": pa.FixedSizeListArray.from_arrays(scores.reshape(-1), len(labels)),
    }
    metadata = {"labels": json.dumps(labels)}
    if predictions.horizons_seconds:
        metadata["horizon_seconds"] = str(predictions.headline_seconds)
    return pa.table(columns, metadata=metadata)


def _within(predictions: Predictions, subset: str) -> Predictions:
    """One subset's clips, at the headline horizon."""
    dataset = predictions.dataset
    rows = [row for row, clip in enumerate(dataset.clips) if subset in clip.subsets]
    scores = predictions.scores[:, predictions.headline, None][rows]
    return Predictions(
        replace(dataset, clips=[dataset.clips[row] for row in rows]),
        scores,
        overlapping=predictions.overlapping,
    )


def _by_horizon(dataset: Dataset, standings: Standings) -> dict[str, np.ndarray]:
    ranks, given = standings["ranks"], standings["given"]
    names = [clip.label for clip in dataset.clips]
    metrics = _accuracies(ranks, names, dataset.many_shot)
    intervals = [wilson_interval(int(correct), len(names)) for correct in (ranks == 0).sum(axis=0)]
    metrics["top1_low"], metrics["top1_high"] = np.array(intervals).T
    metrics["mean_class_accuracy"] = _mean_recall(ranks == 0, names)
    metrics["loss"] = -np.log(np.maximum(given.astype(np.float64), LEAST_PROBABILITY)).mean(axis=0)
    for prefix, parts, only in (
        ("verb", dataset.verbs, dataset.many_shot_verbs),
        ("noun", dataset.nouns, dataset.many_shot_nouns),
    ):
        if parts:
            found = _accuracies(standings[f"{prefix}_ranks"], [parts.get(name, name) for name in names], only)
            metrics |= {f"{prefix}_{name}": values for name, values in found.items()}
    return metrics


def _accuracies(ranks: np.ndarray, names: list[str], many_shot: frozenset[str]) -> dict[str, np.ndarray]:
    metrics = {"top1": (ranks == 0).mean(axis=0), "top5": (ranks < 5).mean(axis=0)}
    # With no many-shot class present the recall is undefined, so it is left out.
    if counted := [i for i, name in enumerate(names) if not many_shot or name in many_shot]:
        metrics["mean_top5_recall"] = _mean_recall(ranks[counted] < 5, [names[i] for i in counted])
    return metrics


def _mean_recall(hits: np.ndarray, names: list[str]) -> np.ndarray:
    """Average (N, H) hits into (H,), with every class weighing the same."""
    sizes = Counter(names)
    return np.average(hits, axis=0, weights=[1 / sizes[name] for name in names]).clip(max=1)


def _ranks(predictions: Predictions, parts: dict[str, str] | None = None) -> np.ndarray:
    """Rank the true class or, given each label's verb or noun, the true one by summed probability."""
    truth = predictions.truth
    if parts:
        names = [parts.get(label, label) for label in predictions.dataset.labels]
        _, part_of, sizes = np.unique(names, return_inverse=True, return_counts=True)
        order, starts, truth = np.argsort(part_of), sizes.cumsum() - sizes, part_of[truth]
    ranks = np.empty(predictions.scores.shape[:2], np.int32)
    for rows in _blocks(predictions.scores):
        scores = predictions.scores[rows]
        if parts:
            scores = np.add.reduceat(scores.take(order, axis=-1), starts, axis=-1)
        true_score = np.take_along_axis(scores, truth[rows, None, None], axis=-1)
        ahead = scores >= true_score
        if predictions.overlapping and not parts:
            ranks[rows] = (ahead & ~predictions.held[rows, None]).sum(axis=-1)
        else:
            ranks[rows] = ahead.sum(axis=-1, dtype=np.int32) - 1
    ranks[~predictions.scored | (predictions.truth < 0)[:, None]] = UNRANKED
    return ranks


def _blocks(scores: np.ndarray) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES // scores[0].size)
    return (slice(start, start + step) for start in range(0, len(scores), step))


def _results(predictions: Predictions, memberships: Iterable[Iterable[str]]) -> list[Result]:
    members: dict[str, list[int]] = {}
    for names, rank in zip(memberships, predictions.ranks[:, predictions.headline].tolist(), strict=True):
        for name in names:
            members.setdefault(name, []).append(rank)
    results = []
    for name, ranks in sorted(members.items()):
        count, correct = len(ranks), ranks.count(0)
        results.append(Result(name, count, correct, correct / count, sum(r < 5 for r in ranks) / count))
    return results
