"""Ingest from start to end: find the files, resolve the recipe, plan, extract and account."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from actionrec.cluster.engine import Engine
from actionrec.console import plural, say
from actionrec.datasets import Clip, Dataset, read_dataset
from actionrec.errors import ActionrecError
from actionrec.extract import jobs
from actionrec.extract.base import NetworkExtractor
from actionrec.extract.sources import Source, find_sources, why_unreadable
from actionrec.fs import files
from actionrec.ingestion.accounting import account, note_overruns, summarise
from actionrec.ingestion.planning import ClipRequest, InputTables
from actionrec.media.gaps import note_gaps
from actionrec.recipe import Recipe
from actionrec.resolution import choose_inputs, ready_to_train, resolve
from actionrec.results import IngestResult
from actionrec.sampling.views import Footage
from actionrec.store import file_index
from actionrec.store.file_index import FileFacts
from actionrec.workspace import Location, Workspace

ROOTS_CHECKED = 16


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
    summary: IngestResult


def describe_ingest(summary: Mapping[str, Any]) -> str:
    stored, reused, rejected = (summary[name] for name in ("stored", "reused", "rejected"))
    return f"Stored {plural(stored, 'file')}, reused {reused:,}, rejected {len(rejected):,}."


def read_data(data: Location, recipe: Recipe) -> Dataset:
    dataset = read_dataset(files.absolute(data), recipe.data_to_read)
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
    unclocked_fps: float | None = None,
) -> Ingested:
    """Resolve the recipe, and store what it needs of `dataset`. `for_training` tries the model first.

    `shapes` is given for a trained model, whose recipe stays as it is: what it needs of each input's arrays.
    `unclocked_fps` is the rate of the inputs that have no clock and for which DATA gives none.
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
        inputs = InputTables(workspace.store, recipe)
        for table in inputs.tables.values():
            table.create()
            rejected |= {
                p: why for p, each in sources.items() if (why := why_unreadable(each, table.settings))
            }
        known = _examine(engine, workspace, [each for path, each in sources.items() if path not in rejected])
        clips = dataset.clips
        if unclocked_fps:
            unclocked = {path for path, source in sources.items() if not source.has_clock}
            clips = [replace(c, fps=c.fps or unclocked_fps) if c.path in unclocked else c for c in clips]
        inputs.read(inputs.tables.values())
        extracted: set[str] = set()
        while True:
            rejected |= {path: facts.reason for path, facts in known.items() if facts.reason}
            rejected |= inputs.past_limits((c for c in clips if c.path not in rejected), sources, known)
            specs, kept = inputs.specs.values(), (clip for clip in clips if clip.path not in rejected)
            requests = [ClipRequest.of(clip, sources[clip.path], known[clip.path], specs) for clip in kept]
            pieces = inputs.plan(requests)
            _extract(engine, workspace, pieces)
            inputs.read(table for piece in pieces for table in piece.wanted)
            extracted |= {piece.source.path for piece in pieces}
            if not (damaged := [sources[path] for path in sorted(inputs.damaged(requests))]):
                break
            known |= _examine_anew(engine, workspace, damaged, thorough=True)  # which finds their gaps

    usable, footage, dropped = inputs.gather(requests, shapes)
    summary = summarise(paths, rejected, usable, dropped, extracted=extracted)
    good = {clip.path for clip in usable}
    whole = (each for each in requests if each.clip.path in good and not each.source.skipped_seconds)
    note_gaps({each.clip.path: each.source.gaps for each in whole})
    note_overruns(each for each in requests if each.clip.path in good)
    account(summary, budget=recipe.data.max_rejected)
    return Ingested(recipe, replace(dataset, clips=usable), footage, known, dropped, summary)


def _one_from_each_root(sources: Iterable[Source]) -> list[str]:
    """A file from each bucket and each top folder, which may be different disks."""
    paths = (each.location for each in sources)
    return list({tuple(path.split("/", 3)[:-1]): path for path in paths}.values())[:ROOTS_CHECKED]


def _examine(engine: Engine, workspace: Workspace, sources: list[Source]) -> dict[str, FileFacts]:
    """Each file's hash and duration. Only new and changed files are opened."""
    remembered = file_index.recall(workspace.store)
    known = {
        source.path: facts
        for source in sources
        if (facts := remembered.get((source.path, source.stamp))) and facts.mark is not None
        if facts.probed or facts.reason or not source.has_frames
    }
    return known | _examine_anew(engine, workspace, [each for each in sources if each.path not in known])


def _examine_anew(
    engine: Engine, workspace: Workspace, sources: list[Source], *, thorough: bool = False
) -> dict[str, FileFacts]:
    timeout_seconds, bytes_per_second = engine.settings.timeout_seconds, 3e7 if thorough else 5e8
    work = functools.partial(
        jobs.examine, store=workspace.store, timeout_seconds=timeout_seconds, thorough=thorough
    )
    found = engine.run("Examining", work, sources, [0.003 + each.size / bytes_per_second for each in sources])
    return {path: facts for some in found for path, facts in some.items()}


def _extract(engine: Engine, workspace: Workspace, pieces: list[jobs.Piece]) -> None:
    work = functools.partial(jobs.decode, timeout_seconds=engine.settings.timeout_seconds)
    then = None
    if any(isinstance(table.settings, NetworkExtractor) for piece in pieces for table in piece.wanted):
        then = functools.partial(jobs.network_step, workspace.extractors)
    engine.run("Extracting", work, pieces, [piece.cost for piece in pieces], then=then)
