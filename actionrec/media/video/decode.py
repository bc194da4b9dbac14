"""Decoding video files."""

import math
import struct
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain

import av

from actionrec.errors import ActionrecError, BadSource, unknown_name
from actionrec.media.gaps import Gaps
from actionrec.media.video.byte_source import PathOrStream
from actionrec.media.video.demux import Demuxer, open_demuxer
from actionrec.media.video.frame import Display, Frame, check_size
from actionrec.media.video.info import VideoInfo
from actionrec.media.video.pictures import Timed, decode_pictures, pictures_from
from actionrec.media.video.structure import damaged

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".m2t", ".m2ts", ".m4v", ".mkv"}
    | {".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogm", ".ogv", ".qt", ".rm", ".rmvb", ".ts"}
    | {".vob", ".webm", ".wmv", ".wtv", ".y4m", ".apng", ".gxf", ".ivf", ".mj2"}
    # Raw streams, and the containers of camcorders, recorders and scientific cameras.
    | {".264", ".265", ".av1", ".avc", ".h263", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg"}
    | {".obu", ".cine", ".dav", ".ifv", ".mod", ".mxg", ".ser", ".tod", ".vro"}
)
"""What a folder of clips is searched for. A file that is named is read whatever its suffix."""
DECODERS = ("pyav", "decord")
MAX_DURATION_SECONDS = 48 * 3600
MAX_PIXEL_ASPECT = 8

_TIE_SECONDS = 1e-6  # parts frames that share a timestamp
_SAME_SECONDS = 1e-5


def decode_video(
    source: PathOrStream, *, start_seconds: float = 0.0, decoder: str = "pyav", info: VideoInfo | None = None
) -> Iterator[Frame]:
    """Yield frames in display order, beginning with the one on screen at `start_seconds`.

    With the `info` from `probe_video` it leaves out the gaps, and may be spared reading all that comes before
    the start. Raises BadSource for bad content, and lets a failed read's own error through.
    """
    if decoder not in DECODERS:
        raise ActionrecError(unknown_name("decoder", decoder, DECODERS))
    with open_demuxer(source, is_damaged=bool(info and info.is_checked)) as demuxer:
        pictures = decode_pictures(demuxer, demuxer.packets())
        origin, picture = first = first_of(pictures)
        display, zero = display_of(demuxer, picture), demuxer.zero_tick(origin)
        if decoder == "decord":
            from actionrec.media.video.decord_video import decord_pictures

            pictures = decord_pictures(demuxer, first)
        elif start_seconds > 0:
            if info:
                demuxer.expect_end(zero + info.duration_seconds / demuxer.tick_seconds)
            ticks = math.floor(min(start_seconds, MAX_DURATION_SECONDS) / demuxer.tick_seconds)
            pictures = pictures_from(demuxer, zero + ticks, origin=origin)
        else:
            pictures = chain([first], pictures)
        frames = _frames(demuxer, pictures, zero, display)
        if info and info.gaps:
            frames = outside_gaps(frames, info.gaps, stop_seconds=info.duration_seconds)
        yield from _from_on_screen(frames, start_seconds)


def outside_gaps(frames: Iterator[Frame], gaps: Gaps, *, stop_seconds: float) -> Iterator[Frame]:
    """The frame before a gap lasts until it. Nothing is read after the last frame before `stop_seconds`."""
    ahead = list(gaps[::-1])
    for frame in frames:
        while ahead and ahead[-1].stop_seconds <= frame.seconds + _SAME_SECONDS:
            ahead.pop()
        if not ahead or frame.seconds < ahead[-1].last_frame_seconds - _SAME_SECONDS:
            yield frame
            continue
        if frame.seconds < ahead[-1].start_seconds - _SAME_SECONDS:
            frame.duration_seconds = ahead[-1].start_seconds - frame.seconds
            yield frame
        if ahead[-1].start_seconds >= stop_seconds:
            return


def first_of(pictures: Iterator[Timed]) -> Timed:
    if first := next(pictures, None):
        return first
    raise no_frames()


def no_frames() -> BadSource:
    return BadSource(
        "The video has no frame that can be decoded: it is truncated or damaged, or keeps its frames in "
        "another file. Export it again."
    )


def too_long() -> BadSource:
    return BadSource(f"The video is longer than the limit of {MAX_DURATION_SECONDS // 3600} hours. Split it.")


def display_of(demuxer: Demuxer, picture: av.VideoFrame) -> Display:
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


def _frames(demuxer: Demuxer, pictures: Iterator[Timed], zero: int, display: Display) -> Iterator[Frame]:
    numerator, denominator = demuxer.tick_seconds.as_integer_ratio()
    previous = -math.inf
    for tick, picture in pictures:
        seconds = (tick - zero) * numerator / denominator
        if seconds < previous and demuxer.is_damaged:
            continue
        if seconds < previous - 1:
            raise damaged(f"its clock goes back from {previous:.2f} to {seconds:.2f} seconds")
        if seconds > MAX_DURATION_SECONDS:
            raise too_long()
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
