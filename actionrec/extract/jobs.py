"""Ingest's units of work: files to examine, and pieces of files to turn into shards."""

import functools
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from actionrec.errors import BadSource
from actionrec.extract import watchdog
from actionrec.extract.base import Capture, NetworkExtractor
from actionrec.extract.capture import capture
from actionrec.extract.isolation import isolated
from actionrec.extract.networks import Networks
from actionrec.extract.sources import Source, fetched_ahead
from actionrec.extract.sources.base import changed
from actionrec.media.video import sketch
from actionrec.recipe.inputs import Extraction
from actionrec.store import file_index, sketches
from actionrec.store.file_index import FileFacts
from actionrec.store.survey import content_of
from actionrec.store.table import Extracted, Table

PIECE_SECONDS = 60
"""A longer video is split by time, which bounds memory and spreads one file over many workers."""
SHARD_BYTES = 16 << 20


@dataclass(frozen=True)
class Piece:
    source: Source
    key: str
    """The source's name in the store: its content hash, then any rate that was given, and any mark."""
    wanted: dict[Table, list[range]]
    cost: float
    """A rough guess at the core-seconds that it takes, for sizing jobs."""


@dataclass
class PendingShard:
    """Rows on their way into one shard of a table."""

    table: Table
    extracted: list[Extracted] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    sketched: list[tuple[str, sketch.Sketch]] = field(default_factory=list)
    size: int = 0
    is_full: bool = False
    """Whether another piece like the last would overfill the shard."""

    @property
    def needs_network(self) -> bool:
        """Whether its rows are still captures, which say nothing of the shard's size."""
        return isinstance(self.table.settings, NetworkExtractor)

    def add(self, extracted: list[Extracted]) -> None:
        self.extracted += extracted
        if not self.needs_network:
            rows = (row for each in extracted for row in each.rows)
            added = sum(len(row) if isinstance(row, bytes) else row.nbytes for row in rows)
            self.size += added
            self.is_full = self.size + added > SHARD_BYTES

    def commit(self, networks: Networks | None = None) -> None:
        extracted = self.extracted
        if isinstance(extractor := self.table.settings, NetworkExtractor):
            assert networks is not None
            # One source at a time, since its pictures share a size.
            captures: dict[str, list[Capture]] = defaultdict(list)
            for each in extracted:
                captures[each.source] += each.rows
            rows = {source: iter(networks.rows(extractor, some)) for source, some in captures.items()}
            extracted = [
                each._replace(rows=[next(rows[each.source]) for _ in each.rows]) for each in extracted
            ]
        if self.sketched:  # first, since a video whose rows are stored is not decoded again
            sketches.remember(sketch_folder(posixpath.dirname(self.table.uri)), self.sketched)
        self.table.commit(extracted, self.rejected)


def sketch_folder(store: str) -> str:
    return f"{store}/sketches/{sketch.VERSION}"


def examine(
    sources: list[Source], *, store: str, timeout_seconds: int, thorough: bool = False
) -> dict[str, FileFacts]:
    """Hash and probe files, and remember the results. `thorough` is as in `Source.examined`."""
    known, unreadable = {}, {}
    for source in fetched_ahead(sources):
        try:
            known[source.path] = isolated(_examine, source, thorough, timeout_seconds=timeout_seconds)
        except BadSource as error:
            known[source.path] = FileFacts(source.stamp, "", None, str(error), "")
        except (PermissionError, FileNotFoundError) as error:  # not the content's fault, so not remembered
            unreadable[source.path] = FileFacts(source.stamp, "", None, f"cannot be read: {error}")
    file_index.remember(store, known)
    return known | unreadable


def _examine(source: Source, thorough: bool) -> FileFacts:
    source = source.examined(thorough=thorough)
    seconds = source.seconds() if source.has_clock else None
    return FileFacts(source.stamp, source.content_hash(), seconds, None, source.mark(), source.probed)


def decode(pieces: list[Piece], *, timeout_seconds: int) -> list[PendingShard]:
    """Store the pieces' rows, many pieces to a shard. Returns the shards that still need a network."""
    waiting = []
    with ThreadPoolExecutor(1) as writer:  # so that decoding does not wait for the disk or S3
        writing = writer.submit(lambda: None)
        for shard in _shards(pieces, timeout_seconds):
            if shard.needs_network:
                waiting.append(shard)
            else:
                writing.result()
                writing = writer.submit(shard.commit)
                del shard  # or it would outlive its writing, until the next one is full
        writing.result()
    return waiting


def network_step(weights_folder: str) -> Callable[[list[PendingShard]], None]:
    """The second step of a job: it stores the shards that `decode` left for a network."""
    return functools.partial(_commit_all, Networks(weights_folder, threads=1))


def _commit_all(networks: Networks, shards: list[PendingShard]) -> None:
    for shard in shards:
        shard.commit(networks)


def _shards(pieces: list[Piece], timeout_seconds: int) -> Iterator[PendingShard]:
    shards: dict[Table, PendingShard] = {}
    for piece, source in zip(pieces, fetched_ahead(each.source for each in pieces), strict=True):
        _add_piece(replace(piece, source=source), shards, timeout_seconds)
        for table in piece.wanted:
            if shards[table].is_full:
                yield shards.pop(table)
    yield from shards.values()


def _add_piece(piece: Piece, shards: dict[Table, PendingShard], timeout_seconds: int) -> None:
    its_shards = [shards.setdefault(table, PendingShard(table)) for table in piece.wanted]
    try:
        found, sketched = isolated(_decode, piece, timeout_seconds=timeout_seconds)
    except BadSource as error:
        _check_unchanged(piece.source)  # or the new content's fault would be remembered against the old
        for shard in its_shards:
            shard.rejected[piece.key] = str(error)
    else:
        for shard in its_shards:
            shard.add(found[shard.table])
        if sketched:
            its_shards[0].sketched.append((content_of(piece.key), sketched))


def _decode(piece: Piece) -> tuple[dict[Table, list[Extracted]], sketch.Sketch | None]:
    steps = {table.settings: itertools.chain(*ranges) for table, ranges in piece.wanted.items()}
    rows: dict[Extraction, dict[int, Capture]] = {settings: {} for settings in steps}
    # Not a folder of frames, whose images are decoded only if they are wanted.
    source = piece.source
    sketcher = sketch.Sketcher() if source.has_clock and not source.skipped_seconds else None
    decoder = next(iter(piece.wanted)).decoder
    for settings, step, row in capture(piece.source, steps, decoder=decoder, sketcher=sketcher):
        rows[settings][step] = row
    _check_unchanged(piece.source)
    return {
        table: [Extracted(piece.key, each, _leading(rows[table.settings], each)) for each in ranges]
        for table, ranges in piece.wanted.items()
    }, sketcher.sketch() if sketcher else None


def _check_unchanged(source: Source) -> None:
    with watchdog.paused():
        if source.data is None and source.has_changed():
            raise changed(source.path)


def _leading(rows: Mapping[int, Capture], steps: Iterable[int]) -> list[Capture]:
    return [rows[step] for step in itertools.takewhile(rows.__contains__, steps)]
