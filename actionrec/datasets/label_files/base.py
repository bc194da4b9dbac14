"""What a kind of label file must provide, and what it is given."""

import functools
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from actionrec.datasets.clips import Clip, Split, span
from actionrec.datasets.label_files.media import MediaFinder
from actionrec.datasets.text import read_text
from actionrec.recipe.data import DataSettings

MAX_NUMBER = 1e7  # 115 days, in seconds; beyond it lie epoch times
Shape = TypeVar("Shape")


class Annotation(NamedTuple):
    """A row of a label file. A point event starts and stops at once."""

    clip: Clip
    tier: str = ""
    subject: str = ""


@dataclass
class LabelFile:
    """A file that is being read."""

    uri: str
    settings: DataSettings
    finder: MediaFinder
    labelled: bool = True
    """False for a list to predict on, which needs no labels."""
    notes: list[str] = field(default_factory=list)
    _stated: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.uri)

    @functools.cached_property
    def text(self) -> str:
        return read_text(self.uri)

    @functools.cached_property
    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except json.JSONDecodeError as error:
            raise ValueError(
                f"line {error.lineno}, column {error.colno}: this is not JSON ({error.msg}). Export it again."
            ) from None
        except RecursionError:
            raise ValueError("it is nested too deeply to be a label file.") from None

    def find_media(self, stated: str, *also_called: str) -> str | None:
        """Where the recording that this file calls `stated` is on this machine, if it is."""
        found = self.finder.find(stated, also_called, beside=self.folder)
        if found and (other := self._stated.setdefault(found, stated)) != stated:
            raise ValueError(
                f"it names both {other} and {stated}, and {found} could be either. Give each its own file "
                "under data.root, in folders or with names like those."
            )
        return found

    def media(self, stated: str, *also_called: str) -> str:
        """As `find_media`, but a recording that is absent gets the path at which it was expected."""
        found = self.find_media(stated, *also_called)
        return found or self.finder.expected(stated, also_called, beside=self.folder)


@dataclass(frozen=True)
class Export:
    """Labels that are to be written."""

    recordings: dict[str, list[Clip]]
    """Each recording's clips in order of time. They may overlap, and a recording may have none."""
    labels: list[str]
    rates: dict[str, float | None]
    """The rate of each recording that carries no clock."""
    predicted: bool = False
    """A model made them, and a person has yet to check them."""
    uri: str = ""
    """Where they are written."""
    annotation_fps: float | None = None


@dataclass(frozen=True)
class LabelWriter:
    suffix: str
    """How an output's name ends."""
    write: Callable[[Export, BinaryIO], None]
    needs_times: bool = True
    counts_frames: bool = False
    """It needs `Export.annotation_fps`."""
    one_recording: bool = False
    """A file holds no more."""
    edited_in_place: bool = False
    """The tool saves corrections in this same file, so it is never overwritten."""


@dataclass(frozen=True)
class LabelFormat:
    """A kind of label file. Its functions raise ValueError for a fault in a file, without its name."""

    title: str
    suffixes: tuple[str, ...]
    read: Callable[[LabelFile], Iterable[Annotation]]
    recognises: Callable[[LabelFile], bool] = lambda file: True
    """Whether a file with one of `suffixes` is of this kind."""
    marks_folder: str | None = None
    """A pattern of file names. A folder that holds such files is read as this kind without being asked."""
    writer: LabelWriter | None = None


def shaped(value: Any, shape: type[Shape]) -> Shape:
    """Check parsed JSON against a type, and name the first place where it differs."""
    try:
        return TypeAdapter(shape).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        found = "" if first["type"] == "missing" else f", but it is {first['input']!r:.60}"
        raise ValueError(
            f"at {' > '.join(map(str, first['loc'])) or 'the top'}: {first['msg']}{found}."
        ) from None


def segment(path: str, label: str, start: float, stop: float, split: Split | None = None) -> Clip:
    """A tool's annotation as a clip. It may begin before its recording does."""
    what = f"{label!r} at {start:g}–{stop:g} s of {posixpath.basename(path)}"
    if stop < start:
        raise ValueError(f"{what} stops before it starts.")
    if not 0 <= stop <= MAX_NUMBER:
        raise ValueError(f"{what} lies outside the recording. Times must count from its start.")
    if not (label := " ".join(label.strip().splitlines())):
        raise ValueError(f"{what} has no label.")
    return Clip(path, label, None, split, round(max(0.0, start), 6), round(stop, 6))


def in_lanes(clips: Iterable[Clip]) -> Iterator[tuple[int, Clip]]:
    """Number clips that are in order of time, so that those with one number do not overlap."""
    free_from: list[float] = []
    for clip in clips:
        start, stop = span(clip)
        lane = next((n for n, seconds in enumerate(free_from) if seconds <= start), len(free_from))
        free_from[lane : lane + 1] = [max(stop, start + 0.001)]  # tools count milliseconds
        yield lane, clip
