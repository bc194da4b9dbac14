"""Textured, noisy clips whose class is lost if they are mirrored or cropped.

Flat pictures would not do: on them a network tells mirrored flow from true flow by its artefacts.
"""

from pathlib import Path

import cv2
import numpy as np

from tests.support.videos import write_video

WIDE, TALL = (72, 128), (128, 72)
FRAMES, FPS, PATCH = 24, 12, 12
BRIGHT = 148
"""The moving patch is brighter than this and the scene is darker, also with a fifth more or less light."""
EDGES = ("left", "right", "top", "bottom")


def write_swipes(folder, *, per_class, seed=0, fps=FPS):
    """Class folders `left` and `right`: a patch crosses the middle. Each class mirrors the other."""
    for number in range(per_class):
        for index, label in enumerate(("left", "right")):
            rng = np.random.default_rng((seed, number, index))
            across = np.linspace(rng.uniform(20, 40), WIDE[1] - PATCH - rng.uniform(20, 40), FRAMES)
            down = np.full(FRAMES, rng.uniform(15, WIDE[0] - PATCH - 15))
            places = zip(down, across[::-1] if label == "left" else across, strict=True)
            write_video(Path(folder, label, f"{number:03}.mp4"), _frames(WIDE, places, rng), fps=fps)
    return Path(folder)


def write_edge_clips(folder, *, edge, per_class, seed=0):
    """Class folders `action` and `empty`. In the first, a patch moves along the outer eighth at `edge`.

    The clips are 16:9 for the left and right edges, and 9:16 for the top and bottom.
    """
    is_wide = edge in ("left", "right")
    for number in range(per_class):
        for index, label in enumerate(("action", "empty")):
            rng = np.random.default_rng((seed, number, index))
            along = np.linspace(rng.uniform(2, 8), min(WIDE) - PATCH - rng.uniform(2, 8), FRAMES)
            inward = np.full(FRAMES, 2 if edge in ("left", "top") else max(WIDE) - PATCH - 2)
            places = zip(*((along, inward) if is_wide else (inward, along)), strict=True)
            frames = _frames(WIDE if is_wide else TALL, places if label == "action" else [None] * FRAMES, rng)
            write_video(Path(folder, label, f"{number:03}.mp4"), frames, fps=FPS)
    return Path(folder)


def _frames(size, places, rng):
    """A scene of its own with the patch at each (top, left) of `places`, and fresh noise in every frame."""
    scene, patch = _texture(size, 20, 105, rng), _texture((PATCH, PATCH), 200, 250, rng)
    for place in places:
        frame = scene.copy()
        if place:
            top, left = map(round, place)
            frame[top : top + PATCH, left : left + PATCH] = patch
        yield (frame + rng.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)


def _texture(size, low, high, rng):
    coarse = rng.uniform(low, high, (size[0] // 3, size[1] // 3, 3))
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_LINEAR)
