"""A file's video packets, on one unbroken clock and with none missing."""

import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property

import av
from av.stream import Discard, Disposition

from actionrec.errors import BadSource
from actionrec.media.video import chains, structure
from actionrec.media.video.byte_source import PathOrStream, SourceBytes, open_bytes
from actionrec.media.video.frame import MAX_SIDE_PIXELS, check_size
from actionrec.media.video.structure import damaged, truncated

# Only containers that hold their own pictures, and no protocol by which to reach anything else.
# The audio formats are opened so that the refusal can say what they are.
_OPEN_OPTIONS = {
    "format_whitelist": "mov,avi,matroska,mpegts,mpeg,flv,asf,ogg,gif,mxf,dv,yuv4mpegpipe,wav,mp3,flac,aac",
    "protocol_whitelist": "none",
}
# The margin is for the padding that codecs add.
DECODER_OPTIONS = {"max_pixels": str((MAX_SIDE_PIXELS + 128) ** 2)}
# Recordings in these formats can be cut anywhere and joined end to end, clock and all.
_BROADCAST_FORMATS = ("mpegts", "mpeg")
_CLOCK_JUMP_SECONDS = 10
_FALLBACK_FPS = 25


class Demuxer:
    """The main video stream of a file. Times are in ticks of `tick_seconds`."""

    def __init__(self, data: SourceBytes) -> None:
        self.data = data
        self._open()
        self.format = self.container.format.name.split(",")[0]
        # AVI and ASF time packets in decoding order only; their display times are FFmpeg's guesses.
        self.has_display_times = self.format not in ("avi", "asf")
        assert self.stream.time_base
        self.tick_seconds = Fraction(self.stream.time_base.numerator, self.stream.time_base.denominator)
        self.fps = float(self.stream.guessed_rate or self.stream.average_rate or _FALLBACK_FPS)
        self._frame_ticks = max(1, round(1 / (self.fps * self.tick_seconds)))
        if self.format == "mov":
            structure.check_mp4_index(data)

    def _open(self) -> None:
        self.data.seek(0)
        try:
            self.container = av.open(self.data, "r", options=DECODER_OPTIONS | _OPEN_OPTIONS)
        except av.FFmpegError as error:
            raise structure.why_unreadable(self.data) from error
        streams = self.container.streams
        videos = [stream for stream in streams.video if not stream.disposition & Disposition.attached_pic]
        if not videos and streams.audio:
            raise BadSource("The file holds audio only. Expected a video stream.")
        if not videos:
            raise structure.why_unreadable(self.data)
        best = streams.best("video")
        self.stream = next((stream for stream in videos if stream is best), videos[0])
        for stream in streams:
            if stream is not self.stream:
                stream.discard = Discard.all
        codec = self.stream.codec_context
        if codec is None:
            raise BadSource("The video's codec is not supported. Convert it to H.264.")
        check_size((codec.height, codec.width))
        codec.options = dict(DECODER_OPTIONS)
        codec.thread_count = 1  # files and chunks are decoded side by side instead
        self._is_unread = True

    def tick(self, item: av.Packet | av.VideoFrame) -> int | None:
        """A picture's `dts` is that of the packet which pushed it out: a fixed delay after its own."""
        return item.pts if self.has_display_times else item.dts

    def ticks_shown(self, item: av.Packet | av.VideoFrame) -> int:
        return max(0, item.duration or 0) or self._frame_ticks

    @cached_property
    def can_jump(self) -> bool:
        """Whether packets carry the same times after a jump as they do when read from the start."""
        index = self.stream.index_entries
        if self.format == "avi":
            return len(index) > 0 and index[len(index) - 1].timestamp + 1 >= self.stream.frames > 0
        return self.format in ("mov", "matroska")

    def expect_end(self, tick: float) -> None:
        """Say where a whole pass ends. If a transport stream's own clock ends there too, it has no joins."""
        start, duration = self.stream.start_time, self.stream.duration
        if self.format == "mpegts" and start is not None and duration:
            self.can_jump = abs(start + duration - tick) < self._frame_ticks / 2

    def packets(self, near: int | None = None) -> Iterator[av.Packet]:
        """Yield packets in decoding order, from the start or from a key frame on either side of `near`."""
        jumps = near is not None and self.can_jump
        if near is not None and jumps:
            try:
                self.container.seek(near, stream=self.stream)
            except av.FFmpegError:
                return
        elif not self._is_unread:
            self.container.close()
            self._open()
        self._is_unread = False

        packets = self._read(is_whole=not jumps)
        if self.format == "avi":
            packets = self._by_index(packets) if jumps else packets
        elif self.format in chains.WALKERS:
            packets = chains.checked(packets, self.data, container=self.format, frame_ticks=self._frame_ticks)
        is_broadcast = self.format in _BROADCAST_FORMATS
        is_started = near is None and not is_broadcast
        for packet in self._splice(packets) if is_broadcast else packets:
            if not is_started and packet.is_keyframe:
                is_started = jumps or near is None or (packet.pts or 0) >= near
            if is_started:
                yield packet

    def _read(self, *, is_whole: bool) -> Iterator[av.Packet]:
        last = None
        count = stop = from_byte = 0
        for packet in self.container.demux(self.stream):
            self.data.raise_fault()
            if not packet.size:
                continue
            if packet.is_corrupt and self.format not in _BROADCAST_FORMATS:
                raise truncated("it ends in the middle of a frame")
            if last is None and not is_whole:
                from_byte = packet.pos or 0
            last, count = packet, count + 1
            stop = max(stop, (packet.pts or 0) + self.ticks_shown(packet))
            yield packet
        self.data.raise_fault()
        if last is not None:
            self._check_end(last, from_byte=from_byte, count=count, stop=stop)

    def _check_end(self, last: av.Packet, *, from_byte: int, count: int, stop: int) -> None:
        """Check the `count` packets read since `from_byte`, which reach tick `stop`, against the file."""
        index = self.stream.index_entries
        if self.format == "mov":
            if any(entry.pos + entry.size > self.data.size for entry in index):
                raise truncated("its index lists frames beyond its end")
        elif self.format == "avi":
            found = (last.dts or 0) + 1
            if found < self.stream.frames:
                if structure.avi_is_short(self.data):
                    raise truncated(f"it ends after {found} of {self.stream.frames} frames")
                chains.check(self.data, container="avi", start=last.pos or 0, stop=self.data.size)
            # An index entry points at the 8-byte header before its packet.
            listed = sum(entry.size > 0 and entry.pos + 8 >= from_byte for entry in index)
            if count < listed:
                raise damaged(f"{listed - count} of the frames in its index are missing")
        elif self.format == "mpegts":
            structure.check_transport_end(self.data, last_byte=last.pos or 0)
        elif self.format in ("dv", "yuv4mpegpipe"):  # frames of one size, and nothing else
            end = (last.pos or 0) + last.size
            if end > self.data.size or self.data.read_at(end, 5) == b"FRAME":
                raise truncated("it ends in the middle of a frame")
        elif self.format == "matroska":
            is_short = structure.check_matroska(self.data, from_byte=from_byte)
            found_seconds = float(stop * self.tick_seconds)
            promised_seconds = (self.container.duration or 0) / av.time_base
            if is_short and found_seconds + 0.5 / self.fps < promised_seconds:
                raise truncated(f"it ends after {found_seconds:.2f} of {promised_seconds:.2f} seconds")

    def _by_index(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """After a jump in an AVI, FFmpeg counts any empty chunks before the key frame twice."""
        index, late = self.stream.index_entries, None
        for packet in packets:
            if packet.dts is not None:
                if late is None:
                    entry = index[bisect.bisect(index, packet.pos or 0, key=lambda entry: entry.pos) - 1]
                    late = packet.dts - entry.timestamp
                packet.dts -= late
            yield packet

    def _splice(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Carry the clock across joins, and tell a join from lost data: both get packets flagged."""
        offset = since_flag = 0
        previous, was_flagged = None, False
        for packet in packets:
            since_flag = 0 if packet.is_corrupt else since_flag + 1
            was_flagged = packet.is_corrupt or (was_flagged and since_flag <= 3)
            if packet.dts is not None and packet.pts is not None:
                if previous is not None:
                    step = packet.dts + offset - previous
                    nominal = self.ticks_shown(packet)
                    if step < 0 or step * self.tick_seconds > _CLOCK_JUMP_SECONDS:
                        offset += nominal - step
                    elif was_flagged and step > 1.5 * nominal:
                        raise damaged(f"frames are missing near byte {packet.pos}")
                packet.pts += offset
                packet.dts = previous = packet.dts + offset
            yield packet


@contextmanager
def open_demuxer(source: PathOrStream) -> Iterator[Demuxer]:
    with open_bytes(source) as data:
        demuxer = Demuxer(data)
        try:
            yield demuxer
        finally:
            demuxer.container.close()
