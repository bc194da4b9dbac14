"""Label Studio's JSON export, and tasks that it can import."""

import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO
from urllib.parse import quote, unquote

from pydantic import BaseModel, Field, FiniteFloat

from actionrec.datasets.clips import Clip, span
from actionrec.datasets.label_files.base import (
    Annotation,
    Export,
    LabelFile,
    LabelFormat,
    LabelWriter,
    segment,
    shaped,
)
from actionrec.datasets.label_files.media import relative_to
from actionrec.datasets.tree import media_suffixes
from actionrec.fs import files

LOCAL_FILES = "/data/local-files/?d="
RATE = "annotation_fps"
"""Tasks that actionrec writes keep their rate in their data, which Label Studio exports unchanged."""


class _Frames(BaseModel):
    start: FiniteFloat
    end: FiniteFloat


class _Value(BaseModel):
    timelinelabels: list[str] = []
    ranges: list[_Frames] = []
    labels: list[str] = []
    start: FiniteFloat | None = None
    end: FiniteFloat | None = None
    choices: list[str] = []


class _Result(BaseModel):
    from_name: str = ""
    value: _Value = _Value()


class _Work(BaseModel):
    """One person's annotation of one task."""

    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Work] | None = None
    predictions: list[_Work | int] = []


def _tasks(file: LabelFile) -> list[Any]:
    return file.json if isinstance(file.json, list) else [file.json]


def recognises(file: LabelFile) -> bool:
    return any(isinstance(task, dict) and isinstance(task.get("data"), dict) for task in _tasks(file))


def _media(file: LabelFile, task: _Task) -> str:
    texts = [each for each in (task.data.get("video"), *task.data.values()) if isinstance(each, str)]
    stated = (unquote(text.removeprefix(LOCAL_FILES).partition("?")[0]) for text in texts)
    if not (
        path := next((each for each in stated if each.lower().endswith(tuple(media_suffixes()[0]))), None)
    ):
        raise ValueError(f"a task names no video: its data is {task.data!r:.100}.")
    upload = re.search(r"upload/\d+/[0-9a-f]{8}-(.+)", path)
    return file.media(path, *(upload.groups() if upload else ()))


def _rate(file: LabelFile, task: _Task) -> float:
    if rate := file.settings.annotation_fps or task.data.get(RATE):
        return shaped(rate, Annotated[FiniteFloat, Field(gt=0)])  # type: ignore[arg-type]
    raise ValueError(
        "it counts frames, at a rate that Label Studio does not export. Set data.annotation_fps to the "
        "frameRate of the <Video> tag in the project's labelling setup. If the tag has none, that is "
        "data.annotation_fps=24, whatever the videos' own rate is."
    )


def _annotations(file: LabelFile, task: _Task, work: _Work) -> Iterator[Annotation]:
    path = _media(file, task)
    starts = {frames.start for result in work.result for frames in result.value.ranges}
    for result in work.result:
        value, clips = result.value, []
        for label, frames in itertools.product(value.timelinelabels, value.ranges):
            # Frames count from 1 and include the end. A frame on which the next range starts belongs to that.
            end = frames.end - (frames.end in starts and frames.end > max(1, frames.start))
            clips.append(
                segment(path, label, (frames.start - 1) / _rate(file, task), end / _rate(file, task))
            )
        if value.start is not None and value.end is not None:  # marked on the sound track, in seconds
            clips += [segment(path, label, value.start, value.end) for label in value.labels]
        elif not value.ranges:
            clips += [Clip(path, label) for label in value.choices]
        yield from (Annotation(clip, tier=result.from_name) for clip in clips)


def read(file: LabelFile) -> Iterator[Annotation]:
    tasks = shaped(_tasks(file), list[_Task])
    # An export always has `annotations`, so a model's predictions are never mistaken for a person's work.
    is_import = all(task.annotations is None for task in tasks)
    undone = repeated = 0
    for task in tasks:
        listed = task.predictions if is_import else task.annotations or []
        works = [work for work in listed if isinstance(work, _Work) and not work.was_cancelled]
        undone, repeated = undone + (not works), repeated + (len(works) > 1)
        if works:
            latest = max(reversed(works), key=lambda work: (work.ground_truth, work.updated_at or ""))
            yield from _annotations(file, task, latest)
    if is_import:
        file.notes.append("These are predictions that nobody has submitted in Label Studio.")
    if undone:
        file.notes.append(f"Tasks that are skipped or not annotated are left out: {undone:,}.")
    if repeated:
        file.notes.append(f"Tasks with several annotations give their ground truth or latest: {repeated:,}.")


def write(export: Export, file: BinaryIO) -> None:
    rate, folder = export.annotation_fps, posixpath.dirname(export.uri)
    assert rate

    def result(number: int, clip: Clip) -> dict[str, Any]:
        first, last = (round(seconds * rate) for seconds in span(clip))
        value = {
            "ranges": [{"start": first + 1, "end": max(first + 1, last)}],
            "timelinelabels": [clip.label],
        }
        names = {"from_name": "videoLabels", "to_name": "video", "type": "timelinelabels"}
        return {"id": f"segment{number}", **names, "value": value}

    def task(path: str, clips: list[Clip]) -> dict[str, Any]:
        local = LOCAL_FILES + quote(relative_to(folder, path), errors="surrogateescape")
        work = {"result": [result(number, clip) for number, clip in enumerate(clips)]}
        data = {"video": path if files.is_remote(path) else local, RATE: rate}
        return {"data": data, "predictions" if export.predicted else "annotations": [work]}

    file.write(
        json.dumps([task(path, clips) for path, clips in export.recordings.items()], indent=1).encode()
    )


FORMAT = LabelFormat(
    "Label Studio's JSON export",
    (".json",),
    read,
    recognises,
    writer=LabelWriter(".labelstudio.json", write, counts_frames=True),
)
