"""The one table that every layout becomes."""

import math
from dataclasses import dataclass, field
from typing import Literal

Split = Literal["train", "val", "test"]
Range = tuple[float, float]
"""A start and an exclusive stop in seconds. Infinity is the end of the file."""


@dataclass(frozen=True, slots=True)
class Clip:
    """A labelled file, or a labelled stretch of one."""

    path: str
    """An absolute path or S3 URI: a video, a folder of frames, a `.skeleton` or a `.npy`."""
    label: str
    group: str | None = None
    """Clips of one group, such as a person or a recording, stay in one split."""
    split: Split | None = None
    start_seconds: float | None = None
    stop_seconds: float | None = None
    """Exclusive. None is the end of the file."""
    fps: float | None = None
    """The rate of an input that carries no clock."""
    subsets: tuple[str, ...] = ()
    """Named parts of the test set that get their own results, such as a KTH scenario."""
    point_seconds: float | None = None
    """The moment of a point event. Its start and stop lie a little before and after it."""


@dataclass(frozen=True)
class Dataset:
    clips: list[Clip]
    labels: list[str]
    """Every class, in the order of the model's outputs. A class list may name some that have no clip."""
    verbs: dict[str, str] = field(default_factory=dict)
    """Each label's verb, where the data set has verbs."""
    nouns: dict[str, str] = field(default_factory=dict)
    many_shot: frozenset[str] = frozenset()
    """The labels that mean recall is restricted to, where the protocol restricts it."""
    many_shot_verbs: frozenset[str] = frozenset()
    many_shot_nouns: frozenset[str] = frozenset()
    official: bool = False
    """Published splits run as they are, so an overlap between them is reported and not refused."""
    score_whole_files: bool = False
    """A file's clips are scored together as one test item, as KTH's ranges are."""
    score_unusable: bool = False
    """A test clip with no history counts as wrong instead of being left out, as in EPIC-100."""
    notes: list[str] = field(default_factory=list)
    """What the user should hear, such as how much of a download is missing."""
    unannotated: dict[str, list[Range]] = field(default_factory=dict)
    """By path, the time that rows mark as not annotated. It is neither a class nor background."""
    divided: dict[str, dict[Split, list[Range]]] = field(default_factory=dict)
    """By path, each split's time in a recording that lies in several. Read it with `annotated_ranges`."""
    location: str = ""
    """The file or folder that it was read from, which owns its remembered splits."""


SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def labels_of(clips: list[Clip]) -> list[str]:
    return sorted({clip.label for clip in clips})


def span(clip: Clip) -> Range:
    """The clip's start and stop in seconds; a clip that runs to the end of its file stops at infinity."""
    return clip.start_seconds or 0.0, math.inf if clip.stop_seconds is None else clip.stop_seconds
