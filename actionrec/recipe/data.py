"""The `data` part of a recipe: how DATA is read and split."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from actionrec.recipe.section import Section

Names = Annotated[list[str], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]
"""A list, or one name alone."""


def _is_unset(value: object) -> bool:
    """Such a field is not stored, so that a recipe that does without it keeps its fingerprint."""
    return value is None


class DataSettings(Section):
    format: str = "auto"
    """The layout of DATA. `auto` tells it from the file's content, or from the files in the folder."""
    root: str | None = Field(None, exclude_if=_is_unset)
    """A folder under which to look for the recordings that a label file names, before looking beside it."""
    poses: bool | None = Field(None, exclude_if=_is_unset)
    """Read each video's pose file in its place. By default that is done for a recipe that reads skeletons
    alone, and where most of the videos are absent but have one."""
    tiers: Names | None = Field(None, exclude_if=_is_unset)
    """Read only these tiers of ELAN files, or controls of a Label Studio export. The default is all."""
    subjects: Names | None = Field(None, exclude_if=_is_unset)
    """Read only these subjects of BORIS, or participants of ELAN. The default is all."""
    annotation_fps: float | None = Field(None, gt=0, le=10_000, exclude_if=_is_unset)
    """The rate at which a label file counts frames. Label Studio's exports need it."""
    split: str | None = None
    """Which official split of a public data set to use. The default is its first."""
    scenario: Literal["d1", "d2", "d3", "d4"] | None = None
    """Use only this KTH scenario. The default is all four."""
    val_fraction: float = Field(0.15, ge=0, lt=1)
    """The share of training clips held out for validation, when DATA names none."""
    test_fraction: float = Field(0.2, ge=0, lt=1)
    """The share of clips held out for testing, when DATA names none."""
    folds: Annotated[int, Field(ge=2)] | Literal["groups"] | None = None
    """Also cross-validate on all of DATA, in this many folds or with one for each of its `groups`."""
    background: bool = False
    """Learn a `background` class from the gaps between a video's segments."""
    decoder: Literal["pyav", "decord"] = "pyav"
    max_rejected: float = Field(0.5, ge=0, le=1)
    """The failure budget: the command fails when a greater share of the files is rejected, or that
    share of one class and most of it."""
