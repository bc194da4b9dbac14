"""`predict` and `load`: a trained model on raw files."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import cast

from actionrec.console import plural, say
from actionrec.datasets import BACKGROUND, Clip, list_inputs
from actionrec.datasets.label_files.base import Export
from actionrec.datasets.locating import locate
from actionrec.errors import ActionrecError, BadSource
from actionrec.fs import files
from actionrec.inference.model import Model
from actionrec.inference.reader import check_rate, check_times
from actionrec.inference.segments import TimelineOptions
from actionrec.media.gaps import Gap, note_gaps
from actionrec.outputs.annotations import LABEL_WRITERS, LabelOutput, recordings_of
from actionrec.outputs.writers import MOST_DRAWN, WRITERS, Answer, checked_output
from actionrec.recipe.data import DataSettings
from actionrec.recipe.loading import validate
from actionrec.recipe.schema import IngestSettings
from actionrec.results import Prediction
from actionrec.sampling.timing import Span
from actionrec.workspace import Location, Workspace


def load(model: Location, *, workspace: Location | None = None) -> Model:
    """Load a trained model, to predict with it many times.

    Args:
        model: A model's name, which means its champion or else its newest version; or an MLflow URI or
            folder.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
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
) -> list[Prediction]:
    """Score each input with a trained model, as `Model.predict` or `Model.timeline` does.

    Several files, a folder or a CSV make a batch: it is resumable, goes into a Parquet table, and answers an
    unusable input with its `reason`. A single file raises instead, and writes only the `output` asked for.

    Args:
        model: A model's name, which means its champion or else its newest version; or an MLflow URI or
            folder.
        inputs: Files, folders, CSVs or S3 URIs.
        at: Recognise the action around this many seconds into each input, or anticipate from there.
        timeline: Say what happens when, as `segments`. The next four arguments go with it.
        window: The length of a timeline's windows in seconds. By default it is a training clip's.
        stride: The seconds between windows. By default the model chooses.
        smooth: Scores are averaged over this many seconds. By default the model chooses.
        threshold: Stretches whose score does not exceed this get no segment. By default the model chooses.
        fps: The rate of a folder of frames or an array. For a video, it wins over the header's.
        output: Files to write, as `.csv`, `.json`, `.jsonl` or `.parquet`. Timelines can also be written as
            `.png`, `.eaf`, `.boris`, `.labelstudio.json`, `.summary.csv` or `.mp4`.
        annotation_fps: The rate at which Label Studio counts frames. By default it is the one used in
            training.
        engine: Where a batch runs: `local`, `ray`, or `auto` to choose by its size.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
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
        if loaded.recipe.reads_only_skeletons:
            clips = list(dict.fromkeys(locate(clips, [], poses=True)))
        of_frames = loaded.card.source_fps if of_timelines else None  # for drawing on a folder of them
        rates = {
            c.path: c.fps or (of_frames if of_frames and files.is_folder(c.path) else None) for c in clips
        }
        annotation_fps = annotation_fps or loaded.recipe.data.annotation_fps
        exports = [LabelOutput(*each, rates, annotation_fps=annotation_fps) for each in of_timelines.items()]
        if is_single:
            path, fps = clips[0].path, clips[0].fps
            with naming(path):
                if options:
                    answer = loaded.timeline(path, **asdict(options), fps=fps)
                else:
                    answer = loaded.predict(path, at=at, fps=fps)
            answers: list[Answer] = [dict(answer)]
        else:
            from actionrec.runs.batch_prediction import predict_batch

            answers, table = predict_batch(space, loaded, clips, at=at, timeline=options, settings=settings)
            _account(answers)
            outputs |= {} if ".parquet" in outputs.values() else {table: ".parquet"}
    _note_gaps(answers)
    for uri, suffix in outputs.items():
        files.write(uri, functools.partial(WRITERS[suffix], answers))
        say(f"Wrote {uri}")
    classes = [label for label in loaded.labels if label != BACKGROUND]
    for each in exports:
        each.write(Export(recordings_of(answers), classes, rates, predicted=True))
    return cast(list[Prediction], answers)


def _note_gaps(answers: Sequence[Answer]) -> None:
    gaps: dict[str, set[Gap]] = {}
    for answer in answers:
        for gap in answer.get("gaps", ()):
            gaps.setdefault(answer["path"], set()).add(
                Gap(gap["start_seconds"], gap["stop_seconds"], 0, gap["cause"])
            )
    note_gaps({path: sorted(each) for path, each in gaps.items()})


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
