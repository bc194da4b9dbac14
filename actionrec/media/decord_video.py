"""Decoding with decord, which returns wrong frames without a word for some files.

So it reads in order only, its frames must match the container's packets in number and time, and each key
frame must match PyAV's picture of it.
"""

import shutil
from collections.abc import Iterator
from itertools import pairwise
from tempfile import NamedTemporaryFile

import av
import cv2
import decord
import numpy as np

from actionrec.errors import BadSource
from actionrec.media.demux import Demuxer
from actionrec.media.pictures import Timed

_MOST_PIXEL_ERROR = 4  # mean, of 255: the two libraries round colours differently


def _refusal(reason: str) -> BadSource:
    return BadSource(f"decord cannot be trusted with this video: {reason}. Use data.decoder=pyav.")


def decord_pictures(demuxer: Demuxer, first: Timed) -> Iterator[Timed]:
    """Yield every picture as it is stored, given the first as PyAV decodes it."""
    ticks = _display_ticks(demuxer, origin=first[0])
    quarter_turns = round(first[1].rotation / 90)
    # decord would hold a file object in memory, and would read meaning into a path's name.
    with NamedTemporaryFile() as copy:
        demuxer.data.seek(0)
        shutil.copyfileobj(demuxer.data, copy)
        demuxer.data.raise_fault()
        copy.flush()
        keys = _key_pictures(demuxer)
        key = next(keys, None)
        try:
            reader = decord.VideoReader(copy.name, num_threads=1, fault_tol=1e-9)
            _check_times(reader, ticks, demuxer)
            for tick, following in pairwise([*ticks, None]):
                # decord turns pictures upright, but knows nothing of mirroring.
                pixels = np.ascontiguousarray(np.rot90(reader.next().asnumpy(), -quarter_turns))
                if key and key[0] == tick:
                    _check_pixels(pixels, key[1])
                    key = next(keys, None)
                picture = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
                picture.duration = following - tick if following else 0
                yield tick, picture
        except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration) as error:
            raise _refusal("it fails to decode some frames") from error


def _display_ticks(demuxer: Demuxer, *, origin: int) -> list[int]:
    if demuxer.format not in ("mov", "avi", "matroska"):
        raise _refusal(f"it loses frames in {demuxer.format} files")
    if not demuxer.has_display_times and demuxer.stream.codec_context.has_b_frames:
        raise _refusal("it misplaces the B-frames of an AVI")
    ticks = []
    for packet in demuxer.packets():
        if packet.is_discard:
            raise _refusal("it repeats frames where an edit list hides some")
        ticks.append(_tick(demuxer, packet))
    ticks.sort()
    if ticks[0] != origin:
        raise _refusal("its first packets show nothing")
    return ticks


def _tick(demuxer: Demuxer, packet: av.Packet) -> int:
    tick = demuxer.tick(packet)
    if tick is None:
        raise _refusal("a frame has no time")
    return tick


def _key_pictures(demuxer: Demuxer) -> Iterator[Timed]:
    for packet in demuxer.packets():
        if packet.is_keyframe:
            codec = demuxer.stream.codec_context
            codec.flush_buffers()
            for picture in codec.decode(packet) + codec.decode(None):
                yield _tick(demuxer, packet), picture


def _check_times(reader: decord.VideoReader, ticks: list[int], demuxer: Demuxer) -> None:
    if len(reader) != len(ticks):
        raise _refusal(f"it finds {len(reader)} frames in {len(ticks)} packets")
    theirs = reader.get_frame_timestamp(range(len(ticks)))[:, 0]
    ours = (np.array(ticks) - ticks[0]) * float(demuxer.tick_seconds)
    if not np.allclose(theirs - theirs[0], ours, atol=1e-3):
        raise _refusal("its frame times differ from the container's")


def _check_pixels(pixels: np.ndarray, picture: av.VideoFrame) -> None:
    expected = picture.to_ndarray(format="rgb24", src_color_range=picture.color_range, threads=1)
    if pixels.shape != expected.shape or cv2.absdiff(pixels, expected).mean() > _MOST_PIXEL_ERROR:
        raise _refusal("its key frames differ from the stream's")
