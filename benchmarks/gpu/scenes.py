"""Generated footage, whose JPEGs are about as large as UCF101's."""

import cv2
import numpy as np
import simplejpeg

from actionrec.models.base import InputSpec
from actionrec.recipe.inputs import Input
from actionrec.store.rows import StoredRows
from actionrec.store.table import Extracted, Table

STORED_STEPS = 150


def video(count: int, *, height: int = 256, width: int = 340) -> np.ndarray:
    """RGB frames of a swaying scene, behind a patch that stays where it is."""
    noise = np.random.default_rng(0).normal(size=(height, width, 3))
    scene = sum(sigma**1.5 * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (1, 3, 9))
    scene = cv2.normalize(scene, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)
    moves = (cv2.getRotationMatrix2D((0, 0), 3 * np.sin(step / 3), 1) for step in range(count))
    frames = np.stack(
        [cv2.warpAffine(scene, m, (width, height), borderMode=cv2.BORDER_REFLECT) for m in moves]
    )
    patch = np.s_[height // 3 : height // 2, width // 3 : width // 2]
    frames[:, *patch] = scene[patch]
    return frames


def jpegs(frames: np.ndarray) -> list[bytes]:
    return [simplejpeg.encode_jpeg(frame, quality=90, colorsubsampling="420") for frame in frames]


def stored_rows(folder: str, spec: Input, taken: InputSpec, *, sources: int) -> list[StoredRows]:
    if taken.kind == "frames":
        side = spec.extract.short_side
        rows = jpegs(video(STORED_STEPS, height=side, width=side * 4 // 3))
    else:
        rows = list(np.random.default_rng(0).normal(size=(STORED_STEPS, *taken.shape[1:])).astype(np.float32))
    table = Table.of(folder, spec.extract)
    table.create()
    for source in range(sources):
        table.commit([Extracted(str(source), range(STORED_STEPS + 1), rows)], {})
    return [StoredRows(table, runs) for runs in table.read_index().runs.values()]
