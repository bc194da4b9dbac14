"""Works out which rows the store lacks, has them extracted, and accounts for every file."""

import functools
import posixpath
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from actionrec.cluster.engine import Engine
from actionrec.console import plural, say
from actionrec.datasets import Clip, Dataset, read_dataset
from actionrec.errors import ActionrecError
from actionrec.extract import jobs
from actionrec.extract.base import NetworkExtractor
from actionrec.extract.sources import Source, find_sources, why_unreadable
from actionrec.fs import files
from actionrec.recipe import Recipe
from actionrec.resolution import choose_inputs, ready_to_train, resolve
from actionrec.sampling.timing import Span, needed_steps, why_unusable
from actionrec.sampling.views import Footage, why_misshapen
from actionrec.store import file_index
from actionrec.store.file_index import FileFacts
from actionrec.store.rows import StoredRows
from actionrec.store.step_ranges import END, difference
from actionrec.store.table import Index, Table
from actionrec.workspace import Location, Workspace

REASONS_SHOWN = 10
ROOTS_CHECKED = 16
OVERRUN_SECONDS = 1


@dataclass(frozen=True)
class Ingested:
    recipe: Recipe
    """As it was resolved for this DATA."""
    dataset: Dataset
    """The usable clips."""
    footage: list[Footage]
    """One for each usable clip."""
    known: dict[str, FileFacts]
    """Each file's hash and duration, by path."""
    dropped: list[tuple[Clip, str]]
    """The other clips, each with the reason."""
    summary: dict[str, Any]


class _Request(NamedTuple):
    """A clip, in the store's terms."""

    clip: Clip
    source: Source
    key: str
    """As `Piece.key`."""
    seconds: float | None
    """The source's duration."""

    @classmethod
    def of(cls, clip: Clip, source: Source, facts: FileFacts) -> "_Request":
        if source.kind == "video" or not clip.fps:
            source = replace(source, probed_seconds=facts.seconds)
            return cls(clip, source, facts.content, facts.seconds or source.images_seconds)
        source = replace(source, fps=clip.fps)
        return cls(clip, source, f"{facts.content}@{clip.fps!r}", source.images_seconds)

    @property
    def span(self) -> Span:
        return Span(self.clip.start_seconds, self.clip.stop_seconds)


def describe_ingest(summary: Mapping[str, Any]) -> str:
    stored, reused, rejected = (summary[name] for name in ("stored", "reused", "rejected"))
    return f"Stored {plural(stored, 'file')}, reused {reused:,}, rejected {len(rejected):,}."


def read_data(data: Location, recipe: Recipe) -> Dataset:
    dataset = read_dataset(files.absolute(data), recipe.data)
    for note in dataset.notes:
        say(note)
    return replace(dataset, notes=[])


def fill_store(
    workspace: Workspace,
    dataset: Dataset,
    recipe: Recipe,
    *,
    for_training: bool = False,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> Ingested:
    """Resolve the recipe, and store what it needs of `dataset`. `for_training` tries the model first.

    `shapes` is given for a trained model, whose recipe stays as it is: what it needs of each input's arrays.
    """
    paths = list(dict.fromkeys(clip.path for clip in dataset.clips))
    sources, rejected = find_sources(paths)
    if not sources:
        raise ActionrecError(f"None of DATA's {plural(len(paths), 'file')} is there, such as {paths[0]}.")
    check = functools.partial(workspace.check_shared, data=_one_from_each_root(sources.values()))
    await_gpus = recipe.train.device == "gpu"
    with Engine(workspace.cluster, recipe.ingest, before_ray=check, await_gpus=await_gpus) as engine:
        examine = functools.partial(_examine, engine, workspace, list(sources.values()))
        if shapes:
            recipe = choose_inputs(recipe, sources.values())
        else:
            recipe = resolve(recipe, workspace, dataset, sources.values(), examine=examine)
        if for_training:
            recipe = ready_to_train(recipe, dataset)
        inputs = _InputTables(workspace.store, recipe)
        for table in inputs.tables.values():
            table.create()
            rejected |= {
                p: why for p, each in sources.items() if (why := why_unreadable(each, table.settings))
            }
        known = _examine(engine, workspace, [each for path, each in sources.items() if path not in rejected])
        rejected |= {path: facts.reason for path, facts in known.items() if facts.reason}
        clips = (clip for clip in dataset.clips if clip.path not in rejected)
        requests = [_Request.of(clip, sources[clip.path], known[clip.path]) for clip in clips]
        inputs.read(inputs.tables.values())
        pieces = inputs.plan(requests)
        _extract(engine, workspace, pieces)
    inputs.read(table for piece in pieces for table in piece.wanted)

    usable, footage, dropped = inputs.gather(requests, shapes)
    good = {clip.path for clip in usable}
    rejected |= {clip.path: reason for clip, reason in dropped if clip.path not in good}
    stored = len(good & {piece.source.path for piece in pieces})
    summary = {
        "stored": stored,
        "reused": len(good) - stored,
        "rejected": [{"path": path, "reason": rejected[path]} for path in paths if path in rejected],
        "skipped_segments": [
            {"path": clip.path, "start_seconds": clip.start_seconds, "reason": reason}
            for clip, reason in dropped
            if clip.path in good
        ],
    }
    _note_overruns(each for each in requests if each.clip.path in good)
    _account(summary, budget=recipe.data.max_rejected)
    return Ingested(recipe, replace(dataset, clips=usable), footage, known, dropped, summary)


def _one_from_each_root(sources: Iterable[Source]) -> list[str]:
    """A file from each bucket and each top folder, which may be different disks."""
    paths = (posixpath.dirname(each.path) if each.kind == "lmdb" else each.path for each in sources)
    return list({tuple(path.split("/", 3)[:-1]): path for path in paths}.values())[:ROOTS_CHECKED]


def _examine(engine: Engine, workspace: Workspace, sources: list[Source]) -> dict[str, FileFacts]:
    """Each file's hash and duration. Only new and changed files are opened."""
    remembered = file_index.recall(workspace.store)
    known = {s.path: remembered[s.path, s.stamp] for s in sources if (s.path, s.stamp) in remembered}
    new = [source for source in sources if source.path not in known]
    work = functools.partial(
        jobs.examine, store=workspace.store, timeout_seconds=engine.settings.timeout_seconds
    )
    for found in engine.run("Examining", work, new, [0.003 + source.size / 5e8 for source in new]):
        known |= found
    return known


def _extract(engine: Engine, workspace: Workspace, pieces: list[jobs.Piece]) -> None:
    work = functools.partial(jobs.decode, timeout_seconds=engine.settings.timeout_seconds)
    then = None
    if any(isinstance(table.settings, NetworkExtractor) for piece in pieces for table in piece.wanted):
        then = functools.partial(jobs.network_step, workspace.extractors)
    engine.run("Extracting", work, pieces, [piece.cost for piece in pieces], then=then)


class _InputTables:
    """The tables of a recipe's inputs, and what they held when last read."""

    def __init__(self, store: str, recipe: Recipe) -> None:
        self.specs, decoder = recipe.used_inputs, recipe.data.decoder
        self.tables = {name: Table.of(store, s.extract, decoder=decoder) for name, s in self.specs.items()}
        self.indexes: dict[Table, Index] = {}

    def read(self, tables: Iterable[Table]) -> None:
        self.indexes |= {table: table.read_index() for table in set(tables)}

    def plan(self, requests: list[_Request]) -> list[jobs.Piece]:
        """The steps that clips need and the store lacks. Files with the same content count once."""
        by_key = defaultdict(list)
        for request in requests:
            by_key[request.key].append(request)
        pieces = []
        for key, same in by_key.items():
            missing = {table: steps for table in self.indexes if (steps := self._missing(table, key, same))}
            if missing:
                pieces += jobs.cut_pieces(same[0].source, key, missing, same[0].seconds)
        return pieces

    def _missing(self, table: Table, key: str, requests: list[_Request]) -> list[range]:
        index = self.indexes[table]
        specs = [spec for name, spec in self.specs.items() if self.tables[name] == table]
        needed = (steps for each in requests for spec in specs for steps in needed_steps(each.span, spec))
        held = (
            range(r.start, r.stop if r.rows == r.stop - r.start else END) for r in index.runs.get(key, ())
        )
        return [] if key in index.rejected else difference(needed, held)

    def gather(
        self, requests: list[_Request], shapes: Mapping[str, tuple[int, ...]] | None
    ) -> tuple[list[Clip], list[Footage], list[tuple[Clip, str]]]:
        """The usable clips, their rows, and the reason for each of the others."""
        rows: dict[str, dict[str, StoredRows]] = {request.key: {} for request in requests}
        reasons: list[str | None] = [None] * len(requests)
        for name, table in self.tables.items():
            index, spec = self.indexes[table], self.specs[name]
            for key, its_rows in rows.items():
                its_rows[name] = StoredRows(table, index.runs.get(key, ()), source=key)
            found = [rows[request.key][name] for request in requests]
            commonest = statistics.mode([each.shape for each in found if each.runs] or [()])
            reasons = [
                reason
                or index.rejected.get(request.key)
                or why_unusable(request.span, spec, length=each.length)
                or (why_misshapen(each.shape, shapes[name] if shapes else commonest) if each.shape else None)
                for reason, request, each in zip(reasons, requests, found, strict=True)
            ]
        judged = list(zip(requests, reasons, strict=True))
        usable = [request for request, reason in judged if not reason]
        return (
            [request.clip for request in usable],
            [Footage(request.span, rows[request.key]) for request in usable],
            [(request.clip, reason) for request, reason in judged if reason],
        )


def _note_overruns(requests: Iterable[_Request]) -> None:
    """Times in milliseconds or frames would otherwise pass for seconds."""
    late = [r for r in requests if r.seconds and (r.clip.stop_seconds or 0) > r.seconds + OVERRUN_SECONDS]
    if late:
        clip, seconds = late[0].clip, late[0].seconds
        say(
            f"stop_seconds lies past the file's end in {plural(len(late), 'segment')}, such as "
            f"{clip.stop_seconds:g} in {clip.path}, which lasts {seconds:g} s. Are the times in seconds?"
        )


def _account(summary: Mapping[str, Any], *, budget: float) -> None:
    rejected, good = summary["rejected"], summary["stored"] + summary["reused"]
    for each in rejected[:REASONS_SHOWN]:
        say(f"Rejected {each['path']}: {each['reason']}")
    if len(rejected) > REASONS_SHOWN:
        say(f"... and {len(rejected) - REASONS_SHOWN:,} more. `actionrec ingest --json` lists them all.")
    for reason, count in Counter(each["reason"] for each in summary["skipped_segments"]).items():
        say(f"Skipped {plural(count, 'segment')}: {reason}.")
    if not good or len(rejected) > budget * (good + len(rejected)):
        reason = Counter(each["reason"] for each in rejected).most_common(1)[0][0].rstrip(".")
        rest = " The rest are stored. To go on without these, raise data.max_rejected." if good else ""
        raise ActionrecError(
            f"{len(rejected):,} of {plural(good + len(rejected), 'file')} cannot be used. "
            f"The commonest reason: {reason}.{rest}"
        )
