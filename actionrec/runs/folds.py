"""Cross-validation: a model for each fold, and their results on the clips that each left out, pooled."""

import json
from dataclasses import replace

import numpy as np

from actionrec.console import plural, progress_bar
from actionrec.datasets import assign_splits
from actionrec.datasets.folds import make_folds
from actionrec.datasets.leaks import Members
from actionrec.errors import ActionrecError
from actionrec.evaluation.metrics import Curve, Predictions
from actionrec.evaluation.timelines import Recording, Segment
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.runs.prepare import Prepared, with_splits
from actionrec.runs.timelines import job_timelines
from actionrec.runs.workers import run
from actionrec.training.job import naming_damage
from actionrec.workspace import Workspace


def plan_folds(prepared: Prepared) -> list[Members]:
    """The ingested clips that each fold holds out. There are no folds unless the recipe asks for them."""
    clips, wanted = prepared.ingested.dataset.clips, prepared.card.recipe.data.folds
    if wanted is None:
        return []
    for uri, lineage in prepared.parents.items():
        if seen := lineage.seen_among(clips, prepared.contents).clips:
            raise ActionrecError(
                f"{uri} was trained on {plural(len(seen), 'clip')} of DATA, such as {seen[0].path}, so the "
                "folds of a model built on it would be scored on what it has seen. Leave out data.folds."
            )
    return make_folds(prepared.ingested.dataset, prepared.contents, wanted, copies=prepared.copies)


def cross_validate(
    workspace: Workspace, prepared: Prepared, folds: list[Members], folder: str
) -> Predictions:
    """Folds that an interrupted run finished in `folder` are not trained again."""
    parts = []
    with progress_bar("Cross-validating", total=len(folds)) as advance:
        for held in folds:
            parts.append(_run_fold(workspace, prepared, held, f"{folder}/fold-{fingerprint(held)}"))
            advance(1)
    return replace(
        parts[0],
        dataset=replace(parts[0].dataset, clips=[clip for part in parts for clip in part.dataset.clips]),
        scores=np.concatenate([part.scores for part in parts]),
        curve=Curve.pooled(parts) if parts[0].curve else None,
        recordings=tuple(each for part in parts for each in part.recordings),
    )


def _run_fold(workspace: Workspace, prepared: Prepared, held: Members, folder: str) -> Predictions:
    fold = _prepare_fold(prepared, set(held), folder)
    job, record = fold.job(folder, score=["test"]), f"{folder}/timelines.json"
    if not files.stat(record):
        run(workspace, job, lambda _: None)
        made = job_timelines(workspace, fold, job, "test")
        fields = [(each.path, each.truth, each.predicted, each.scored) for each in made]
        files.write_bytes(record, json.dumps(fields).encode())
        for uri in (job.weights_uri, f"{folder}/checkpoint.pt"):
            files.delete(uri)
    with naming_damage(record):
        fields = json.loads(files.read_bytes(record))
    recordings = (
        Recording(path, [Segment(*s) for s in truth], [Segment(*s) for s in found], list(map(tuple, scored)))
        for path, truth, found, scored in fields
    )
    return replace(job.predictions("test"), recordings=tuple(recordings))


def _prepare_fold(prepared: Prepared, held: set[int], folder: str) -> Prepared:
    """The fold's validation clips come from its own training part, and are remembered only in `folder`."""
    ingested, recipe = prepared.ingested, prepared.card.recipe
    clips = [
        replace(clip, split="test" if index in held else "train")
        for index, clip in enumerate(ingested.dataset.clips)
    ]
    # A clip that cannot be scored is in no fold.
    dataset = replace(ingested.dataset, clips=clips, score_unusable=False, divided={})
    if recipe.data.val_fraction and not recipe.train.include_val:
        dataset = assign_splits(
            dataset,
            prepared.contents,
            settings=recipe.data,
            memory=f"{folder}/splits",
            copies=prepared.copies,
        )
    return with_splits(ingested, dataset, prepared.contents, start=prepared.start, parents=prepared.parents)
