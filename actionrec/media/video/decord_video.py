"""Decoding with decord, which returns wrong frames without a word for some files.

So it reads in order only, its frames must match the container's packets in number and time, and each key
frame must match PyAV's picture of it. An AVI's packets say neither whether nor when they are shown, so
there PyAV decodes alongside and checks every frame.
"""

import os
import shutil
from collections.abc import Iterator
from itertools import pairwise
from tempfile import NamedTemporaryFile

import av
import cv2
import numpy as np

from actionrec.errors import BadSource
from actionrec.media.video.demux import Demuxer
from actionrec.media.video.pictures import Timed, decode_pictures

_path = os.environ["PATH"]
import decord  # noqa: E402

os.environ["PATH"] = _path  # decord adds its own folder, which it needs only while it loads

# When a frame is shown and for how many ticks, and its true picture if that is known.
_Expected = tuple[int, int, av.VideoFrame | None]

_MOST_LUMA_ERROR = 8  # of 255, over any 8×8 patch: the two libraries round colours differently


def _refusal(reason: str) -> BadSource:
    return BadSource(f"decord cannot be trusted with this video: {reason}. Use data.decoder=pyav.")


def decord_pictures(demuxer: Demuxer, first: Timed) -> Iterator[Timed]:
    """Yield every picture as it is stored, given the first as PyAV decodes it."""
    if demuxer.format not in ("mov", "avi", "matroska"):
        raise _refusal(f"it loses frames in {demuxer.format} files")
    origin, quarter_turns = first[0], round(first[1].rotation / 90)
    # decord would hold a file object in memory, and would read meaning into a path's name.
    with NamedTemporaryFile() as copy:
        demuxer.data.seek(0)
        shutil.copyfileobj(demuxer.data, copy)
        demuxer.data.raise_fault()
        copy.flush()
        try:
            reader = decord.VideoReader(copy.name, num_threads=1, fault_tol=1e-9)
            plan = (
                _by_packets(demuxer, reader, origin) if demuxer.has_display_times else _by_decoding(demuxer)
            )
            for tick, duration, truth in plan:
                # decord turns pictures upright, but knows nothing of mirroring.
                pixels = np.ascontiguousarray(np.rot90(reader.next().asnumpy(), -quarter_turns))
                if truth is not None:
                    _check_pixels(pixels, truth)
                picture = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
                picture.duration, picture.color_trc = duration, first[1].color_trc
                yield tick, picture
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
            raise _refusal("it fails to decode some frames") from error


def _by_decoding(demuxer: Demuxer) -> Iterator[_Expected]:
    for tick, picture in decode_pictures(demuxer, demuxer.packets()):
        yield tick, picture.duration, picture


def _by_packets(demuxer: Demuxer, reader: decord.VideoReader, origin: int) -> Iterator[_Expected]:
    ticks = []
    for packet in demuxer.packets():
        if packet.is_discard or packet.pts is None:
            raise _refusal("it repeats frames where an edit list hides some")
        ticks.append(packet.pts)
    ticks.sort()
    if len(reader) != len(ticks) or ticks[0] != origin:
        raise _refusal("its frames do not match the container's packets")
    seconds = reader.get_frame_timestamp(range(len(ticks)))[:, 0]
    if not np.allclose(
        seconds - seconds[0], (np.array(ticks) - origin) * float(demuxer.tick_seconds), atol=1e-3
    ):
        raise _refusal("its frame times differ from the container's")

    keys = _key_pictures(demuxer)
    key = next(keys, None)
    for tick, following in pairwise(ticks + ticks[-1:]):
        is_key = key is not None and key.pts == tick
        yield tick, following - tick, key if is_key else None
        if is_key:
            key = next(keys, None)


def _key_pictures(demuxer: Demuxer) -> Iterator[av.VideoFrame]:
    for packet in demuxer.packets():
        if packet.is_keyframe:
            codec = demuxer.stream.codec_context
            codec.flush_buffers()
            yield from codec.decode(packet) + codec.decode(None)


def _check_pixels(pixels: np.ndarray, truth: av.VideoFrame) -> None:
    expected = truth.to_ndarray(format="rgb24", src_color_range=truth.color_range, threads=1)
    if pixels.shape == expected.shape:
        error = cv2.absdiff(*(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (pixels, expected)))
        if cv2.blur(error, (8, 8)).max() <= _MOST_LUMA_ERROR:
            return
    raise _refusal("its pictures differ from the stream's")
