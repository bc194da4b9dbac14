"""Features that the user brings as T×D `.npy` files."""

from typing import Literal

import numpy as np

from actionrec.errors import BadSource
from actionrec.extract.base import Extractor, StepReader
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.media.skeletons import read_array


class Arrays(Extractor):
    reads = ("array",)

    kind: Literal["arrays"] = "arrays"

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        array = read_array(source.read())
        if array.ndim != 2 or not array.size:
            raise BadSource(
                f"the array is {array.shape}, but features are T×D. Skeletons need a skeleton recipe"
            )
        array = array.astype(np.float32)
        if not np.isfinite(array).all():
            raise BadSource(f"row {np.argmin(np.isfinite(array).all(axis=1))} holds NaN or infinity")
        return resampled(array, rows_per_step=(source.fps or self.fps) / self.fps)


def resampled(array: np.ndarray, *, rows_per_step: float) -> StepReader:
    def read(step: int) -> np.ndarray | None:
        index = int(step * rows_per_step + 1e-6)  # the latest row so far, never a later one
        return array[index] if index < len(array) else None

    return read
