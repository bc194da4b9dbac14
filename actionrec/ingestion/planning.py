"""Which rows the store lacks, cut into pieces of work, and which clips it can then serve."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from actionrec.datasets import Clip
from actionrec.extract.base import extractor_of
from actionrec.extract.jobs import PIECE_SECONDS, Piece
from actionrec.extract.segments import why_too_short, with_a_step_inside
from actionrec.extract.sources import Source, why_past_limits
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Input
from actionrec.sampling.timing import Span, needed_steps, sparse_length, why_unusable
from actionrec.sampling.views import Footage, why_misshapen
from actionrec.store.file_index import FileFacts
from actionrec.store.rows import StoredRows
from actionrec.store.step_ranges import END, difference
from actionrec.store.table import Index, Table


class ClipRequest(NamedTuple):
    """A clip, in the store's terms."""

    clip: Clip
    source: Source
    key: str
    """As `Piece.key`."""
    seconds: float | None
    """The source's duration."""

    span: Span
    """The clip's, on the clock of `source`."""
    refusal: str | None
    """Why its times cannot be meant."""

    @classmethod
    def of(cls, clip: Clip, source: Source, facts: FileFacts, specs: Collection[Input]) -> "ClipRequest":
        source, span = source.knowing(facts).at_rate(clip.fps), Span(clip.start_seconds, clip.stop_seconds)
        refusal = why_too_short(source, span, specs) if clip.point_seconds is None else None
        source, span = with_a_step_inside(source, span, specs)
        skipped = source.skipped_seconds and f"from {source.skipped_seconds!r}"
        key = "@".join(str(part) for part in (facts.content, source.fps, facts.mark, skipped) if part)
        return cls(clip, source, key, source.seconds(), span, refusal)

    def needed_steps(self, spec: Input) -> list[range]:
        return (
            [] if self.refusal else needed_steps(self.span, spec, seconds=self.seconds, gaps=self.source.gaps)
        )


class InputTables:
    """The tables of a recipe's inputs, and what they held when last read."""

    def __init__(self, store: str, recipe: Recipe) -> None:
        self.specs, decoder = recipe.used_inputs, recipe.data.decoder
        self.tables = {name: Table.of(store, s.extract, decoder=decoder) for name, s in self.specs.items()}
        self.indexes: dict[Table, Index] = {}

    def read(self, tables: Iterable[Table]) -> None:
        self.indexes |= {table: table.read_index() for table in set(tables)}

    def past_limits(
        self, clips: Iterable[Clip], sources: Mapping[str, Source], known: Mapping[str, FileFacts]
    ) -> dict[str, str]:
        """The reason for each file that is too slow, fast or long at the rate that DATA gives it."""
        rates = dict.fromkeys((clip.path, clip.fps) for clip in clips)
        return {
            path: reason
            for path, fps in rates
            for table in self.tables.values()
            if (reason := why_past_limits(sources[path].knowing(known[path]).at_rate(fps), table.settings))
        }

    def plan(self, requests: list[ClipRequest]) -> list[Piece]:
        """The steps that clips need and the store lacks. Files with the same content count once."""
        by_key = defaultdict(list)
        for request in requests:
            by_key[request.key].append(request)
        pieces = []
        for key, same in by_key.items():
            missing = {table: steps for table in self.indexes if (steps := self._missing(table, key, same))}
            if missing:
                pieces += cut_pieces(same[0].source, key, missing, same[0].seconds)
        return pieces

    def damaged(self, requests: list[ClipRequest]) -> set[str]:
        """The files in which decoding met damage that no probe had seen, by the reason that is stored."""
        return {
            request.clip.path
            for index in self.indexes.values()
            for request in requests
            if index.rejected.get(request.key, "").lower().endswith("export it again.")
            and request.source.probed
            and not request.source.probed.is_checked
        }

    def _missing(self, table: Table, key: str, requests: list[ClipRequest]) -> list[range]:
        index = self.indexes[table]
        specs = [spec for name, spec in self.specs.items() if self.tables[name] == table]
        needed = (steps for each in requests for spec in specs for steps in each.needed_steps(spec))
        held = (
            range(r.start, r.stop if r.rows == r.stop - r.start else END) for r in index.runs.get(key, ())
        )
        return [] if key in index.rejected else difference(needed, held)

    def gather(
        self, requests: list[ClipRequest], shapes: Mapping[str, tuple[int, ...]] | None
    ) -> tuple[list[Clip], list[Footage], list[tuple[Clip, str]]]:
        """The usable clips, their rows, and the reason for each of the others."""
        rows: dict[str, dict[str, StoredRows]] = {request.key: {} for request in requests}
        reasons: list[str | None] = [request.refusal for request in requests]
        gaps = {request.key: request.source.gaps for request in requests}
        for name, table in self.tables.items():
            index, spec = self.indexes[table], self.specs[name]
            for key, its_rows in rows.items():
                its_rows[name] = StoredRows(table, index.runs.get(key, ()), source=key, gaps=gaps[key])
            found = [rows[request.key][name] for request in requests]
            short = [
                _settle_length(each, request, spec) for each, request in zip(found, requests, strict=True)
            ]
            commonest = statistics.mode([each.shape for each in found if each.runs] or [()])
            reasons = [
                reason
                or index.rejected.get(request.key)
                or is_short
                or why_unusable(request.span, spec, length=each.length, gaps=each.gaps)
                or (why_misshapen(each.shape, shapes[name] if shapes else commonest) if each.shape else None)
                for reason, request, each, is_short in zip(reasons, requests, found, short, strict=True)
            ]
        judged = list(zip(requests, reasons, strict=True))
        usable = [request for request, reason in judged if not reason]
        return (
            [request.clip for request in usable],
            [Footage(request.span, rows[request.key]) for request in usable],
            [(request.clip, reason) for request, reason in judged if reason],
        )


def _settle_length(rows: StoredRows, request: ClipRequest, spec: Input) -> str | None:
    """Sparse rows were chosen by the source's duration. Returns a reason if the source fell short of it."""
    if length := sparse_length(spec, seconds=request.seconds):
        if rows.length < length:
            return f"its frames end before the {request.seconds:g} s that it is said to last"
        rows.length = length
    return None


def cut_pieces(
    source: Source, key: str, wanted: Mapping[Table, list[range]], seconds: float | None
) -> list[Piece]:
    """Split a source's wanted steps by time. The last piece keeps whatever lies past `seconds`."""
    parts: dict[int, dict[Table, list[range]]] = defaultdict(lambda: defaultdict(list))
    for table, ranges in wanted.items():
        is_whole = not seconds or extractor_of(table.settings).keeps_state
        last = 0 if is_whole else math.ceil((seconds or 0) / PIECE_SECONDS) - 1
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
            steps = sum(len(range(r.start, min(r.stop, stop))) for r in ranges)
            cost += extractor_of(table.settings).step_cost * steps
    return cost
