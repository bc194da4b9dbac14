"""`predict` and `load`: a trained model on raw files."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

from actionrec.console import plural, say
from actionrec.datasets import BACKGROUND, Clip, list_inputs
from actionrec.datasets.label_files.base import Export
from actionrec.errors import ActionrecError, BadSource
from actionrec.fs import files
from actionrec.inference.model import Model
from actionrec.inference.reader import check_rate, check_times
from actionrec.inference.segments import TimelineOptions
from actionrec.outputs.annotations import LABEL_WRITERS, LabelOutput, recordings_of
from actionrec.outputs.writers import MOST_DRAWN, WRITERS, Answer, checked_output
from actionrec.recipe.data import DataSettings
from actionrec.recipe.loading import validate
from actionrec.recipe.schema import IngestSettings
from actionrec.sampling.timing import Span
from actionrec.workspace import Location, Workspace


def load(model: Location, *, workspace: Location | None = None) -> Model:
    """A model by MLflow URI or by name: its champion, or its newest version if it has none."""
    with Workspace(workspace, create=False) as space:
        return Model(space.find_model(model)[1])


def predict(
    model: Location,
    inputs: Location | Sequence[Location],
    *,
    at: float | None = None,
    timeline: bool = False,
    window: float | None = None,
    stride: float | None = None,
    smooth: float | None = None,
    threshold: float | None = None,
    fps: float | None = None,
    output: Location | Sequence[Location] = (),
    annotation_fps: float | None = None,
    engine: str = "auto",
    workspace: Location | None = None,
) -> list[Answer]:
    """An answer for each input, as `Model.predict` or `Model.timeline` gives it.

    Several files, a folder or a CSV make a batch: it is resumable, goes into a Parquet table, and answers an
    unusable input with its `reason`. A single file raises instead, and writes only the `output` asked for.

    A timeline's `output` may also be a `.eaf`, `.boris`, `.labelstudio.json`, `.summary.csv` or `.mp4`.
    `annotation_fps` is the rate at which Label Studio counts frames; by default, the one used in training.
    """
    options = _timeline_options(TimelineOptions(window, stride, smooth, threshold), wanted=timeline, at=at)
    check_times(Span(), at=at)
    check_rate(fps)
    settings = validate(IngestSettings, {"engine": engine}, at="ingest")
    validate(DataSettings, {"annotation_fps": annotation_fps}, at="data")
    paths = [files.absolute(path) for path in _listed(inputs)]
    listed = [clip for path in paths for clip in _inputs_at(path, at=at, annotation_fps=annotation_fps)]
    clips = [replace(clip, fps=clip.fps or fps) for clip in listed]
    outputs = dict(
        checked_output(each, {**WRITERS, **LABEL_WRITERS}, inputs=paths) for each in _listed(output)
    )
    of_timelines = {uri: outputs.pop(uri) for uri, suffix in list(outputs.items()) if suffix not in WRITERS}
    if of_timelines and not timeline:
        raise ActionrecError(f"A {min(of_timelines.values())} file holds timelines, and needs --timeline.")
    if ".png" in outputs.values() and (not timeline or len(clips) > MOST_DRAWN):
        raise ActionrecError(
            f"A .png shows the timelines of up to {MOST_DRAWN} inputs, and needs --timeline."
        )
    if not clips:
        raise ActionrecError("There is nothing to predict on. Name a file, a folder or a CSV.")

    with Workspace(workspace, create=False) as space:
        is_single = len(paths) == 1 and listed == [Clip(paths[0], "")]
        loaded = Model(space.find_model(model)[1], isolate=not is_single)
        rates = {clip.path: clip.fps or loaded.card.source_fps for clip in clips}
        annotation_fps = annotation_fps or loaded.recipe.data.annotation_fps
        exports = [LabelOutput(*each, rates, annotation_fps=annotation_fps) for each in of_timelines.items()]
        if is_single:
            with naming(paths[0]):
                if options:
                    answers = [loaded.timeline(paths[0], **asdict(options), fps=fps)]
                else:
                    answers = [loaded.predict(paths[0], at=at, fps=fps)]
        else:
            from actionrec.runs.batch_prediction import predict_batch

            answers, table = predict_batch(space, loaded, clips, at=at, timeline=options, settings=settings)
            _account(answers)
            outputs |= {} if ".parquet" in outputs.values() else {table: ".parquet"}
    for uri, suffix in outputs.items():
        files.write(uri, functools.partial(WRITERS[suffix], answers))
        say(f"Wrote {uri}")
    classes = [label for label in loaded.labels if label != BACKGROUND]
    for each in exports:
        each.write(Export(recordings_of(answers), classes, rates, predicted=True))
    return answers


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Add the file's name to the reason why it is unusable."""
    try:
        yield
    except BadSource as error:
        raise ActionrecError(f"Cannot use {path}: {error}") from error


def _inputs_at(path: str, *, at: float | None, annotation_fps: float | None) -> list[Clip]:
    found = list_inputs(path, annotation_fps=annotation_fps)
    for clip in found.clips:
        check_times(Span(clip.start_seconds, clip.stop_seconds), at=at)
    for note in found.notes:
        say(note)
    return found.clips


def _timeline_options(options: TimelineOptions, *, wanted: bool, at: float | None) -> TimelineOptions | None:
    if wanted and at is not None:
        raise ActionrecError("--at scores one moment and --timeline all of them. Choose one.")
    if not wanted and options != TimelineOptions():
        raise ActionrecError("--window, --stride, --smooth and --threshold need --timeline.")
    return options if wanted else None


def _account(answers: list[Answer]) -> None:
    rejected = [answer for answer in answers if "reason" in answer]
    if len(rejected) == len(answers):
        path, reason = rejected[0]["path"], rejected[0]["reason"]
        raise ActionrecError(f"None of {plural(len(answers), 'input')} can be used, such as {path}: {reason}")
    say(f"Predicted {plural(len(answers) - len(rejected), 'input')} and rejected {len(rejected):,}.")


def _listed(paths: Location | Sequence[Location]) -> Sequence[Location]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths
