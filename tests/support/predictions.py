import numpy as np

from actionrec.datasets.clips import Clip, Dataset
from actionrec.evaluation.metrics import Predictions


def scored(truth, scores, labels, *, horizons=(), headline=-1, **dataset):
    """Predictions from true labels (or whole clips) and (N, K) or (N, H, K) scores."""
    clips = [t if isinstance(t, Clip) else Clip(f"/clips/{i}.mp4", t) for i, t in enumerate(truth)]
    scores = np.asarray(scores, np.float32).reshape(len(clips), -1, len(labels))
    return Predictions(Dataset(clips, list(labels), **dataset), scores, horizons, headline)


def guessed(truth, guesses, labels, **options):
    """Predictions that are certain of each guess."""
    return scored(truth, [[label == guess for label in labels] for guess in guesses], labels, **options)
