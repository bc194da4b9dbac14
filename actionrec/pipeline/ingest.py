"""`ingest`: fill the store with what a recipe needs of DATA and does not have yet."""

import functools
import posixpath
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from actionrec.datasets import Clip, Dataset, read_dataset
from actionrec.errors import ActionrecError
from actionrec.extract import jobs
from actionrec.extract.sources import Source, find_sources, why_unreadable
from actionrec.pipeline.console import plural, say
from actionrec.pipeline.engine import Engine
from actionrec.pipeline.recipes import checked_recipe, choose_inputs, fetch_extractors
from actionrec.pipeline.workspace import Location, Workspace
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Network
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName
from actionrec.sampling.steps import Span, needed_steps, why_unusable
from actionrec.sampling.views import Footage, why_misshapen
from actionrec.store import catalog, files
from actionrec.store.catalog import Known
from actionrec.store.rows import StoredRows
from actionrec.store.steps import END, difference
from actionrec.store.table import Index, Table

REASONS_SHOWN = 10
ROOTS_CHECKED = 16


@dataclass(frozen=True)
class Ingested:
    recipe: Recipe
    """With its inputs chosen and its extractors' digests filled in."""
    dataset: Dataset
    """The usable clips."""
    footage: list[Footage]
    """One for each usable clip."""
    known: dict[str, Known]
    """Each file's hash and duration, by path."""
    dropped: list[tuple[Clip, str]]
    """The other clips, each with the reason."""
    summary: dict[str, Any]


def ingest(
    data: Location,
    recipe: RecipeName | Recipe = DEFAULT_RECIPE,
    overrides: Overrides = (),
    *,
    workspace: Location | None = None,
) -> dict[str, Any]:
    """Store what is missing. Returns `{"stored", "reused", "rejected": [{"path", "reason"}]}`."""
    loaded = checked_recipe(recipe, overrides)
    dataset = read_data(data, loaded)
    with Workspace(workspace) as space:
        return fill_store(space, dataset, loaded).summary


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
    shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> Ingested:
    """`shapes` is what a trained model needs of each input's arrays. By default it is the commonest."""
    paths = list(dict.fromkeys(clip.path for clip in dataset.clips))
    sources, rejected = find_sources(paths)
    if not sources:
        raise ActionrecError(f"None of DATA's {plural(len(paths), 'file')} is there, such as {paths[0]}.")
    recipe = fetch_extractors(choose_inputs(recipe, sources.values()), workspace)
    tables = {
        name: Table.of(workspace.store, each.extract, decoder=recipe.data.decoder)
        for name, each in recipe.used_inputs.items()
    }
    for table in tables.values():
        table.create()
        rejected |= {
            p: why for p, source in sources.items() if (why := why_unreadable(source, table.settings))
        }

    check = functools.partial(workspace.check_shared, data=_one_from_each_root(sources.values()))
    await_gpus = recipe.train.device == "gpu"
    with Engine(workspace.cluster, recipe.ingest, before_ray=check, await_gpus=await_gpus) as engine:
        known = _examine(
            engine, workspace, [source for path, source in sources.items() if path not in rejected]
        )
        rejected |= {path: facts.reason for path, facts in known.items() if facts.reason}
        clips = [clip for clip in dataset.clips if clip.path not in rejected]
        indexes = {table: table.read_index() for table in set(tables.values())}
        pieces = _plan(clips, sources, known, recipe, tables, indexes)
        _extract(engine, workspace, pieces)
    indexes |= {table: table.read_index() for table in {table for piece in pieces for table in piece.wanted}}

    usable, footage, dropped = _gather(clips, sources, known, recipe, tables, indexes, shapes)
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
    _account(summary, budget=recipe.data.max_rejected)
    return Ingested(recipe, replace(dataset, clips=usable), footage, known, dropped, summary)


def _one_from_each_root(sources: Iterable[Source]) -> list[str]:
    """A file from each bucket and each top folder, which may be different disks."""
    paths = (posixpath.dirname(each.path) if each.kind == "lmdb" else each.path for each in sources)
    return list({tuple(path.split("/", 3)[:-1]): path for path in paths}.values())[:ROOTS_CHECKED]


def _examine(engine: Engine, workspace: Workspace, sources: list[Source]) -> dict[str, Known]:
    """Each file's hash and duration. Only new and changed files are opened."""
    remembered = catalog.recall(workspace.store)
    known = {s.path: remembered[s.path, s.stamp] for s in sources if (s.path, s.stamp) in remembered}
    new = [source for source in sources if source.path not in known]
    work = functools.partial(
        jobs.examine, store=workspace.store, timeout_seconds=engine.settings.timeout_seconds
    )
    for found in engine.run("Examining", work, new, [0.003 + source.size / 5e8 for source in new]):
        known |= found
    return known


def _key(clip: Clip, source: Source, facts: Known) -> str:
    return facts.content if source.kind == "video" or not clip.fps else f"{facts.content}@{clip.fps!r}"


def _plan(
    clips: list[Clip],
    sources: Mapping[str, Source],
    known: Mapping[str, Known],
    recipe: Recipe,
    tables: Mapping[str, Table],
    indexes: Mapping[Table, Index],
) -> list[jobs.Piece]:
    """The steps that clips need and the store lacks. Files with the same content count once."""
    by_key: dict[str, list[Clip]] = defaultdict(list)
    for clip in clips:
        by_key[_key(clip, sources[clip.path], known[clip.path])].append(clip)
    inputs = {table: [recipe.inputs[name] for name in tables if tables[name] == table] for table in indexes}
    pieces = []
    for key, its_clips in by_key.items():
        spans = [Span(clip.start_seconds, clip.stop_seconds) for clip in its_clips]
        missing = {}
        for table, index in indexes.items():
            needed = (steps for span in spans for spec in inputs[table] for steps in needed_steps(span, spec))
            held = (
                range(r.start, r.stop if r.rows == r.stop - r.start else END) for r in index.runs.get(key, ())
            )
            if key not in index.rejected and (steps := difference(needed, held)):
                missing[table] = steps
        if missing:
            source, facts = sources[its_clips[0].path], known[its_clips[0].path]
            source = source if source.kind == "video" else replace(source, fps=its_clips[0].fps)
            pieces += jobs.cut_pieces(source, key, missing, facts.seconds or source.images_seconds)
    return pieces


def _extract(engine: Engine, workspace: Workspace, pieces: list[jobs.Piece]) -> None:
    work = functools.partial(jobs.decode, timeout_seconds=engine.settings.timeout_seconds)
    then = None
    if any(isinstance(table.settings, Network) for piece in pieces for table in piece.wanted):
        from actionrec.extract.networks import storing_extractor

        then = functools.partial(storing_extractor, workspace.extractors)
    engine.run("Extracting", work, pieces, [piece.cost for piece in pieces], then=then)


def _gather(
    clips: list[Clip],
    sources: Mapping[str, Source],
    known: Mapping[str, Known],
    recipe: Recipe,
    tables: Mapping[str, Table],
    indexes: Mapping[Table, Index],
    shapes: Mapping[str, tuple[int, ...]] | None,
) -> tuple[list[Clip], list[Footage], list[tuple[Clip, str]]]:
    """The usable clips, their rows, and the reason for each of the others."""
    keys = [_key(clip, sources[clip.path], known[clip.path]) for clip in clips]
    index_of = {name: indexes[table] for name, table in tables.items()}
    rows = {
        key: {name: StoredRows(table, index_of[name].runs.get(key, ())) for name, table in tables.items()}
        for key in set(keys)
    }
    found_shapes = {name: [rows[key][name].shape for key in keys if rows[key][name].runs] for name in tables}
    expected = shapes or {name: statistics.mode(found or [()]) for name, found in found_shapes.items()}

    def problem(key: str, span: Span, name: str) -> str | None:
        found = rows[key][name]
        return (
            index_of[name].rejected.get(key)
            or why_unusable(span, recipe.inputs[name], length=found.length)
            or (why_misshapen(found.shape, expected[name]) if found.shape else None)
        )

    usable, footage, dropped = [], [], []
    for clip, key in zip(clips, keys, strict=True):
        span = Span(clip.start_seconds, clip.stop_seconds)
        if reason := next(filter(None, (problem(key, span, name) for name in tables)), None):
            dropped.append((clip, reason))
        else:
            usable.append(clip)
            footage.append(Footage(span, rows[key]))
    return usable, footage, dropped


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
