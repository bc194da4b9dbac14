"""Features that the user brings as T×D `.npy` files, and what all extractors of arrays share."""

import math
import threading
from typing import Literal

import numpy as np

from actionrec.errors import BadSource
from actionrec.extract.base import Extractor, StepReader
from actionrec.extract.limits import why_too_long
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.media.skeletons import read_array


class _LastFile(threading.local):
    """What this thread loaded from its latest file, since the rows of a CSV are often segments of one."""

    def __init__(self) -> None:
        self.file: object = None
        self.arrays: dict[Extractor, np.ndarray] = {}


_last = _LastFile()


class ArrayExtractor(Extractor):
    """Loads a whole file as an array, and gives each step the latest row so far."""

    def load(self, source: Source) -> np.ndarray:
        """The file's rows, with time first."""
        raise NotImplementedError

    def source_fps(self, source: Source) -> float:
        return source.fps or self.fps

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        array, rows_per_step = self._loaded(source)

        def read(step: int) -> np.ndarray | None:
            index = int(step * rows_per_step + 1e-6)
            return array[index] if index < len(array) else None

        return read

    def step_count(self, source: Source) -> int:
        array, rows_per_step = self._loaded(source)
        return math.ceil((len(array) - 1e-6) / rows_per_step)

    def _loaded(self, source: Source) -> tuple[np.ndarray, float]:
        if _last.file != (file := (source.path, source.stamp, source.data)):
            _last.file, _last.arrays = file, {}
        if self not in _last.arrays:
            _last.arrays[self] = self.load(source)
        array, fps = _last.arrays[self], self.source_fps(source)
        if reason := why_too_long(len(array) / fps):
            raise BadSource(reason)
        return array, fps / self.fps


class Arrays(ArrayExtractor):
    reads = ("array",)

    kind: Literal["arrays"] = "arrays"

    def load(self, source: Source) -> np.ndarray:
        array = read_array(source.read())
        if array.ndim != 2 or not array.size:
            raise BadSource(
                f"the array is {array.shape}, but features are T×D. Skeletons need a skeleton recipe"
            )
        array = array.astype(np.float32)
        if not np.isfinite(array).all():
            raise BadSource(f"row {np.argmin(np.isfinite(array).all(axis=1))} holds NaN or infinity")
        return array
