"""JSON in ActivityNet's style, which THUMOS14 and many other detection data sets come in."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat

from actionrec.datasets.clips import SPLIT_NAMES, Split
from actionrec.datasets.label_files.base import Annotation, LabelFile, LabelFormat, segment, shaped
from actionrec.errors import unknown_name


class _Action(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    segment: tuple[FiniteFloat, FiniteFloat]


class _Video(BaseModel):
    subset: str | None = None
    annotations: list[_Action] = []


def _videos(file: LabelFile) -> Any:
    return file.json.get("database", file.json) if isinstance(file.json, dict) else None


def recognises(file: LabelFile) -> bool:
    videos = _videos(file)
    return isinstance(videos, dict) and any(
        isinstance(v, dict) and "annotations" in v for v in videos.values()
    )


def _split(name: str, subset: str | None) -> Split | None:
    named = {SPLIT_NAMES[word] for word in re.findall("train|val|dev|test", (subset or "").lower())}
    if subset and not named:
        raise ValueError(f"at {name}: {unknown_name('subset', subset, set(SPLIT_NAMES.values()))}")
    return "train" if "train" in named else min(named, default=None)  # "trainval" is for training


def read(file: LabelFile) -> Iterator[Annotation]:
    videos = shaped(_videos(file), dict[str, _Video])
    for name, video in videos.items():
        if video.annotations:
            # ActivityNet's own downloads have v_ before the name.
            path = file.find_media(name, f"v_{name}") or file.media(name)
            split = _split(name, video.subset)
            yield from (Annotation(segment(path, a.label, *a.segment, split)) for a in video.annotations)
    if empty := sum(not video.annotations for video in videos.values()):
        file.notes.append(f"Videos with no annotations are left out: {empty:,}.")


FORMAT = LabelFormat("ActivityNet-style JSON", (".json",), read, recognises)
