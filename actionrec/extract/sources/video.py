"""A video file."""

from collections.abc import Iterator

from actionrec.errors import BadSource
from actionrec.extract.limits import why_rate_is_refused
from actionrec.extract.sources.base import Source
from actionrec.media.video.decode import decode_video, probe_video
from actionrec.media.video.frame import Frame


class VideoFile(Source):
    kind, plural = "video", "videos"
    has_clock = has_frames = True

    def seconds(self) -> float:
        if self.probed_seconds:
            return self.probed_seconds
        with self.open() as file:
            info = probe_video(file)
        if reason := why_rate_is_refused(info.fps):
            raise BadSource(reason)
        return info.duration_seconds

    def frames(self, *, start_seconds: float = 0.0, decoder: str = "pyav") -> Iterator[Frame]:
        with self.open() as file:
            yield from decode_video(
                file, start_seconds=start_seconds, decoder=decoder, probed_seconds=self.probed_seconds
            )
