"""A flow field as histograms of its directions, and of its gradients' directions (Dalal et al., 2006)."""

import cv2
import numpy as np

DIRECTIONS = 8
FRAME_GRID, ACTOR_GRID = (3, 4), (4, 4)
SLOWEST, SPEEDS = 0.05, 8
"""Speeds are counted in bins that double, from this many pixels."""

_WIDTH = 2 * np.pi / DIRECTIONS
_ANGLES = _WIDTH * np.arange(DIRECTIONS)
# A vector between two neighbouring directions is a sum of those two. These give its share of each, as the
# lesser of two products.
_FROM_BEFORE = np.float32([-np.sin(_ANGLES - _WIDTH), np.cos(_ANGLES - _WIDTH)] / np.sin(_WIDTH))
_FROM_AFTER = np.float32([np.sin(_ANGLES + _WIDTH), -np.cos(_ANGLES + _WIDTH)] / np.sin(_WIDTH))


def without_camera(flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An H×W×2 field less its median, and that median, which is taken for the camera's motion."""
    sample = np.sort(flow[::3, ::3].reshape(-1, 2), axis=0)
    camera = (sample[len(sample) // 2] + sample[(len(sample) - 1) // 2]) / 2
    return cv2.subtract(flow, (*camera.tolist(), 0, 0)), camera  # type: ignore[call-overload]


def energy(flow: np.ndarray) -> np.ndarray:
    """The squared length of each vector."""
    return flow[..., 0] ** 2 + flow[..., 1] ** 2


def describe_flow(flow: np.ndarray) -> np.ndarray:
    """An H×W×2 field as 29×24 values. docs/store.md gives their meaning."""
    flow, camera = without_camera(flow)
    height, width, _ = flow.shape
    across, down = (cv2.Sobel(flow, -1, *order, ksize=1) for order in ((1, 0), (0, 1)))
    # For each pixel three vectors: the flow, and the gradients of its two components.
    planes = np.empty((height, width, 6), np.float32)
    planes[..., :2], planes[..., 2::2], planes[..., 3::2] = flow, across, down
    vectors = planes.reshape(-1, 2)
    shares = np.minimum(vectors @ _FROM_BEFORE, vectors @ _FROM_AFTER).clip(min=0).reshape(height, -1)

    sizes = np.sqrt(energy(vectors)).reshape(height, width, 3)
    moving = sizes[..., 0] ** 2 + 1e-6
    (y, tall), (x, wide) = _centre_and_spread(moving.sum(axis=1)), _centre_and_spread(moving.sum(axis=0))

    def pooled(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        cells = columns @ (rows @ shares).reshape(len(rows), width, -1)
        return cells.reshape(-1, 3 * DIRECTIONS) / (height * width)

    in_frame = pooled(_cells(height, FRAME_GRID[0]), _cells(width, FRAME_GRID[1]))
    around_actor = pooled(
        _cells(height, ACTOR_GRID[0], centre=y, extent=4 * tall + 0.05),
        _cells(width, ACTOR_GRID[1], centre=x, extent=4 * wide + 0.05),
    )
    speeds, shears = _count_speeds(sizes[..., 0]), _count_speeds((sizes[..., 1] + sizes[..., 2]) / 2)
    summary = np.concatenate([speeds, shears, [y, x, tall, wide], camera, [0, 0]])
    return np.concatenate([in_frame, around_actor, summary[None]], dtype=np.float32)


def _centre_and_spread(weights: np.ndarray) -> tuple[float, float]:
    """Along one axis, as shares of its length."""
    places, weights = (np.arange(len(weights)) + 0.5) / len(weights), weights / weights.sum()
    centre = float(weights @ places)
    return centre, float(weights @ (places - centre) ** 2) ** 0.5


def _cells(pixels: int, count: int, *, centre: float = 0.5, extent: float = 1) -> np.ndarray:
    """(count, pixels) weights of overlapping cells, so that a small shift makes only a small change."""
    places = ((np.arange(pixels) + 0.5) / pixels - centre) / extent * count + (count - 1) / 2
    return np.maximum(0, 1 - np.abs(places - np.arange(count)[:, None])).astype(np.float32)


def _count_speeds(sizes: np.ndarray) -> np.ndarray:
    """The share of the pixels at each speed. Those that barely move are in no bin."""
    places = np.log2(np.clip(sizes.ravel() / SLOWEST, 0.5, 2 ** (SPEEDS - 1))) + 1
    lower = places.astype(np.intp)
    upper_share = np.bincount(lower, places - lower, SPEEDS + 1)
    counts = np.bincount(lower, minlength=SPEEDS + 1) - upper_share
    return (counts[1:] + upper_share[:-1]) / sizes.size
