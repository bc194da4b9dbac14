"""Measuring a video: its length, rate and gaps. Only a damaged one is decoded for that."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import av
import numpy as np
from av.video.frame import PictureType

from actionrec.errors import BadSource, Damaged
from actionrec.media.gaps import CUT, DAMAGED, Gap
from actionrec.media.video.byte_source import PathOrStream
from actionrec.media.video.decode import (
    MAX_DURATION_SECONDS,
    decode_video,
    display_of,
    first_of,
    no_frames,
    too_long,
)
from actionrec.media.video.demux import Demuxer, open_demuxer
from actionrec.media.video.info import VideoInfo, find_gaps
from actionrec.media.video.levels import SAMPLED_PICTURES, is_deep, measure_levels
from actionrec.media.video.pictures import decode_pictures
from actionrec.media.video.survey import Survey


def probe_video(
    source: PathOrStream, *, thorough: bool = False, progress: Callable[[], None] = lambda: None
) -> VideoInfo:
    """Measure a video from its packets and first picture. Raise BadSource if none of it is usable.

    If the packets show damage, or with `thorough`, it is decoded to find which pictures are readable.
    """
    if not thorough:
        with suppress(Damaged):
            return _probe(source, None)
    return _probe(source, progress)


def _probe(source: PathOrStream, progress: Callable[[], None] | None) -> VideoInfo:
    """With `progress` it decodes every picture. Without, it raises Damaged if that is called for."""
    with open_demuxer(source, is_damaged=bool(progress)) as demuxer:
        survey = Survey(demuxer)
        packets = survey.watch(demuxer.packets())
        first, picture = first_of(decode_pictures(demuxer, packets))
        for _ in packets:
            pass
        size, zero = display_of(demuxer, picture).size, demuxer.zero_tick(first)
        if demuxer.format in ("mjpeg", "jpeg_pipe") and len(survey.rows) == 1:
            raise BadSource("The file is one picture, not a video. For frames, name their folder.")
        ticks, stop = survey.shown(first, picture)
        if (stop - zero) * demuxer.tick_seconds > MAX_DURATION_SECONDS:
            raise too_long()
        tick_seconds, frame_seconds = float(demuxer.tick_seconds), _frame_seconds(demuxer, ticks)
        seconds = float((stop - zero) * demuxer.tick_seconds)
        breaks, promised = survey.breaks(ticks), survey.promised_seconds(seconds)
        if breaks and not progress:
            raise Damaged("The video has lost data.")
        if promised is not None:  # a picture that is shown after this may wait for one that was cut off
            ticks = ticks[: max(1, np.searchsorted(ticks, survey.last_whole_tick(), "right"))]
        lost: dict[int, str] = {}
        if progress:
            ticks, lost = _readable(demuxer, breaks, last=int(ticks[-1]), progress=progress)
        if promised is not None:
            lost.setdefault(len(ticks) - 1, CUT)
        times = (ticks - zero) * tick_seconds
        if len(times) - 1 in lost:
            seconds = max(seconds, min(promised or 0, MAX_DURATION_SECONDS), times[-1] + 2 * frame_seconds)
        gaps = find_gaps(times, float(seconds), frame_seconds=frame_seconds, lost=lost)
        info = _info(len(times), float(seconds), size, demuxer.fps, frame_seconds, gaps)
        info = info._replace(is_checked=bool(progress))
    if not is_deep(picture):
        return info
    moments = times[np.unique(np.linspace(0, len(times) - 1, SAMPLED_PICTURES, dtype=int))].tolist()
    sampled = (islice(decode_video(source, start_seconds=each + 1e-6, info=info), 1) for each in moments)
    return info._replace(levels=measure_levels(frame.picture() for each in sampled for frame in each))


def _info(
    count: int,
    seconds: float,
    size: tuple[int, int],
    stated_fps: float,
    frame_seconds: float,
    gaps: list[Gap],
) -> VideoInfo:
    fps = count / (seconds - sum(gap.stop_seconds - gap.start_seconds for gap in gaps))
    if gaps and gaps[-1].stop_seconds == seconds:
        seconds = gaps[-1].start_seconds
    fps = stated_fps if abs(fps / stated_fps - 1) < 0.01 else fps
    return VideoInfo(seconds, size, fps, frame_seconds, tuple(gaps))


def _frame_seconds(demuxer: Demuxer, ticks: np.ndarray) -> float:
    """The header's, unless the pictures' own times tell otherwise."""
    waits = np.sort(np.diff(ticks))
    usual = float(waits[(len(waits) - 1) // 2] * demuxer.tick_seconds) if len(waits) else 0
    return usual if usual and abs(usual * demuxer.fps - 1) > 0.1 else 1 / demuxer.fps


def _readable(
    demuxer: Demuxer, breaks: set[int], *, last: int, progress: Callable[[], None]
) -> tuple[np.ndarray, dict[int, str]]:
    """The ticks of the readable pictures up to `last`, and those after which some are lost.

    `breaks` are the packets, by number, before which data is missing. A picture leans on those decoded before
    it, so from the packet before any damage none is trusted until a key frame.
    """
    kept: list[tuple[int, bool]] = []  # each picture's tick, and whether it is a B-frame
    lost: dict[int, str] = {}
    is_broken, key_pts, before_latest, before_previous = False, None, 0, 0

    def distrust(count: int) -> None:
        nonlocal is_broken, key_pts
        if not is_broken:
            del kept[count:]
            while lost and max(lost) >= len(kept):
                lost.popitem()
            lost[len(kept) - 1] = DAMAGED
        is_broken, key_pts = True, None

    def packets() -> Iterator[av.Packet]:
        nonlocal key_pts, before_latest, before_previous
        for number, packet in enumerate(demuxer.packets()):
            progress()
            before_previous, before_latest = before_latest, len(kept)
            if number in breaks:
                distrust(before_previous)
            if is_broken and not demuxer.keeps_time:
                return
            if packet.is_keyframe and not (is_broken and key_pts is not None):
                key_pts = (packet.pts or 0) if demuxer.has_display_times else -np.inf
            yield packet

    for tick, picture in decode_pictures(demuxer, packets(), on_error=lambda: distrust(before_previous)):
        if picture.is_corrupt:
            count, waiting = len(kept), key_pts
            while count and kept[count - 1][1]:  # B-frames are shown before the picture that they lean on
                count -= 1
            distrust(count)
            key_pts = waiting  # the next key frame may be in the decoder already
        elif is_broken and picture.key_frame and key_pts is not None and (picture.pts or 0) >= key_pts:
            is_broken = False
        if not is_broken and tick <= last and (not kept or tick >= kept[-1][0]):
            kept.append((tick, picture.pict_type == PictureType.B))
    if not kept:
        raise no_frames()
    return np.array([tick for tick, _ in kept]), lost
