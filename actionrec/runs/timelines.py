"""A model's timelines of held-out recordings, made as `predict --timeline` makes them."""

import math
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from actionrec.console import progress_bar, say
from actionrec.datasets import Clip, annotated_ranges, has_recordings
from actionrec.datasets.clips import span
from actionrec.datasets.recordings import by_path, without
from actionrec.errors import BadSource
from actionrec.evaluation.metrics import Predictions
from actionrec.evaluation.timelines import Recording, Segment, annotated_time
from actionrec.fs import files
from actionrec.inference.bundle import WEIGHTS, write_card
from actionrec.inference.model import Model
from actionrec.ingestion.fill import Ingested
from actionrec.runs.prepare import Prepared
from actionrec.tasks import task_of
from actionrec.training.job import Job
from actionrec.training.recordings import recordings_of
from actionrec.training.samples import Samples
from actionrec.workspace import Workspace


def makes_timelines(ingested: Ingested) -> bool:
    """Whether DATA is segments of recordings, and the model can say what happens when in them."""
    reads_lmdb = any("lmdb" in spec.extract.reads for spec in ingested.recipe.used_inputs.values())
    return has_recordings(ingested.dataset) and not (task_of(ingested.recipe).looks_ahead or reads_lmdb)


def judged(workspace: Workspace, prepared: Prepared, job: Job, split: str) -> Predictions:
    """The predictions of a job that has run, with its model's timelines if DATA calls for them."""
    return replace(job.predictions(split), recordings=job_timelines(workspace, prepared, job, split))


def job_timelines(workspace: Workspace, prepared: Prepared, job: Job, split: str) -> tuple[Recording, ...]:
    if not makes_timelines(prepared.ingested):
        return ()
    with tempfile.TemporaryDirectory() as folder:
        write_card(Path(folder), prepared.card)
        Path(folder, WEIGHTS).write_bytes(files.read_bytes(job.weights_uri))
        device = "cpu" if job.recipe.train.device == "cpu" else None
        model = Model(Path(folder), device=device, isolate=True, extractors=workspace.extractors)
        return timelines_of(model, job.scored[split], skipped=prepared.ingested.dropped)


def timelines_of(
    model: Model, samples: Samples, *, skipped: Iterable[tuple[Clip, str]]
) -> tuple[Recording, ...]:
    """A timeline of each whole recording, to be scored on the annotated time that its clips' split has.

    `skipped` segments were too short to be clips, or the like. A timeline should still find them.
    """
    dataset = samples.dataset
    held = list(recordings_of(samples, model.inputs))
    annotations = by_path([*dataset.clips, *(clip for clip, _ in skipped)])
    recordings = []
    with progress_bar("Timelines", total=len(held)) as advance:
        for path, (first, *_), rows in held:
            clip = dataset.clips[first]
            truth = list(map(_segment, annotations[path]))
            try:
                answer: Mapping[str, Any] = model.timeline(path, fps=clip.fps, rows=rows)
                predicted, end = [Segment(**each) for each in answer["segments"]], answer["stop_seconds"]
                gaps = [(gap["start_seconds"], gap["stop_seconds"]) for gap in answer.get("gaps", ())]
            except BadSource as error:
                say(f"{path} has no timeline, so its segments count as missed: {error}")
                times = (time for each in truth for time in each[:2] if math.isfinite(time))
                predicted, end, gaps = [], max(times), []
            others = without([(0.0, math.inf)], annotated_ranges(dataset, path, clip.split))
            stretches = annotated_time(truth, unannotated=[*others, *gaps, (end, math.inf)])
            recordings.append(Recording(path, truth, predicted, stretches))
            advance(1)
    return tuple(recordings)


def _segment(clip: Clip) -> Segment:
    point = clip.point_seconds
    return Segment(*(span(clip) if point is None else (point, point)), clip.label)
