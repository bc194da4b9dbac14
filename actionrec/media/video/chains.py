"""Finds holes and early ends in containers that have no index to check, by their chains of sized units.

Each format's walker starts at the unit that holds a packet, or at byte 0. It yields where every later unit
must begin, and stops at an end mark or at anything that it does not know. Zeros in such a place are a hole,
as an unfinished download leaves. A place past the end means that the file was cut.
"""

from collections import deque
from collections.abc import Callable, Iterator

import av

from actionrec.media.video.byte_source import SourceBytes
from actionrec.media.video.structure import damaged, truncated

_HOLE = bytes(256)
_SECTOR_BYTES = 2324
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF_KEY, _MXF_FOOTER = bytes.fromhex("060e2b34"), bytes.fromhex("020501010d0102010104")


def checked(
    packets: Iterator[av.Packet], data: SourceBytes, *, container: str, frame_ticks: int
) -> Iterator[av.Packet]:
    """The same packets. Only the bytes under a gap in time are walked, and those at either end."""
    places: deque[int] = deque(maxlen=3)  # a parser can hand a packet over after it has read the next
    due = None
    for packet in packets:
        if packet.pos is not None:
            if not places:
                check(data, container=container, start=0, stop=packet.pos)
            places.append(packet.pos)
        if packet.dts is not None:
            if due is not None and packet.dts > due and places:
                check(data, container=container, start=places[0], stop=places[-1])
            due = packet.dts + 1.5 * frame_ticks
        yield packet
    if places:
        check(data, container=container, start=places[-1], stop=data.size)


def check(data: SourceBytes, *, container: str, start: int, stop: int) -> None:
    may_be_padded = container == "mpeg" and stop == data.size  # as discs and recorders end theirs
    for at in WALKERS[container](data, start):
        if at > data.size:
            raise truncated("it ends in the middle of its data")
        if at > stop:
            return
        if not may_be_padded and data.read_at(at, len(_HOLE)) == _HOLE:
            raise damaged(f"frames are missing near byte {at}")


def _number(data: SourceBytes, at: int, count: int) -> int:
    return int.from_bytes(data.read_at(at, count), "little")


def _asf(data: SourceBytes, at: int) -> Iterator[int]:
    """Packets of one size fill the object that follows the header. A live stream leaves that empty."""
    header_bytes = _number(data, 16, 8)
    properties = data.read_at(0, header_bytes).find(_ASF_PROPERTIES)
    is_live, packet_bytes = _number(data, properties + 88, 4) & 1, _number(data, properties + 92, 4)
    if properties > 0 and packet_bytes and not is_live:
        stop = header_bytes + _number(data, header_bytes + 16, 8)
        yield from range(at or header_bytes + 50, stop, packet_bytes)
        if stop > data.size:
            yield stop


def _avi(data: SourceBytes, at: int) -> Iterator[int]:
    at -= 8  # to the packet's header
    while (name := data.read_at(at, 4)).isalnum() and name != b"idx1":
        size = 4 if name in (b"RIFF", b"LIST") else _number(data, at + 4, 4)
        yield min(at := at + 8 + size + size % 2, data.size)  # its RIFF chunk says whether it is short


def _flv(data: SourceBytes, at: int) -> Iterator[int]:
    at = at or 13
    while (head := data.read_at(at, 4)) and head[0] in (8, 9, 18):  # sound, pictures or a script
        at += 11 + int.from_bytes(head[1:])
        yield at  # a copy of the tag's size follows it, which zeros after a whole file leave alone
        at += 4


def _gif(data: SourceBytes, at: int) -> Iterator[int]:
    def colours(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = at or 13 + colours(_number(data, 10, 1))
    while (mark := data.read_at(at, 1)) in (b"!", b","):  # an extension or a picture
        at += 2 if mark == b"!" else 11 + colours(_number(data, at + 9, 1))
        while size := _number(data, at, 1):
            at += 1 + size
        yield (at := at + 1)


def _mpeg(data: SourceBytes, at: int) -> Iterator[int]:
    while len(head := data.read_at(at, 14)) >= 6 and head[:2] == b"\0\0":
        if head[2] != 1 or head[3] < 0xBA:
            return
        elif head[3] == 0xBA:  # a pack's header, of MPEG-2 or MPEG-1
            at += 14 + (head[-1] & 7) if head[4] >> 6 else 12
        else:
            at += 6 + int.from_bytes(head[4:6])
        # A Video CD pads with zeros: the last 20 bytes of a sector, or all of it.
        while (rest := _SECTOR_BYTES - at % _SECTOR_BYTES) in (20, _SECTOR_BYTES):
            if data.read_at(at, rest) != bytes(rest):
                break
            at += rest
        yield at


def _mxf(data: SourceBytes, at: int) -> Iterator[int]:
    while len(head := data.read_at(at, 25)) > 16 and head[:4] == _MXF_KEY and head[4:14] != _MXF_FOOTER:
        digits = head[16] - 0x80
        yield (at := at + 17 + (digits + int.from_bytes(head[17 : 17 + digits]) if digits > 0 else head[16]))


def _ogg(data: SourceBytes, at: int) -> Iterator[int]:
    while len(head := data.read_at(at, 27 + 255)) > 26 and head[:4] == b"OggS":
        at += 27 + head[26] + sum(head[27 : 27 + head[26]])
        if head[5] & 4 and at <= data.size and data.read_at(at, 4) != b"OggS":  # the last stream has ended
            return
        yield at


WALKERS: dict[str, Callable[[SourceBytes, int], Iterator[int]]] = {
    "asf": _asf,
    "avi": _avi,
    "flv": _flv,
    "gif": _gif,
    "mpeg": _mpeg,
    "mxf": _mxf,
    "ogg": _ogg,
}
