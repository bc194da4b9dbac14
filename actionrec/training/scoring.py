"""Scores every clip of a split exactly once, on any number of ranks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from actionrec.datasets.clips import Clip
from actionrec.evaluation.metrics import Predictions
from actionrec.recipe import Recipe
from actionrec.tasks import task_of
from actionrec.tasks.base import Condensed
from actionrec.training.feed import Feed
from actionrec.training.samples import Draw, Samples, in_batches

ITEMS_AT_ONCE = 256


def score_clips(feed: Feed, samples: Samples, recipe: Recipe) -> Condensed:
    """What the task keeps of the mean probabilities over each item's test views. Every rank gets it all."""
    hardware, task = feed.hardware, task_of(recipe)
    items, item_of_clip = _items(samples)
    draws: list[list[Draw]] = [[] for _ in range(len(items) - len(samples.unusable))]
    for draw in feed.test_draws():
        draws[item_of_clip[draw.clip]].append(draw)
    start, stop = (len(draws) * rank // hardware.ranks for rank in (hardware.rank, hardware.rank + 1))

    def condense(clips: Sequence[Clip], scores: np.ndarray) -> Condensed:
        return task.condense(replace(samples.dataset, clips=list(clips)), scores)

    views = _view_scores(feed, [draw for each in draws[start:stop] for draw in each], recipe)
    means = (np.mean(list(islice(views, len(each))), axis=0) for each in draws[start:stop])
    mine: Condensed = {}
    shape: tuple[int, ...] = ()
    for rows in in_batches(range(stop - start), ITEMS_AT_ONCE):
        scores = np.stack(list(islice(means, len(rows))))
        for name, values in condense([items[start + row] for row in rows], scores).items():
            if name not in mine:
                mine[name] = np.empty((stop - start, *values.shape[1:]), values.dtype)
            mine[name][rows] = values
        shape = scores.shape[1:]
    parts = [part for part in hardware.gather(mine) if part]
    if samples.unusable:
        nothing = np.zeros((len(samples.unusable), *max(hardware.gather(shape))), np.float32)
        parts.append(condense(samples.unusable, nothing))
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _view_scores(feed: Feed, draws: list[Draw], recipe: Recipe) -> Iterator[np.ndarray]:
    """Each draw's (H, K) probabilities."""
    task = task_of(recipe)
    feed.model.eval()
    for encoded in feed.encoded(in_batches(draws, scoring_batch(recipe))):
        with torch.no_grad(), feed.hardware.autocast():
            scores = task.probabilities(feed.model.classify(encoded, feed.stage))
        yield from scores.cpu().numpy()


def predictions_of(scores: Condensed, samples: Samples, recipe: Recipe) -> Predictions:
    return task_of(recipe).predictions(replace(samples.dataset, clips=_items(samples)[0]), scores)


def scoring_batch(recipe: Recipe) -> int:
    return min(recipe.train.micro_batch, recipe.train.batch_size)


def _items(samples: Samples) -> tuple[list[Clip], list[int]]:
    """What is scored, and which of those each clip belongs to."""
    clips = samples.dataset.clips
    if not samples.dataset.score_whole_files:
        return [*clips, *samples.unusable], list(range(len(clips)))
    whole = {clip.path: replace(clip, start_seconds=None, stop_seconds=None) for clip in clips}
    places = {path: place for place, path in enumerate(whole)}
    return [*whole.values(), *samples.unusable], [places[clip.path] for clip in clips]
