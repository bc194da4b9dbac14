"""What a probe finds out about footage, and the rule that finds its gaps from its pictures' times."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from actionrec.media.gaps import LATE, PAUSED, Gap
from actionrec.media.video.frame import Size

DEFAULT_FPS = 25.0
"""The rate of footage that states none."""
PAUSE_SECONDS, PAUSE_INTERVALS = 0.5, 5
"""A wait for the next picture is a pause if it is longer than both: seconds, and the intervals around it."""
_NEIGHBOURS = 5


class VideoInfo(NamedTuple):
    duration_seconds: float
    """Until the last readable picture ends. Only a gap can lie after that."""
    size: Size
    """As `Frame.size`."""
    fps: float
    """The average outside gaps, if the rate varies."""
    frame_seconds: float
    """How long a frame usually lasts."""
    gaps: tuple[Gap, ...] = ()
    levels: tuple[int, int] | None = None
    """The values that become black and white, in deep pictures that use little of their range."""
    is_checked: bool = False
    """Whether every picture was decoded, so that the gaps hold all the damage that a decoder can find."""
    is_stack: bool = False
    """Whether it is a series of images."""

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> "VideoInfo":
        seconds, size, fps, frame_seconds, gaps, levels, *flags = values
        gaps = tuple(Gap(*each) for each in gaps)
        return cls(seconds, tuple(size), fps, frame_seconds, gaps, levels and tuple(levels), *flags)

    def scale_for(self, fps: float | None) -> float:
        """What its times are multiplied by, if it was really filmed at `fps`."""
        scale = 1 / (fps * self.frame_seconds) if fps else 1.0
        return 1.0 if abs(scale - 1) < 2e-4 else scale  # 23.976 and 23.98 mean the same rate


def find_gaps(times: np.ndarray, stop: float, *, frame_seconds: float, lost: dict[int, str]) -> list[Gap]:
    """The gaps up to `stop` among pictures that appear at the ascending `times`.

    `lost` names the pictures after which some are known to be missing, with the cause. -1 is the start.
    """
    waits = np.diff(times, append=stop)
    gaps = [Gap(0.0, float(times[0]), 0.0, lost.get(-1, LATE))] if times[0] > 0 else []
    long = np.flatnonzero(waits > max(PAUSE_SECONDS, PAUSE_INTERVALS * waits.min())).tolist()
    for index in sorted({*long, *lost} - {-1}):
        wait, shown = float(waits[index]), frame_seconds
        if index not in lost:
            sides = waits[max(0, index - _NEIGHBOURS) : index], waits[index + 1 : -1][:_NEIGHBOURS]
            paces = [sorted(side.tolist())[(len(side) - 1) // 2] for side in sides if len(side)]
            if not paces or wait <= PAUSE_INTERVALS * max(paces):  # a slow rate, and a steady one
                continue
            shown = max(paces[0], frame_seconds)
        if wait > 1.5 * shown:
            last = float(times[index])
            until = float(times[index + 1]) if index + 1 < len(times) else stop
            gaps.append(Gap(last + shown, until, last, lost.get(index, PAUSED)))
    return gaps
