"""The view of a skeleton sequence that a model sees, following STTFormer's protocol."""

import math

import numpy as np


def skeleton_view(
    sequence: np.ndarray,
    *,
    steps: int,
    rng: np.random.Generator | None,
    centre: bool,
    rotation: float,
    min_crop_steps: int,
) -> np.ndarray:
    """Crop (n, persons, joints, C) in time and resize it to `steps`, leaving out frames with nobody in them.

    Testing (`rng=None`) trims 2.5% from each end. Training takes a random 50–100%, but at least
    `min_crop_steps` frames, and turns the clip by up to `rotation` radians about each axis. `centre` makes
    the result independent of the coordinates' origin and unit.
    """
    present = np.asarray(sequence.any(axis=(2, 3)))  # (n, persons)
    frames = np.flatnonzero(present.any(axis=1))
    if not len(frames):
        return np.zeros((steps, *sequence.shape[1:]), np.float32)

    crop = frames[_crop(len(frames), rng, min_crop_steps)]
    # Half-pixel centres: 2 frames resized to 4 are read at 0 (clamped), 0.25, 0.75 and 1 (clamped).
    positions = np.maximum((np.arange(steps) + 0.5) * (len(crop) / steps) - 0.5, 0)
    before = positions.astype(np.intp)
    neighbours = crop[np.stack([before, np.minimum(before + 1, len(crop) - 1)])]  # (2, steps)
    pairs = sequence[neighbours].astype(np.float32, copy=False)
    if centre:
        _centre(pairs, sequence[frames[0], present[frames[0]].argmax()])
        pairs[~present[neighbours]] = 0

    view = pairs[1] - pairs[0]
    view *= (positions - before).astype(np.float32)[:, None, None, None]
    view += pairs[0]
    if rng is None or not rotation:
        return view
    coordinates = view.shape[-1]
    return (view.reshape(-1, coordinates) @ _random_rotation(rng, rotation, coordinates).T).reshape(
        view.shape
    )


def _crop(frames: int, rng: np.random.Generator | None, min_steps: int) -> slice:
    if rng is None:
        return slice(frames // 40, frames - frames // 40)
    length = min(frames, max(min_steps, 1, int(frames * rng.uniform(0.5, 1))))
    start = int(rng.integers(frames - length + 1))
    return slice(start, start + length)


def _centre(points: np.ndarray, skeleton: np.ndarray) -> None:
    """In place, measure `points` from the (J, C) skeleton's mean joint, in units of its RMS radius."""
    origin = skeleton.mean(axis=0, dtype=np.float64)
    size = math.sqrt(np.square(skeleton - origin).sum() / len(skeleton))
    # NumPy broadcasts slowly along an axis of two or three values, so subtract whole skeletons.
    points -= np.tile(origin.astype(np.float32), (len(skeleton), 1))
    points /= size or 1


def _random_rotation(rng: np.random.Generator, limit: float, coordinates: int) -> np.ndarray:
    """Rz·Ry·Rx in 3D, and Rz alone in 2D."""
    matrix = np.eye(coordinates)
    for i, j in [(0, 1), (2, 0), (1, 2)] if coordinates == 3 else [(0, 1)]:
        angle = rng.uniform(-limit, limit)
        turn = np.eye(coordinates)
        turn[i, i] = turn[j, j] = math.cos(angle)
        turn[i, j], turn[j, i] = -math.sin(angle), math.sin(angle)
        matrix = matrix @ turn
    return matrix.astype(np.float32)
