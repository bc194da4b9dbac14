"""Ingest's units of work: files to examine, and pieces of files to turn into shards."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from actionrec.errors import BadSource
from actionrec.extract import watchdog
from actionrec.extract.capture import capture
from actionrec.extract.isolation import isolated
from actionrec.extract.sources import Source, changed, fetched_ahead, has_changed
from actionrec.recipe.inputs import Extract, Features, Flow, Frames, Network, Objects
from actionrec.store import file_index
from actionrec.store.file_index import FileFacts
from actionrec.store.table import Extracted, Row, Table

PIECE_SECONDS = 60
"""A longer video is split by time, which bounds memory and spreads one file over many workers."""
SHARD_BYTES = 16 << 20


@dataclass(frozen=True)
class Piece:
    source: Source
    key: str
    """The source's name in the store: its content hash, and its rate if it has no clock."""
    wanted: dict[Table, list[range]]
    cost: float
    """A rough guess at the core-seconds that it takes, for sizing jobs."""


@dataclass
class Batch:
    """Rows on their way into one shard of a table."""

    table: Table
    extracted: list[Extracted] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    size: int = 0
    is_full: bool = False
    """Whether another piece like the last would overfill the shard."""

    @property
    def needs_network(self) -> bool:
        """Whether its rows are still pictures, which say nothing of the shard's size."""
        return isinstance(self.table.settings, Network)

    def add(self, extracted: list[Extracted]) -> None:
        self.extracted += extracted
        if not self.needs_network:
            added = sum(memoryview(row).nbytes for each in extracted for row in each.rows)
            self.size += added
            self.is_full = self.size + added > SHARD_BYTES

    def commit(self) -> None:
        self.table.commit(self.extracted, self.rejected)


def examine(sources: list[Source], *, store: str, timeout_seconds: int) -> dict[str, FileFacts]:
    """Hash and probe files, and remember the results."""
    known, unreadable = {}, {}
    for source in fetched_ahead(sources):
        try:
            known[source.path] = isolated(_examine, source, timeout_seconds=timeout_seconds)
        except BadSource as error:
            known[source.path] = FileFacts(source.stamp, "", None, str(error))
        except (PermissionError, FileNotFoundError) as error:  # not the content's fault, so not remembered
            unreadable[source.path] = FileFacts(source.stamp, "", None, f"cannot be read: {error}")
    file_index.remember(store, known)
    return known | unreadable


def _examine(source: Source) -> FileFacts:
    seconds = source.seconds() if source.kind == "video" else None
    return FileFacts(source.stamp, source.content_hash(), seconds, None)


def cut_pieces(
    source: Source, key: str, wanted: Mapping[Table, list[range]], seconds: float | None
) -> list[Piece]:
    """Split a source's wanted steps by time. The last piece keeps whatever lies past `seconds`."""
    last = math.ceil(seconds / PIECE_SECONDS) - 1 if seconds else 0
    parts: dict[int, dict[Table, list[range]]] = defaultdict(lambda: defaultdict(list))
    for table, ranges in wanted.items():
        per_part = math.ceil(PIECE_SECONDS * table.settings.fps)
        for steps in ranges:
            while steps:
                part = min(steps.start // per_part, last)
                stop = steps.stop if part == last else min(steps.stop, (part + 1) * per_part)
                parts[part][table].append(range(steps.start, stop))
                steps = range(stop, steps.stop)
    return [Piece(source, key, dict(part), _cost(source, part, seconds)) for _, part in sorted(parts.items())]


def _cost(source: Source, wanted: Mapping[Table, list[range]], seconds: float | None) -> float:
    cost = 0.003
    if seconds:
        cost += (0.002 + 3e-8 * source.size / seconds) * min(seconds, PIECE_SECONDS)  # to decode
        for table, ranges in wanted.items():
            stop = math.ceil(seconds * table.settings.fps)
            cost += _step_cost(table.settings) * sum(len(range(r.start, min(r.stop, stop))) for r in ranges)
    return cost


def _step_cost(settings: Extract) -> float:
    match settings:
        case Frames():
            return 0.0003 * (settings.short_side / 256) ** 2
        case Flow():
            return 0.0003 + 0.003 * (settings.short_side / 256) ** 2
        case Features():
            network = 0.04 * math.prod(settings.image.shape) / 224**2
            return network + settings.stack * _step_cost(settings.pictures)
        case Objects():
            return 0.3 * (settings.short_side / 320) ** 2
    return 0.0001


def decode(pieces: list[Piece], *, timeout_seconds: int) -> list[Batch]:
    """Store the pieces' rows, many pieces to a shard. Returns the batches that still need a network."""
    waiting = []
    with ThreadPoolExecutor(1) as writer:  # so that decoding does not wait for the disk or S3
        writing = writer.submit(lambda: None)
        for batch in _batches(pieces, timeout_seconds):
            if batch.needs_network:
                waiting.append(batch)
            else:
                writing.result()
                writing = writer.submit(batch.commit)
                del batch  # or it would outlive its writing, until the next one is full
        writing.result()
    return waiting


def _batches(pieces: list[Piece], timeout_seconds: int) -> Iterator[Batch]:
    batches: dict[Table, Batch] = {}
    for piece, source in zip(pieces, fetched_ahead(each.source for each in pieces), strict=True):
        _add_piece(replace(piece, source=source), batches, timeout_seconds)
        for table in piece.wanted:
            if batches[table].is_full:
                yield batches.pop(table)
    yield from batches.values()


def _add_piece(piece: Piece, batches: dict[Table, Batch], timeout_seconds: int) -> None:
    its_batches = [batches.setdefault(table, Batch(table)) for table in piece.wanted]
    try:
        found = isolated(_decode, piece, timeout_seconds=timeout_seconds)
    except BadSource as error:
        _check_unchanged(piece.source)  # or the new content's fault would be remembered against the old
        for batch in its_batches:
            batch.rejected[piece.key] = str(error)
    else:
        for batch in its_batches:
            batch.add(found[batch.table])


def _decode(piece: Piece) -> dict[Table, list[Extracted]]:
    steps = {table.settings: itertools.chain(*ranges) for table, ranges in piece.wanted.items()}
    rows: dict[Extract, dict[int, Row]] = {settings: {} for settings in steps}
    for settings, step, row in capture(piece.source, steps, decoder=next(iter(piece.wanted)).decoder):
        rows[settings][step] = row
    _check_unchanged(piece.source)
    return {
        table: [Extracted(piece.key, each, _leading(rows[table.settings], each)) for each in ranges]
        for table, ranges in piece.wanted.items()
    }


def _check_unchanged(source: Source) -> None:
    with watchdog.paused():
        if source.data is None and has_changed(source):
            raise changed(source.path)


def _leading(rows: Mapping[int, Row], steps: Iterable[int]) -> list[Row]:
    return [rows[step] for step in itertools.takewhile(rows.__contains__, steps)]
