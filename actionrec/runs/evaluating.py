"""Scoring a trained model on labelled clips, through the store."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from actionrec.console import plural, say
from actionrec.datasets import Dataset, divide_recordings
from actionrec.datasets.label_files import LABEL_FORMATS
from actionrec.errors import ActionrecError
from actionrec.evaluation.metrics import Predictions
from actionrec.extract.networks import keep_weights
from actionrec.fs import files
from actionrec.inference.bundle import EXTRACTORS, WEIGHTS, Card, extractor_files, read_card
from actionrec.inference.model import Model
from actionrec.ingestion.fill import Ingested, fill_store
from actionrec.recipe import Recipe, load_recipe
from actionrec.recipe.loading import Overrides, named_fields, parse_overrides
from actionrec.runs.prepare import samples_of
from actionrec.runs.rejects import check_classes_survive
from actionrec.runs.timelines import makes_timelines, timelines_of
from actionrec.runs.workers import check_workers, run
from actionrec.training.job import Job
from actionrec.workspace import Location, Workspace

_CHANGEABLE = ("data.", "ingest.", "train.workers", "train.device", "train.micro_batch")


def scoring_recipe(card: Card, data: Location, overrides: Overrides = ()) -> Recipe:
    """The model's own recipe, without what was particular to the machine and the data that trained it."""
    changes = parse_overrides(overrides)
    for key in named_fields(changes):
        if key == "data.folds":
            raise ActionrecError(
                "data.folds trains a model for each fold, so it goes with `actionrec train`."
            )
        if not key.startswith(_CHANGEABLE):
            raise ActionrecError(
                f"{key} is fixed in a trained model. Here you can set {', '.join(_CHANGEABLE)}."
            )
    fresh: dict[str, Any] = {"train.workers": 1, "train.device": "auto", "ingest": {}}
    fresh |= {"data.root": None, "data.annotation_fps": None, "data.poses": None}
    if card.recipe.data.format in LABEL_FORMATS or files.stat(files.absolute(data)):
        fresh |= {"data.format": "auto", "data.split": None, "data.scenario": None}  # those are for folders
    return load_recipe(load_recipe(card.recipe, fresh), changes)


def test_part(dataset: Dataset) -> Dataset:
    if not any(clip.split for clip in dataset.clips):
        return dataset
    if clips := [clip for clip in dataset.clips if clip.split == "test"]:
        return replace(divide_recordings(dataset), clips=clips)
    raise ActionrecError("DATA names splits, but no test split. Mark some clips as test, or name no splits.")


def ingest_for(workspace: Workspace, bundle: Path, recipe: Recipe, dataset: Dataset) -> Ingested:
    """Store what a trained model needs of `dataset`, with its own extractors and classes."""
    card = read_card(bundle)
    unknown = sorted({clip.label for clip in dataset.clips} - set(card.labels))
    if all(clip.label in unknown for clip in dataset.clips):
        raise ActionrecError(
            f"DATA's classes, such as {unknown[0]!r}, are none of the model's, such as {card.labels[0]!r}."
        )
    if unknown:
        say(
            f"The model does not know {plural(len(unknown), 'class')}, such as {unknown[0]!r}. "
            "They count as wrong."
        )
    check_workers(workspace, recipe.train)
    for name in extractor_files(recipe):
        keep_weights((bundle / EXTRACTORS / name).read_bytes(), folder=workspace.extractors)
    shapes = {name: spec.shape[1:] for name, spec in card.task.inputs.items()}
    ingested = fill_store(
        workspace, replace(dataset, labels=card.labels), recipe, shapes=shapes, unclocked_fps=card.source_fps
    )
    check_classes_survive(dataset, ingested)
    return ingested


def score(workspace: Workspace, bundle: Path, ingested: Ingested) -> Predictions:
    samples = samples_of(ingested, ingested.dataset, None)
    with workspace.scratch("scoring") as folder:
        job = Job(ingested.recipe, read_card(bundle).task, folder, {"test": samples})
        files.write_bytes(job.weights_uri, (bundle / WEIGHTS).read_bytes())
        run(workspace, job, lambda _: None)
        predictions = job.predictions("test")
    if not makes_timelines(ingested):
        return predictions
    model = Model(bundle, device="cpu" if ingested.recipe.train.device == "cpu" else None, isolate=True)
    return replace(predictions, recordings=timelines_of(model, samples, skipped=ingested.dropped))
