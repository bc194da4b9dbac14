"""Packets to pictures, each with the tick at which it is shown."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import av

from actionrec.errors import Damaged
from actionrec.media.video.demux import Demuxer
from actionrec.media.video.structure import damaged

Timed = tuple[int, av.VideoFrame]

# These give one picture for each packet, so a loss can be counted. Others have packets that show nothing.
_COUNTED_CODECS = ("h264", "hevc")
_MOST_HELD_BACK = 40  # a decoder holds at most 16 pictures for reordering


class _Ledger:
    """The display times of packets that have yet to come out of the decoder."""

    def __init__(self) -> None:
        self.waiting: list[int] = []
        self.latest: int | None = None
        self.is_reordered = self.is_started = False

    def expect(self, packet: av.Packet) -> None:
        if packet.pts is not None and not packet.is_discard:
            self.is_reordered |= self.latest is not None and packet.pts < self.latest
            self.latest = packet.pts
            heapq.heappush(self.waiting, packet.pts)

    def settle(self, pts: int) -> int:
        # Pictures that lead an open GOP need the GOP before it.
        while not self.is_started and self.waiting and self.waiting[0] < pts:
            heapq.heappop(self.waiting)
        self.is_started = True
        # A raw stream copied into a container has its times in decoding order; sorting them mends it.
        due = heapq.heappop(self.waiting) if self.waiting else pts
        if (due < pts and self.is_reordered) or len(self.waiting) > _MOST_HELD_BACK:
            raise damaged("some frames cannot be decoded")
        return due


def decode_pictures(
    demuxer: Demuxer, packets: Iterable[av.Packet], *, on_error: Callable[[], None] = lambda: None
) -> Iterator[Timed]:
    """Raises Damaged at the first sign of damage, unless the demuxer expects it. Then it calls `on_error`."""
    is_counted = demuxer.has_display_times and demuxer.stream.codec_context.name in _COUNTED_CODECS
    ledger = _Ledger() if is_counted and not demuxer.is_damaged else None
    following = 0
    for packet in chain(packets, [None]):
        if ledger and packet is not None:
            ledger.expect(packet)
        try:
            pictures = demuxer.stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            if not demuxer.is_damaged:
                raise damaged(f"a frame cannot be decoded ({error.strerror})") from error
            on_error()
            following += demuxer.ticks_shown(packet) if packet else 0
            continue
        for picture in pictures:
            if picture.is_corrupt and not demuxer.is_damaged:
                raise damaged("a frame has errors")
            tick = demuxer.tick(picture)
            if tick is None or picture.interlaced_frame:  # each field may have a packet
                ledger = None
            tick = following if tick is None else ledger.settle(tick) if ledger else tick
            following = tick + demuxer.ticks_shown(picture)
            yield tick, picture
    if ledger and ledger.is_started and ledger.waiting:
        raise damaged(f"{len(ledger.waiting)} frames cannot be decoded")


def pictures_from(demuxer: Demuxer, tick: int, *, origin: int) -> Iterator[Timed]:
    """Decode from a key frame that is shown at or before `tick`, looking ever further back for one."""
    step = round(4 / demuxer.tick_seconds)
    margin = 0 if demuxer.can_jump else step
    while tick - margin > origin:
        demuxer.stream.codec_context.flush_buffers()
        pictures = decode_pictures(demuxer, demuxer.packets(near=tick - margin))
        try:
            # What precedes the key frame in display order may lean on pictures that were skipped.
            found = next((timed for timed in pictures if timed[0] > tick or timed[1].key_frame), None)
        except Damaged:
            found = None  # if this is damage, it is met again on the way from further back
        if found and origin <= found[0] <= tick and demuxer.tick(found[1]) is not None:
            return chain([found], pictures)
        margin = max(step, 4 * margin)
    return decode_pictures(demuxer, demuxer.packets())
