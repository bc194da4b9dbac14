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
        inputs = InputTables(workspace.store, recipe)
        for table in inputs.tables.values():
            table.create()
            rejected |= {
                p: why for p, each in sources.items() if (why := why_unreadable(each, table.settings))
            }
        known = _examine(engine, workspace, [each for path, each in sources.items() if path not in rejected])
        rejected |= {path: facts.reason for path, facts in known.items() if facts.reason}
        rejected = inputs.past_limits(dataset.clips, sources) | rejected
        clips = (clip for clip in dataset.clips if clip.path not in rejected)
        requests = [ClipRequest.of(clip, sources[clip.path], known[clip.path]) for clip in clips]
        inputs.read(inputs.tables.values())
        pieces = inputs.plan(requests)
        _extract(engine, workspace, pieces)
    inputs.read(table for piece in pieces for table in piece.wanted)

    usable, footage, dropped = inputs.gather(requests, shapes)
    summary = summarise(paths, rejected, usable, dropped, extracted={piece.source.path for piece in pieces})
    good = {clip.path for clip in usable}
    note_overruns(each for each in requests if each.clip.path in good)
    account(summary, budget=recipe.data.max_rejected)
    return Ingested(recipe, replace(dataset, clips=usable), footage, known, dropped, summary)


def _one_from_each_root(sources: Iterable[Source]) -> list[str]:
    """A file from each bucket and each top folder, which may be different disks."""
    paths = (each.location for each in sources)
    return list({tuple(path.split("/", 3)[:-1]): path for path in paths}.values())[:ROOTS_CHECKED]


def _examine(engine: Engine, workspace: Workspace, sources: list[Source]) -> dict[str, FileFacts]:
    """Each file's hash and duration. Only new and changed files are opened."""
    remembered = {
        at: each for at, each in file_index.recall(workspace.store).items() if each.mark is not None
    }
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
