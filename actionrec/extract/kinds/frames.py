"""Frames, as JPEG."""

from typing import Literal, Self

from pydantic import Field

from actionrec.extract.base import Extractor, StepReader
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.media.video.frame import fit_short_side
from actionrec.recipe.inputs import Side

DEMO_FPS = 12


class Frames(Extractor):
    gives = "frames"

    kind: Literal["frames"] = "frames"
    short_side: Side = 256
    """Larger videos are scaled down to this. Smaller ones are kept as they are."""
    quality: int = Field(90, ge=1, le=100)
    """JPEG quality."""

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        return lambda step: self.picture(playhead, step / self.fps)

    def picture(self, playhead: Playhead, seconds: float) -> bytes | None:
        frame = playhead.at(seconds)
        if frame is None:
            return None
        return frame.jpeg(fit_short_side(frame.size, self.short_side), quality=self.quality)

    @property
    def step_cost(self) -> float:
        return 0.0003 * (self.short_side / 256) ** 2

    def for_counting(self) -> Extractor:
        return Frames(fps=self.fps, short_side=8)

    def for_demo(self, *, side: int) -> Self:
        return self.model_copy(update={"fps": max(self.fps, DEMO_FPS)})
