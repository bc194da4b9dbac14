"""What one pass over a video's packets shows: when its pictures are due, and where data is missing."""

from array import array
from collections.abc import Iterator

import av
import numpy as np

from actionrec.media.video import structure
from actionrec.media.video.demux import Demuxer

_COLUMNS = _TICK, _DTS, _TICKS_SHOWN, _POSITION, _SIZE, _FLAGS = range(6)
_HIDDEN, _CORRUPT = 1, 2
_NEAR_PACKETS = 4  # B-frames and parsers move a packet this far from the time or the bytes that it belongs to
_ZEROS = bytes(256)


class Survey:
    def __init__(self, demuxer: Demuxer) -> None:
        self.demuxer = demuxer
        self._values = array("q")

    def watch(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        demuxer, add, stop = self.demuxer, self._values.extend, 0
        for packet in packets:
            tick, dts, shown, position = (
                demuxer.tick(packet),
                packet.dts,
                demuxer.ticks_shown(packet),
                packet.pos,
            )
            tick = stop if tick is None else tick
            stop = max(stop, tick + shown)
            flags = _HIDDEN * packet.is_discard + _CORRUPT * packet.is_corrupt
            add((tick, tick if dts is None else dts, shown, position or 0, packet.size, flags))
            yield packet

    @property
    def rows(self) -> np.ndarray:
        """One for each packet, in decoding order."""
        return np.frombuffer(self._values, np.int64).reshape(-1, len(_COLUMNS))

    def shown(self, first: int, picture: av.VideoFrame) -> tuple[np.ndarray, int]:
        """The tick of each picture and the tick at which the last one ends, given the first."""
        demuxer, rows = self.demuxer, self.rows
        rows = rows[rows[:, _FLAGS] & _HIDDEN == 0] if (rows[:, _FLAGS] & _HIDDEN == 0).any() else rows
        order = np.argsort(rows[:, _TICK], kind="stable")
        ticks = rows[order, _TICK]
        stop = int(ticks[-1] + rows[order[-1], _TICKS_SHOWN])
        if not demuxer.has_display_times and picture.dts is None:
            ticks, stop = ticks - ticks[0] + first, stop - int(ticks[0]) + first
        elif not demuxer.has_display_times:
            # Pictures trail their packets by the decoder's delay, and the last ones have no packet.
            step, delay = demuxer.ticks_shown(picture), demuxer.stream.codec_context.reorder_depth
            ticks, stop = np.append(ticks, stop + step * np.arange(delay)), stop + step * delay
        return np.append(first, ticks[ticks > first]), max(stop, first + 1)

    def last_whole_tick(self) -> int:
        """In a file that was cut, every picture up to this tick is there."""
        may_be_partial = not self.demuxer.ends_in_a_frame and self.demuxer.format not in (
            "mov",
            "avi",
            "matroska",
        )
        return int(self.rows[: len(self.rows) - may_be_partial or 1, _DTS].max())

    def promised_seconds(self, found: float) -> float | None:
        """How long a file that was cut short should be, or 0 if it does not say. None if it is whole.

        The lengths in headers are too often wrong to accuse a file, so its bytes must show the cut.
        """
        demuxer, data, stream = self.demuxer, self.demuxer.data, self.demuxer.stream
        stated = (demuxer.container.duration or 0) / av.time_base
        if demuxer.format == "avi":
            stated = float(stream.frames * demuxer.tick_seconds)
        is_short, is_cut = found + 0.5 / demuxer.fps < stated, demuxer.ends_in_a_frame
        first_byte, last_byte = self.rows[[0, -1], _POSITION].tolist()
        if demuxer.format == "mov":
            index = stream.index_entries
            last = index[len(index) - 1]
            is_cut |= last.pos + last.size > data.size or structure.mp4_is_cut(data)
        elif demuxer.format == "matroska":
            is_cut |= structure.matroska_is_cut(
                data, first_byte=first_byte, last_byte=last_byte, is_short=is_short
            )
        elif demuxer.format == "mpegts":
            is_cut |= structure.transport_is_cut(data, last_byte=last_byte)
        elif demuxer.format == "avi":
            is_cut |= is_short and structure.avi_is_short(data)
        elif demuxer.format == "mpeg":
            is_cut |= structure.program_is_cut(data)
        elif demuxer.format == "dv":
            is_cut |= last_byte + int(self.rows[-1, _SIZE]) > data.size
        elif demuxer.format == "gif":
            is_cut |= structure.gif_is_cut(data.read_at(last_byte, int(self.rows[-1, _SIZE]) + 1))
        elif (
            demuxer.format == "asf" and data.read_at(max(0, first_byte - len(_ZEROS)), len(_ZEROS)) == _ZEROS
        ):
            raise structure.lost_beginning()
        if (
            demuxer.format != "mov" and found + 0.5 < stated
        ):  # a download that stopped in a file of the full size
            is_cut |= data.read_at(max(0, data.size - len(_ZEROS)), len(_ZEROS)) == _ZEROS
        return stated if is_cut else None

    def breaks(self, ticks: np.ndarray) -> set[int]:
        """The packets, by number, before which data is lost. `ticks` are the pictures'.

        FFmpeg passes over a hole in silence. It shows as a jump in time where bytes were skipped too.
        """
        demuxer, rows = self.demuxer, self.rows
        if demuxer.format == "mov" or len(rows) < 2:  # its index lists even the packets in a hole
            return set()
        if demuxer.format == "avi" and demuxer.keeps_time:
            return self._skipped_entries()
        suspects = np.arange(1, len(rows))
        if demuxer.keeps_time:
            waits = np.diff(ticks)
            jumps = ticks[1:][waits > 1.5 * np.sort(waits)[len(waits) // 2 : len(waits) // 2 + 1]]
            if not len(jumps):
                return set()
            near = np.convolve(np.isin(rows[:, _TICK], jumps), np.ones(2 * _NEAR_PACKETS + 1))
            suspects = np.flatnonzero(near[_NEAR_PACKETS + 1 : -_NEAR_PACKETS]) + 1
        flagged = {int(n) for n in suspects[rows[suspects, _FLAGS] & _CORRUPT > 0]}
        skipped = self._after_skipped_bytes(suspects, np.zeros(len(rows), np.int64))
        if (
            demuxer.format in ("mpegts", "mpeg") or not demuxer.keeps_time
        ):  # where bytes alone would say too little
            return flagged | {n for n in skipped if self._follows_zeros(n)}
        if skipped and len(demuxer.container.streams) > 1:
            skipped = self._after_skipped_bytes(
                suspects, np.array(demuxer.bytes_of_other_streams())[: len(rows)]
            )
        return flagged | skipped

    def _after_skipped_bytes(self, suspects: np.ndarray, other_bytes: np.ndarray) -> set[int]:
        """Those that follow far more bytes outside any packet than the container usually spends."""
        rows = self.rows
        placed = np.flatnonzero(rows[:, _POSITION])
        if len(placed) < 2 or len(other_bytes) != len(rows):
            return set()
        used = np.cumsum(rows[:, _SIZE]) - rows[:, _SIZE] + other_bytes
        spare = np.diff(rows[placed, _POSITION] - used[placed])
        usual = np.sort(spare)[int(0.9 * (len(spare) - 1))]
        allowed = 2 * max(0, usual) + 64 + np.diff(other_bytes[placed]) // 4
        return set(np.intersect1d(placed[1:][spare > allowed], suspects).tolist())

    def _follows_zeros(self, number: int) -> bool:
        previous = self.rows[np.flatnonzero(self.rows[:number, _POSITION])[-1]]
        start = int(previous[_POSITION] + previous[_SIZE])
        skipped = self.demuxer.data.read_at(start, min(int(self.rows[number, _POSITION]) - start, 1 << 20))
        is_padding = self.demuxer.format == "mxf" or b"JUNK" in skipped
        least = {"mpegts": 256, "mpeg": 1100}.get(self.demuxer.format, 32)  # a DVD's menu data has 1,017
        return bytes(least) in skipped and not is_padding

    def _skipped_entries(self) -> set[int]:
        """An entry of an AVI's index points at the 8-byte header before its packet."""
        index, positions = self.demuxer.stream.index_entries, self.rows[:, _POSITION]
        if len(index) <= len(positions):
            return set()
        listed = np.array([entry.pos + 8 for entry in index if entry.size > 0])
        # Those past the last packet count against it, so that a file which ends in a hole is decoded too.
        return set(
            np.searchsorted(positions, np.setdiff1d(listed, positions)).clip(max=len(positions) - 1).tolist()
        )
