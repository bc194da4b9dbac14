"""Pairs of frames, with the true flow between them where it is known."""

import itertools
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    truth: np.ndarray | None = None  # H×W×2; above 1e8 is unknown


def end_point_error(flow: np.ndarray, truth: np.ndarray) -> float:
    known = (np.abs(truth) < 1e8).all(axis=-1)
    return float(np.linalg.norm(flow[known] - truth[known], axis=-1).mean())


def middlebury_pairs(data: Path) -> list[Pair]:
    pairs = []
    for truth in sorted(data.glob("middlebury/*/flow10.flo")):
        first, second = (cv2.imread(str(truth.with_name(f"frame{n}.png")), 0) for n in (10, 11))
        pairs.append(Pair(first, second, cv2.readOpticalFlow(str(truth))))
    return pairs


def video_pairs(folder: Path, count: int, rng: np.random.Generator) -> list[Pair]:
    """Two consecutive frames from each of `count` random videos."""
    videos = sorted(folder.rglob("*.avi"))
    pairs = []
    for index in rng.permutation(len(videos))[:count]:
        with av.open(str(videos[index])) as container:
            frames = itertools.islice(container.decode(video=0), 10, 12)
            pairs.append(Pair(*(frame.to_ndarray(format="gray") for frame in frames)))
    return pairs


def smooth_motion(shape: tuple[int, ...], peak: float, rng: np.random.Generator) -> np.ndarray:
    """A random pan with bends in it, whose longest vector is `peak` pixels."""
    knots = rng.normal(size=(*rng.integers(2, 5, size=2), 2)) + rng.normal(size=2)
    flow = cv2.resize(knots.astype(np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)
    return flow * np.float32(peak / np.linalg.norm(flow, axis=-1).max())


def before(frame: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The frame that `flow` carries onto this one."""
    y, x = np.indices(frame.shape, dtype=np.float32)
    return cv2.remap(frame, x + flow[..., 0], y + flow[..., 1], cv2.INTER_LANCZOS4, None, cv2.BORDER_REFLECT)


def warped(frame: np.ndarray, peak: float, rng: np.random.Generator) -> Pair:
    flow = smooth_motion(frame.shape, peak, rng)
    return Pair(before(frame, flow), frame, flow)
