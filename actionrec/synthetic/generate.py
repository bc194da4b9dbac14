"""Labelled data that needs no download: clips, skeletons and untrimmed videos of a jointed figure.

A seed fixes every file, and asking for more files leaves the earlier ones as they were.
"""

import csv
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np

from actionrec.synthetic.stick_figure import ACTIONS, IDLE, Script, draw, perform

__all__ = ["ACTIONS", "write_clips", "write_sequences", "write_skeleton", "write_skeletons", "write_video"]

CLIP_SECONDS = 2.0
SEQUENCE_SECONDS = 30.0
ROUTINE_PROBABILITY = 0.9
"""How often an action in a sequence is followed by the next one in `ACTIONS`."""
SKELETON_PIXELS = 256

Seed = int | tuple[int, ...]


def write_clips(folder: Path, *, per_class: int, seed: int) -> Path:
    """Fill `folder` with a folder of short videos for each action, and return it."""
    return _write_classes(folder, write_video, ".mp4", per_class=per_class, seed=seed)


def write_skeletons(folder: Path, *, per_class: int, seed: int) -> Path:
    """Fill `folder` with a folder of short skeleton files for each action, and return it."""
    return _write_classes(folder, write_skeleton, ".npy", per_class=per_class, seed=seed)


def write_sequences(folder: Path, *, videos: int, seed: int) -> Path:
    """Write untrimmed videos whose actions mostly follow a routine, and return their segments CSV."""
    rows = []
    for index in range(videos):
        name = f"sequence_{index:03}.mp4"
        script = _routine(np.random.default_rng((seed, index, 0, 1)))
        write_video(folder / name, script, seed=(seed, index, 0, 2))
        start = 0.0
        for action, seconds in script:
            if action != IDLE:
                rows.append((name, action, start, start + seconds))
            start += seconds
    segments = folder / "segments.csv"
    with segments.open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "start_seconds", "stop_seconds"), *rows])
    return segments


def write_video(path: Path, script: Script, *, seed: Seed, fps: int = 12, size: int = 64) -> Path:
    """Write the figure following `script` as H.264, an even `size` pixels square."""
    rng = np.random.default_rng(seed)
    joints, height = perform(script, fps=fps, rng=rng)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=fps, options={"preset": "ultrafast", "crf": "18"})
        stream.codec_context.width = stream.codec_context.height = size
        stream.codec_context.thread_count = 1  # the bytes would otherwise depend on the number of cores
        for pixels in draw(joints, height=height, size=size, rng=rng):
            planes = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420).view(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        container.mux(stream.encode())
    return path


def write_skeleton(path: Path, script: Script, *, seed: Seed, fps: int = 30) -> Path:
    """Write T × 17 × 2 float32 pixel positions in COCO order, with the jitter of a pose estimator."""
    rng = np.random.default_rng(seed)
    joints, _ = perform(script, fps=fps, rng=rng)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, rng.normal(joints * SKELETON_PIXELS, 0.5).astype(np.float32))
    return path


def _write_classes(
    folder: Path, write: Callable[..., Path], suffix: str, *, per_class: int, seed: int
) -> Path:
    for number, action in enumerate(ACTIONS, start=1):
        for index in range(per_class):
            path = folder / action / f"{action}_{index:03}{suffix}"
            write(path, [(action, CLIP_SECONDS)], seed=(seed, index, number))
    return folder


def _routine(rng: np.random.Generator) -> Script:
    # Standing still first gives even the first action a history to be anticipated from.
    script, step = [(IDLE, 2.0)], 0
    while sum(seconds for _, seconds in script) < SEQUENCE_SECONDS - 1.5:
        script.append((ACTIONS[step % len(ACTIONS)], int(rng.integers(8, 17)) / 4))
        step += 1 if rng.random() < ROUTINE_PROBABILITY else int(rng.integers(2, len(ACTIONS)))
    return script
