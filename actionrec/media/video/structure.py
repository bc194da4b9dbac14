"""What a container's own byte counts say about missing data.

FFmpeg passes over early ends in silence, and the durations and frame counts in headers
are too often wrong to accuse a file on their own.
"""

from actionrec.errors import BadSource, Damaged
from actionrec.media.video.byte_source import SourceBytes

_FIRST_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_EBML, _SEGMENT, _CLUSTER, _BLOCK_GROUP, _SIMPLE_BLOCK = 0x1A45DFA3, 0x18538067, 0x1F43B675, 0xA0, 0xA3
_TRANSPORT_PACKET_BYTES, _SYNC_BYTE = (188, 192, 204), 0x47


def truncated(detail: str) -> BadSource:
    return BadSource(f"The file is truncated: {detail}. Copy or export it again.")


def damaged(detail: str) -> Damaged:
    return Damaged(f"The video is damaged: {detail}. Copy or export it again.")


def lost_beginning() -> Damaged:
    """FFmpeg would start the clock at the first frame that is left."""
    return damaged("its first frames are missing, so the times of the rest are not known")


def why_unreadable(data: SourceBytes) -> BadSource:
    """Name the cause for a file that FFmpeg would not open."""
    head = data.read_at(0, 512)
    if not head:
        return BadSource("The file is empty (0 bytes). Copy or export it again.")
    if head[4:8] in _FIRST_MP4_BOXES:
        return truncated("its MP4 index (the moov box) is missing or incomplete")
    if head[8:12] == b"AVI " or int.from_bytes(head[:4]) == _EBML:
        return truncated("its header is incomplete or damaged")
    what = "text" if all(byte >= 32 or byte in b"\t\n\r" for byte in head) else "something else"
    return BadSource(
        f"The file is not a video: it holds {what}. "
        "Expected a self-contained video that FFmpeg reads, such as MP4, AVI or MKV, or a multi-page TIFF."
    )


def mp4_is_cut(data: SourceBytes) -> bool:
    """Whether a file ends inside a fragment or a box that lists frames, or its fragments end in a hole."""
    position, is_fragmented = 0, False
    while len(head := data.read_at(position, 16)) >= 8:
        size = int.from_bytes(head[:4])
        size = int.from_bytes(head[8:]) if size == 1 else size
        is_fragmented |= head[4:8] == b"moof"
        if size < 8:
            return is_fragmented and not any(head[4:8])
        position += size
        if position > data.size:
            return head[4:8] in (b"moov", b"moof") or (head[4:8] == b"mdat" and is_fragmented)
    return False


def avi_is_short(data: SourceBytes) -> bool:
    """Whether the RIFF chunks promise more bytes than there are."""
    position = 0
    while (head := data.read_at(position, 8))[:4] == b"RIFF":
        size = int.from_bytes(head[4:], "little")
        if size == 0xFFFFFFFF:  # written to a pipe, so never filled in
            return False
        position += 8 + size
    return position > data.size


def transport_is_cut(data: SourceBytes, *, last_byte: int) -> bool:
    """Whether a transport stream ends inside a packet. Its last frame starts at `last_byte`."""
    near = data.read_at(max(0, last_byte - 1000), 1200)
    sizes = [n for n in _TRANSPORT_PACKET_BYTES if any(set(near[i::n]) == {_SYNC_BYTE} for i in range(n))]
    lengths = data.size, data.size - last_byte
    return all(length % size for length in lengths for size in sizes or _TRANSPORT_PACKET_BYTES)


def program_is_cut(data: SourceBytes) -> bool:
    """Whether an MPEG program stream's last video packet is longer than what is left of the file."""
    _, found, rest = data.read_at(max(0, data.size - (1 << 16)), 1 << 16).rpartition(b"\0\0\1\xe0")
    return bool(found) and int.from_bytes(rest[:2]) > len(rest) - 2


def gif_is_cut(last_packet: bytes) -> bool:
    """Whether it lacks the end mark, or has a hole before that. Its first 900 bytes may be a palette."""
    hole = last_packet.find(bytes(256), 900)
    return b"\0;" not in (last_packet if hole < 0 else last_packet[:hole])


def matroska_is_cut(data: SourceBytes, *, first_byte: int, last_byte: int, is_short: bool) -> bool:
    """Whether the elements after the last packet break off. The first and last packets are at these bytes.

    `is_short` says that the pictures end before the header's duration.
    """
    position, stop = 0, None
    while position < min(data.size, stop or data.size):
        # An identifier, then a size. In each, the leading zero bits count the bytes that follow.
        head = data.read_at(position, 12).ljust(12, b"\x80")
        id_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[id_bytes].bit_length()
        if id_bytes > 4 or size_bytes > 8:
            if position < first_byte:
                raise lost_beginning()
            return position >= last_byte or (is_short and (stop or 0) > data.size)
        element = int.from_bytes(head[:id_bytes])
        unknown = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
        position += id_bytes + size_bytes
        if element == _SEGMENT:
            stop = None if size in (0, unknown) else position + size
        elif element != _CLUSTER or (
            size != unknown and position + size <= last_byte and position > first_byte
        ):
            position += size
            if position > data.size and element in (_BLOCK_GROUP, _SIMPLE_BLOCK):
                return True
    return is_short and stop is not None and stop > data.size
