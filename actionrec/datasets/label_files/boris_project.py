"""A BORIS project (Friard and Gamba, 2016)."""

import datetime
import json
import posixpath
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from actionrec.datasets.clips import Clip, span
from actionrec.datasets.label_files.base import (
    Annotation,
    Export,
    LabelFile,
    LabelFormat,
    LabelWriter,
    in_lanes,
    shaped,
)
from actionrec.datasets.label_files.boris_events import Behaviour, Event, paired, placed, queue_of
from actionrec.datasets.label_files.media import relative_to
from actionrec.datasets.text import examples

# The time, subject, behaviour and modifiers. A comment and a frame number may follow.
_Event = Annotated[
    tuple[FiniteFloat, str, str, str], BeforeValidator(lambda row: row[:4] if isinstance(row, list) else row)
]


class _Ethogram(BaseModel):
    code: str
    type: str


class _MediaInfo(BaseModel):
    length: dict[str, FiniteFloat] = {}
    fps: dict[str, Any] = {}


class _Observation(BaseModel):
    file: dict[str, list[str]]
    events: list[_Event]
    offset: FiniteFloat | None = Field(None, alias="time offset")
    interval: tuple[FiniteFloat, FiniteFloat] = Field((0, 0), alias="observation time interval")
    media_info: _MediaInfo = _MediaInfo()


class _Project(BaseModel):
    behaviors_conf: dict[str, _Ethogram]
    observations: dict[str, dict[str, Any]]


def _observed(file: LabelFile, name: str, seen: _Observation, states: set[str]) -> Iterator[Annotation]:
    videos, offset = seen.file.get("1", []), seen.offset or 0
    if not videos or set(videos[:-1]) - seen.media_info.length.keys():
        raise ValueError(
            f"the observation {name!r} lacks its videos or their lengths. Save it again in BORIS."
        )
    queue = queue_of(videos, [seen.media_info.length[video] for video in videos[:-1]], offset=offset)
    events = (Event(*event, "either" if event[2] in states else "point") for event in seen.events)
    behaviours = list(paired(events, observation=name))
    if behaviours and seen.interval[0] > offset:
        behaviours.append(Behaviour("not annotated", "", offset, seen.interval[0]))
    for video, rate in seen.media_info.fps.items():
        if behaviours and video in videos and isinstance(rate, int | float) and rate > 0:
            file.finder.rates[file.media(video)] = float(rate)
    return placed(file, behaviours, queue)


def read(file: LabelFile) -> Iterator[Annotation]:
    project = shaped(file.json, _Project)
    states = {each.code for each in project.behaviors_conf.values() if each.type.startswith("State")}
    known = {each.code for each in project.behaviors_conf.values()}
    filmed = {name: each for name, each in project.observations.items() if each.get("type") == "MEDIA"}
    for name, seen in shaped(filmed, dict[str, _Observation]).items():
        if unknown := {event[2] for event in seen.events} - known:
            raise ValueError(
                f"the observation {name!r} uses {examples(map(repr, sorted(unknown)))}, which the ethogram "
                "lacks. Add it there as a state or a point event."
            )
        yield from _observed(file, name, seen, states)
    if others := [repr(name) for name in project.observations if name not in filmed]:
        file.notes.append(f"Observations with no video are left out: {examples(others)}.")


def _events(clips: list[Clip], points: set[str]) -> list[list[Any]]:
    """A subject's states of one behaviour alternate, so those that overlap go to further subjects."""
    events = []
    for label in dict.fromkeys(clip.label for clip in clips):
        for lane, clip in in_lanes(clip for clip in clips if clip.label == label):
            times = span(clip)[: 1 if label in points else 2]
            events += [[round(at, 3), f"subject {lane + 1}" if lane else "", label, "", ""] for at in times]
    return sorted(events, key=lambda event: event[0])


def write(export: Export, file: BinaryIO) -> None:
    clips = [clip for its in export.recordings.values() for clip in its]
    points = {clip.label for clip in clips} - {c.label for c in clips if c.start_seconds != c.stop_seconds}
    now = datetime.datetime.now().isoformat(timespec="seconds")
    observations: dict[str, dict[str, Any]] = {}
    for path, its in export.recordings.items():
        video, name = relative_to(posixpath.dirname(export.uri), path), posixpath.basename(path)
        observations[video if name in observations else name] = {
            "type": "MEDIA",
            "file": {str(player): [video] if player == 1 else [] for player in range(1, 9)},
            "date": now,
            "description": "Predicted by a model, and not yet checked." if export.predicted else "",
            "time offset": 0.0,
            "observation time interval": [0, 0],
            "events": _events(its, points),
            "independent_variables": {},
            "close_behaviors_between_videos": False,
            # BORIS measures a video's length and rate when it first opens the observation.
            "media_info": {"length": {}, "fps": {}, "hasVideo": {video: True}, "hasAudio": {video: False}}
            | {"offset": {"1": 0.0}},
        }
    blank = dict.fromkeys(("key", "description", "category", "excluded", "coding map"), "")
    ethogram: list[dict[str, object]] = [
        {"code": label, "type": "Point event" if label in points else "State event", "modifiers": {}, **blank}
        for label in dict.fromkeys([*export.labels, "not annotated"])
    ]
    names = sorted({event[1] for each in observations.values() for event in each["events"]} - {""})
    project = {
        "project_format_version": "7.0",
        "project_name": posixpath.splitext(posixpath.basename(export.uri))[0],
        "project_date": now,
        "project_description": "",
        "time_format": "hh:mm:ss",
        "subjects_conf": dict(enumerate({"key": "", "name": name, "description": ""} for name in names)),
        "behaviors_conf": dict(enumerate(ethogram)),
        "observations": observations,
        "behavioral_categories": [],
        "independent_variables": {},
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
    }
    file.write(json.dumps(project).encode())


FORMAT = LabelFormat(
    "a BORIS project", (".boris",), read, writer=LabelWriter(".boris", write, edited_in_place=True)
)
