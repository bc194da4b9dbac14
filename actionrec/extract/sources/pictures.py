"""What videos and folders of frames share: a probe, a clock, gaps and a range of levels."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Self

from actionrec.extract.sources.base import Source
from actionrec.fs.formats import fingerprint
from actionrec.media.gaps import Gap
from actionrec.media.video.frame import Frame
from actionrec.media.video.info import VideoInfo
from actionrec.media.video.levels import levelled


class PictureSource(Source):
    has_frames = True

    def probe(self, *, thorough: bool) -> VideoInfo:
        """Measure it on its own clock."""
        raise NotImplementedError

    def decode(self, info: VideoInfo, *, start_seconds: float, decoder: str) -> Iterator[Frame]:
        """The frames outside its gaps, timed by the rate that was given, if any."""
        raise NotImplementedError

    def examined(self, *, thorough: bool = False) -> Self:
        if self.probed and (self.probed.is_checked or not thorough):
            return self
        return replace(
            self, probed=_probed(replace(self, fps=None, probed=None, skipped_seconds=0), thorough)
        )

    @property
    def info(self) -> VideoInfo:
        info = self.examined().probed
        assert info
        return info

    @property
    def scale(self) -> float:
        """What the times of its own clock are multiplied by."""
        return self.info.scale_for(self.fps)

    @property
    def gaps(self) -> list[Gap]:
        return [gap.moved(scale=self.scale, earlier=self.skipped_seconds) for gap in self.info.gaps]

    @property
    def frame_seconds(self) -> float:
        return self.info.frame_seconds * self.scale

    def seconds(self) -> float:
        return self.info.duration_seconds * self.scale - self.skipped_seconds

    def mark(self) -> str:
        info = self.info
        rules = [info.gaps, info.levels, info.is_checked]
        return fingerprint(rules)[:12] if any(rules) else ""

    def frames(self, *, start_seconds: float = 0.0, decoder: str = "pyav") -> Iterator[Frame]:
        info = self.info
        frames = self.decode(info, start_seconds=start_seconds + self.skipped_seconds, decoder=decoder)
        with closing(frames):  # type: ignore[type-var]
            for frame in frames:
                frame.seconds -= self.skipped_seconds
                if info.levels:
                    frame.picture = functools.cache(functools.partial(levelled, frame.picture, info.levels))
                yield frame


@functools.lru_cache(2)  # the rows of a CSV are often segments of one long video
def _probed(source: PictureSource, thorough: bool) -> VideoInfo:
    return source.probe(thorough=thorough)
