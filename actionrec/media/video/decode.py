"""Probing and decoding video files."""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import av

from actionrec.errors import ActionrecError, BadSource, unknown_name
from actionrec.media.video.byte_source import PathOrStream
from actionrec.media.video.demux import Demuxer, open_demuxer
from actionrec.media.video.frame import Display, Frame, Size, check_size
from actionrec.media.video.pictures import Timed, decode_pictures, pictures_from
from actionrec.media.video.structure import damaged

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
DECODERS = ("pyav", "decord")
MAX_DURATION_SECONDS = 48 * 3600
MAX_PIXEL_ASPECT = 8

_TIE_SECONDS = 1e-6  # parts frames that share a timestamp


@dataclass(frozen=True)
class VideoInfo:
    duration_seconds: float  # from the first frame's start to the last frame's end
    size: Size  # as `Frame.size`
    fps: float  # the average, if the rate varies


def probe_video(source: PathOrStream) -> VideoInfo:
    """Measure a video from its packets and first frame. Raise BadSource if it is unusable."""
    with open_demuxer(source) as demuxer:
        spans = _Spans(demuxer)
        packets = map(spans.add, demuxer.packets())
        origin, picture = _first(decode_pictures(demuxer, packets))
        size = _display(demuxer, picture).size
        start = origin if demuxer.has_display_times else spans.start
        if not demuxer.has_display_times and picture.dts is not None:
            # Pictures trail their packets by the decoder's delay. Any further wait was Xvid's empty packets.
            delay = demuxer.stream.codec_context.reorder_depth
            start, spans.count = origin - delay * demuxer.ticks_shown(picture), delay + 1
        for _ in packets:
            pass
        duration_seconds = float((max(spans.stop, start + 1) - start) * demuxer.tick_seconds)
        fps = spans.count / duration_seconds
        return VideoInfo(duration_seconds, size, demuxer.fps if abs(fps / demuxer.fps - 1) < 0.01 else fps)


class _Spans:
    """The ticks that a stream's packets cover."""

    def __init__(self, demuxer: Demuxer) -> None:
        self.demuxer = demuxer
        self.count = self.start = self.latest = self.stop = 0
        self.most_ticks = int(MAX_DURATION_SECONDS / demuxer.tick_seconds)

    def add(self, packet: av.Packet) -> av.Packet:
        if not packet.is_discard:
            tick = self.demuxer.tick(packet)
            tick = self.stop if tick is None else tick
            if not self.count:
                self.start = self.latest = tick
            self.count += 1
            if tick >= self.latest:
                self.latest, self.stop = tick, tick + self.demuxer.ticks_shown(packet)
            if self.stop - self.start > self.most_ticks:
                raise _too_long()
        return packet


def decode_video(
    source: PathOrStream,
    *,
    start_seconds: float = 0.0,
    decoder: str = "pyav",
    probed_seconds: float | None = None,
) -> Iterator[Frame]:
    """Yield frames in display order, beginning with the one on screen at `start_seconds`.

    The duration from `probe_video` can spare reading all that comes before it.
    Raises BadSource for bad content, and lets a failed read's own error through.
    """
    if decoder not in DECODERS:
        raise ActionrecError(unknown_name("decoder", decoder, DECODERS))
    with open_demuxer(source) as demuxer:
        pictures = decode_pictures(demuxer, demuxer.packets())
        origin, picture = first = _first(pictures)
        display = _display(demuxer, picture)
        if decoder == "decord":
            from actionrec.media.video.decord_video import decord_pictures

            pictures = decord_pictures(demuxer, first)
        elif start_seconds > 0:
            if probed_seconds:
                demuxer.expect_end(origin + probed_seconds / demuxer.tick_seconds)
            ticks = math.floor(min(start_seconds, MAX_DURATION_SECONDS) / demuxer.tick_seconds)
            pictures = pictures_from(demuxer, origin + ticks, origin=origin)
        else:
            pictures = chain([first], pictures)
        yield from _from_on_screen(_frames(demuxer, pictures, origin, display), start_seconds)


def _first(pictures: Iterator[Timed]) -> Timed:
    if first := next(pictures, None):
        return first
    raise BadSource(
        "The video has no frame that can be decoded: it is truncated or damaged, or keeps its frames in "
        "another file. Export it again."
    )


def _too_long() -> BadSource:
    return BadSource(f"The video is longer than the limit of {MAX_DURATION_SECONDS // 3600} hours. Split it.")


def _display(demuxer: Demuxer, picture: av.VideoFrame) -> Display:
    aspect = demuxer.stream.sample_aspect_ratio or Fraction(1)
    if max(aspect, 1 / aspect) > MAX_PIXEL_ASPECT:
        raise BadSource(
            f"The video's pixels have an aspect of {aspect.numerator}:{aspect.denominator}, and the limit is "
            f"{MAX_PIXEL_ASPECT}:1 either way. Export it with square pixels."
        )
    size = picture.height, max(1, round(picture.width * aspect))
    check_size(size)
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Display(size)
    # The stored pixel (x, y) is shown at (a·x + c·y, b·x + d·y). Other angles go to the nearest right angle.
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    if abs(b) > abs(a):
        return Display(size[::-1], transpose=True, flip_rows=b < 0, flip_columns=c < 0)
    return Display(size, flip_rows=d < 0, flip_columns=a < 0)


def _frames(demuxer: Demuxer, pictures: Iterator[Timed], origin: int, display: Display) -> Iterator[Frame]:
    numerator, denominator = demuxer.tick_seconds.as_integer_ratio()
    previous = -math.inf
    for tick, picture in pictures:
        seconds = (tick - origin) * numerator / denominator
        if seconds < previous - 1:
            raise damaged(f"its clock goes back from {previous:.2f} to {seconds:.2f} seconds")
        if seconds > MAX_DURATION_SECONDS:
            raise _too_long()
        previous = seconds if seconds > previous else previous + _TIE_SECONDS
        duration_seconds = demuxer.ticks_shown(picture) * numerator / denominator
        yield Frame(previous, duration_seconds, display, _ready(picture))


def _ready(picture: av.VideoFrame) -> Callable[[], av.VideoFrame]:
    return lambda: picture


def _from_on_screen(frames: Iterator[Frame], seconds: float) -> Iterator[Frame]:
    held: list[Frame] = []
    if seconds > 0:
        for frame in frames:
            if frame.seconds > seconds:
                held.append(frame)
                break
            held = [frame]
    yield from chain(held, frames)
