"""Rows from sources that are numbers already: skeletons and imported features."""

import functools
from collections.abc import Callable

import numpy as np

from actionrec.errors import BadSource
from actionrec.extract.lmdb_features import read_row
from actionrec.extract.sources import Source
from actionrec.media.skeletons import as_skeletons, read_array, read_ntu
from actionrec.recipe.inputs import Extract, Lmdb, Skeletons

NTU_FPS = 30.0


def row_reader(source: Source, settings: Extract) -> Callable[[int], np.ndarray | None]:
    """A function from a step to its row, or to None past the end."""
    if isinstance(settings, Lmdb):
        return functools.partial(read_row, source.path, settings.folder)
    array, rows_per_step = _load(source, settings)

    def row(step: int) -> np.ndarray | None:
        index = int(step * rows_per_step + 1e-6)  # the latest row so far, never a later one
        return array[index] if index < len(array) else None

    return row


def count_rows(source: Source, settings: Extract) -> int:
    array, rows_per_step = _load(source, settings)
    return int(np.ceil((len(array) - 1e-6) / rows_per_step))


def count_persons(source: Source) -> int:
    """How many people a skeleton file shows, up to two. A bad file is left for ingest to reject."""
    try:
        array, _ = _load(source, Skeletons(fps=NTU_FPS, persons=2))
    except (BadSource, PermissionError):
        return 0
    return int(array.any(axis=(0, 2, 3)).sum())


def _load(source: Source, settings: Extract) -> tuple[np.ndarray, float]:
    fps = source.fps or (NTU_FPS if source.kind == "skeleton" else settings.fps)
    if not isinstance(settings, Skeletons):
        return _features(read_array(source.read())), fps / settings.fps
    assert settings.persons, "counted when the recipe was fitted to DATA"
    if source.kind == "skeleton":
        array = read_ntu(source.read(), copy_single_person=settings.copy_single_person)
        array = np.pad(array, [(0, 0), (0, max(0, settings.persons - 2)), (0, 0), (0, 0)])
        array = array[:, : settings.persons]
    else:
        array = as_skeletons(read_array(source.read()), persons=settings.persons)
    return array, fps / settings.fps


def _features(array: np.ndarray) -> np.ndarray:
    if array.ndim != 2 or not array.size:
        raise BadSource(f"the array is {array.shape}, but features are T×D. Skeletons need a skeleton recipe")
    array = array.astype(np.float32)
    if not np.isfinite(array).all():
        raise BadSource(f"row {np.argmin(np.isfinite(array).all(axis=1))} holds NaN or infinity")
    return array
