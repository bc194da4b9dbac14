"""A video file, or a multi-page TIFF."""

from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO, Self

from actionrec.errors import BadSource
from actionrec.extract import watchdog
from actionrec.extract.limits import why_rate_is_refused
from actionrec.extract.sources.pictures import PictureSource
from actionrec.media.video.decode import decode_video, outside_gaps
from actionrec.media.video.frame import Frame
from actionrec.media.video.images import TIFF_SIGNATURES, Images, tiff_pages
from actionrec.media.video.info import VideoInfo
from actionrec.media.video.probe import probe_video


class VideoFile(PictureSource):
    kind, plural = "video", "videos"
    has_clock = True

    def at_rate(self, fps: float | None) -> Self:
        """A rate that the header has too changes nothing, not even its name in the store."""
        return replace(self, fps=None if self.probed and self.probed.scale_for(fps) == 1 else fps)

    def probe(self, *, thorough: bool) -> VideoInfo:
        with self.open() as file:
            if stack := _stack(file):
                return stack.probe(thorough=thorough, progress=watchdog.beat)
            info = probe_video(file, thorough=thorough, progress=watchdog.beat)
        if reason := why_rate_is_refused(info.fps):
            raise BadSource(reason)
        return info

    def decode(self, info: VideoInfo, *, start_seconds: float, decoder: str) -> Iterator[Frame]:
        scale = self.scale
        with self.open() as file:
            if info.is_stack and (stack := _stack(file)):
                frames = stack.frames(info, fps=info.fps, start_seconds=start_seconds / scale)
                frames = outside_gaps(frames, info.gaps, stop_seconds=info.duration_seconds)
            else:
                frames = decode_video(file, start_seconds=start_seconds / scale, decoder=decoder, info=info)
            for frame in frames:
                frame.seconds *= scale
                frame.duration_seconds *= scale
                yield frame


def _stack(file: BinaryIO) -> Images | None:
    if file.read(4) not in TIFF_SIGNATURES:
        return None
    if len(pages := tiff_pages(file, "the TIFF file")) == 1:
        raise BadSource("The file is one picture, not a video. For frames, name their folder.")
    return Images(pages, range(len(pages)))
