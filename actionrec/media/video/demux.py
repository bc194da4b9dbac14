"""A file's video packets, on one clock that never goes back."""

import bisect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cached_property

import av
from av.stream import Discard, Disposition

from actionrec.errors import BadSource
from actionrec.media.video import structure
from actionrec.media.video.byte_source import PathOrStream, SourceBytes, open_bytes
from actionrec.media.video.frame import MAX_SIDE_PIXELS, check_size
from actionrec.media.video.info import DEFAULT_FPS

# Formats that name other files or addresses, draw text, or hold one picture. Raw MJPEG can pass for a JPEG.
_REFUSED_FORMATS = {
    *("concat", "hls", "dash", "webm_dash_manifest", "imf", "image2", "image2pipe", "vobsub", "lavfi"),
    *("avisynth", "vapoursynth", "sdp", "rtp", "rtsp", "sap", "tty", "bin", "xbin", "adf", "idf"),
    *("ico", "jpeg_mpf", *(name for name in av.formats_available if name.endswith("_pipe"))),
} - {"jpeg_pipe"}
# There is no protocol by which any format could reach anything but the file itself.
_OPEN_OPTIONS = {
    "format_whitelist": ",".join(sorted(av.formats_available - _REFUSED_FORMATS)),
    "protocol_whitelist": "none",
}
# The margin is for the padding that codecs add.
DECODER_OPTIONS = {"max_pixels": str((MAX_SIDE_PIXELS + 128) ** 2)}
# Recordings in these formats can be cut anywhere and joined end to end, clock and all.
_BROADCAST_FORMATS = ("mpegts", "mpeg")
# In these a frame's time is the sum of the durations before it, so it is not known after a hole.
_COUNTED_FORMATS = ("gif", "apng", "dv", "yuv4mpegpipe", "mxf")


class Demuxer:
    """The main video stream of a file. Times are in ticks of `tick_seconds`."""

    def __init__(self, data: SourceBytes, *, is_damaged: bool = False) -> None:
        """`is_damaged` makes reading and decoding go on past damage, which is then the caller's to avoid."""
        self.data, self.is_damaged = data, is_damaged
        self.ends_in_a_frame = False
        """Set by a pass that found the last packet incomplete, and left it out."""
        self._first_dts: int | None = None
        self._open()
        self.format = self.container.format.name.split(",")[0]
        # These time packets in decoding order only, or by an index at their end, so FFmpeg has to guess.
        self.has_display_times = self.format not in ("avi", "asf", "mxf")
        assert self.stream.time_base
        self.tick_seconds = Fraction(self.stream.time_base.numerator, self.stream.time_base.denominator)
        self.fps = float(self.stream.guessed_rate or self.stream.average_rate or DEFAULT_FPS)
        self._frame_ticks = max(1, round(1 / (self.fps * self.tick_seconds)))
        self._start_tick = None
        if (start := self.container.start_time) is not None:
            self._start_tick = round(Fraction(start, av.time_base) / self.tick_seconds)
        is_raw = self.container.format.flags & av.format.Flags.no_timestamps.value
        self.keeps_time = (
            self.can_jump if self.format == "avi" else not (is_raw or self.format in _COUNTED_FORMATS)
        )
        """Whether the packets after a hole still have their own times."""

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

    def zero_tick(self, first: int) -> int:
        """Where the file's clock starts, given the first picture's tick: with its earliest stream.

        Sound that leads by less than a frame, or only before zero, is a codec's doing and does not count.
        """
        begins = first if self.has_display_times else self._first_dts
        if begins is None or self._start_tick is None or begins == 0:
            return first
        late = begins - self._start_tick
        return first - late if late > 0.99 * self._frame_ticks else first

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
        if self.format == "mpegts" and start is not None and duration and not self.is_damaged:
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

        packets = self._read()
        if self.format == "avi" and (jumps or (self.is_damaged and self.can_jump)):
            packets = self._by_index(packets)
        is_broadcast = self.format in _BROADCAST_FORMATS
        is_started = near is None and not is_broadcast
        for packet in self._splice(packets) if is_broadcast else packets:
            if not is_started and packet.is_keyframe:
                is_started = jumps or near is None or (packet.pts or 0) >= near
            if is_started:
                yield packet

    def _read(self) -> Iterator[av.Packet]:
        try:
            for packet in self.container.demux(self.stream):
                self.data.raise_fault()
                if not packet.size:
                    continue
                if packet.is_corrupt and self.format not in _BROADCAST_FORMATS:
                    self.ends_in_a_frame = True
                    break
                if self._first_dts is None:
                    self._first_dts = packet.dts
                yield packet
        except av.FFmpegError:
            self.ends_in_a_frame = True
        self.data.raise_fault()

    def bytes_of_other_streams(self) -> list[int]:
        """For each video packet, how many bytes of sound and the like come before it."""
        self.container.close()
        self._open()
        self._is_unread = False
        for stream in self.container.streams:
            stream.discard = Discard.default
        totals: list[int] = []
        total = 0
        with suppress(av.FFmpegError):
            for packet in self.container.demux():
                if packet.stream_index != self.stream.index:
                    total += packet.size
                elif packet.size and (totals or packet.is_keyframe or self.format not in _BROADCAST_FORMATS):
                    totals.append(total)
        return totals

    def _by_index(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """FFmpeg times an AVI's packets by counting them, which goes wrong after a jump or a hole."""
        index, late = self.stream.index_entries, None
        for packet in packets:
            if packet.dts is not None:
                if late is None or self.is_damaged:
                    entry = index[bisect.bisect(index, packet.pos or 0, key=lambda entry: entry.pos) - 1]
                    late = packet.dts - entry.timestamp
                packet.dts -= late
            yield packet

    def _splice(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Carry the clock across the joins at which it goes back."""
        offset, previous = 0, None
        for packet in packets:
            if packet.dts is not None and packet.pts is not None:
                if previous is not None and (step := packet.dts + offset - previous) < 0:
                    offset += self.ticks_shown(packet) - step
                packet.pts += offset
                packet.dts = previous = packet.dts + offset
            yield packet


@contextmanager
def open_demuxer(source: PathOrStream, *, is_damaged: bool = False) -> Iterator[Demuxer]:
    with open_bytes(source) as data:
        demuxer = Demuxer(data, is_damaged=is_damaged)
        try:
            yield demuxer
        finally:
            demuxer.container.close()
