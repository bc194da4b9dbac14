"""Scores every clip of a split exactly once, on any number of ranks."""

from dataclasses import replace

import numpy as np
import torch

from actionrec.datasets.clips import Clip
from actionrec.evaluation.metrics import Predictions
from actionrec.recipe import Recipe
from actionrec.tasks import task_of
from actionrec.training.feed import Feed
from actionrec.training.samples import Samples, in_batches


def score_clips(feed: Feed, samples: Samples, recipe: Recipe) -> np.ndarray:
    """(N, horizons, K): the mean probabilities over each item's test views. Every rank gets them all."""
    hardware, draws, task = feed.hardware, feed.test_draws(), task_of(recipe)
    batches = in_batches(draws[hardware.rank :: hardware.ranks], scoring_batch(recipe))
    feed.model.eval()
    mine = []
    for encoded in feed.encoded(batches):
        with torch.no_grad(), hardware.autocast():
            mine += list(task.probabilities(feed.model.classify(encoded, feed.stage)).cpu().numpy())
    by_rank = hardware.gather(mine)
    items, item_of_clip = _items(samples)
    sums, counts = np.zeros((len(items), *by_rank[0][0].shape), np.float32), np.zeros(len(items), np.float32)
    for index, draw in enumerate(draws):
        sums[item_of_clip[draw.clip]] += by_rank[index % hardware.ranks][index // hardware.ranks]
        counts[item_of_clip[draw.clip]] += 1
    sums /= counts.clip(min=1)[:, None, None]
    return sums


def predictions_of(scores: np.ndarray, samples: Samples, recipe: Recipe) -> Predictions:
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
