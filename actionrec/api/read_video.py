"""`read_video`: frames as every extractor sees them."""

import math
import os
from collections.abc import Iterator

import numpy as np

from actionrec.errors import BadSource, Damaged
from actionrec.extract.limits import why_rate_is_refused
from actionrec.extract.sources import find_source
from actionrec.fs import files
from actionrec.media.gaps import note_gaps


def read_video(
    path: str | os.PathLike[str], *, decoder: str = "pyav", fps: float | None = None
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield `(seconds, H×W×3 uint8 RGB)`, upright and in square pixels, on the file's own clock.

    Stretches with no readable picture are left out, and named in a note.

    Args:
        path: A video file, a multi-page TIFF or a folder of frames, on disk or on S3.
        decoder: `pyav` or `decord`.
        fps: The rate at which it was filmed. It wins over a video's header.
    """
    try:
        if fps is not None and (reason := why_rate_is_refused(fps)):
            raise BadSource(reason)
        source, latest = find_source(files.absolute(path)).at_rate(fps), -math.inf
        for thorough in (False, True):  # the second pass goes on after damage that only decoding shows
            source = source.examined(thorough=thorough)
            note_gaps({str(path): source.gaps})
            try:
                for frame in source.frames(start_seconds=max(0, latest), decoder=decoder):
                    if frame.seconds > latest:
                        yield frame.seconds, frame.rgb()
                        latest = frame.seconds
                return
            except Damaged:
                if source.probed and source.probed.is_checked:
                    raise
    except BadSource as error:
        raise BadSource(f"Cannot read {path}: {error}") from error
