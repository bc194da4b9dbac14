"""`read_video`: frames as every extractor sees them."""

import os
from collections.abc import Iterator

import numpy as np

from actionrec.errors import BadSource
from actionrec.extract.sources import find_source
from actionrec.fs import files


def read_video(path: str | os.PathLike[str], *, decoder: str = "pyav") -> Iterator[tuple[float, np.ndarray]]:
    """Yield `(seconds, H×W×3 uint8 RGB)`, upright and in square pixels, with the first frame at 0.

    Args:
        path: A video file, on disk or on S3.
        decoder: `pyav` or `decord`.
    """
    try:
        source = find_source(files.absolute(path))
        source.seconds()  # refuses a truncated file now, and not at its last frame
        for frame in source.frames(decoder=decoder):
            yield frame.seconds, frame.rgb()
    except BadSource as error:
        raise BadSource(f"Cannot read {path}: {error}") from error
