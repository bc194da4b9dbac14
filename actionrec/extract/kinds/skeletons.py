"""Skeletons, from NTU's `.skeleton` files, NumPy arrays, or DeepLabCut's and SLEAP's files."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from actionrec.console import say
from actionrec.errors import BadSource
from actionrec.extract.kinds.arrays import ArrayExtractor
from actionrec.extract.sources import Source
from actionrec.extract.sources.arrays import PoseFile, SkeletonFile
from actionrec.media.axes import USUAL
from actionrec.media.pose_files import read_poses
from actionrec.media.skeletons import MIN_CONFIDENCE, as_skeletons, read_array, read_ntu, shows_confidence

NTU_FPS = 30.0
MAX_PERSONS = 16
FILES_SAMPLED, POSE_FILES_SAMPLED, COLUMNS_SAMPLED = 200, 4, 15


class Skeletons(ArrayExtractor):
    reads = ("skeleton", "array", "poses")
    gives = "skeletons"

    kind: Literal["skeletons"] = "skeletons"
    persons: int | None = Field(2, ge=1, le=MAX_PERSONS)
    """How many people to keep. None is one if a sample of DATA's files holds no more, and otherwise two.
    For pose files it is as many individuals as they follow."""
    copy_single_person: bool = False
    """In one-person `.skeleton` files, repeat that person as the second, as STTFormer does on NTU 120."""
    # These are left out at their defaults, so that they do not change the names of tables and runs.
    axes: str | None = Field(None, exclude_if=lambda axes: axes is None)
    """The order of an array's axes, such as `CTJP`: T frames, P persons, J joints and C coordinates. By
    default each file's values decide."""
    confidence: bool | None = Field(None, exclude_if=lambda confidence: confidence is None)
    """Whether an array's third column is a confidence, not depth. By default a sample of DATA decides."""
    min_confidence: float = Field(MIN_CONFIDENCE, ge=0, le=1, exclude_if=lambda low: low == MIN_CONFIDENCE)
    """A joint with a lower confidence counts as not seen."""

    @field_validator("axes")
    @classmethod
    def _check_axes(cls, axes: str | None) -> str | None:
        if axes is not None and "".join(sorted(axes.upper())) not in ("CJT", "CJPT"):
            raise ValueError("write T (frames), J (joints), C (coordinates) and any P (persons) once each")
        return axes and axes.upper()

    def source_fps(self, source: Source) -> float:
        return source.fps or (NTU_FPS if isinstance(source, SkeletonFile) else self.fps)

    def fitted_to(self, sources: Collection[Source]) -> Self:
        readable = sorted((each for each in sources if each.kind in self.reads), key=lambda each: each.path)
        found: dict[str, Any] = {}
        if self.confidence is None and self._has_confidence([s for s in readable if s.kind == "array"]):
            say(
                "The arrays' third column is read as each joint's confidence. If it is depth, set "
                "inputs.skeletons.extract.confidence=false."
            )
            found["confidence"] = True
        return self.model_copy(update=found | {"persons": self.persons or self._count_persons(readable)})

    def _has_confidence(self, arrays: list[Source]) -> bool:
        """Decided once for all files, and kept with the model, so that every clip gets the same columns."""
        votes = []
        for source in _some(arrays, COLUMNS_SAMPLED):
            with suppress(BadSource, PermissionError):  # ingest will reject it
                votes.append(shows_confidence(read_array(source.read()), axes=self.axes))
        return votes.count(True) > votes.count(False)

    def _count_persons(self, sources: list[Source]) -> int:
        count, both = 1, self.model_copy(update={"persons": 2, "copy_single_person": False})
        for source in _some([each for each in sources if isinstance(each, PoseFile)], POSE_FILES_SAMPLED):
            with suppress(BadSource, PermissionError):
                poses = read_poses(source.read(), min_confidence=self.min_confidence)
                frames = np.isfinite(poses).any(axis=(2, 3)).sum(axis=0)
                count = max(count, int(np.sum(frames >= frames.max() / 10)))  # the rest are false detections
        for source in _some([each for each in sources if not isinstance(each, PoseFile)], FILES_SAMPLED):
            with suppress(BadSource, PermissionError):
                if count == 1 and both.load(source).any(axis=(0, 2, 3)).all():
                    count = 2
        return min(count, MAX_PERSONS)

    def load(self, source: Source) -> np.ndarray:
        assert self.persons, "counted when the recipe was fitted to DATA"
        if isinstance(source, SkeletonFile):
            array = read_ntu(source.read(), copy_single_person=self.copy_single_person)
            return np.pad(array, [(0, 0), (0, max(0, self.persons - 2)), (0, 0), (0, 0)])[:, : self.persons]
        if isinstance(source, PoseFile):
            array = read_poses(source.read(), min_confidence=self.min_confidence)
            return as_skeletons(array, persons=self.persons, axes=USUAL)
        return as_skeletons(
            read_array(source.read(), min_confidence=self.min_confidence),
            persons=self.persons,
            axes=self.axes,
            has_confidence=bool(self.confidence),
            min_confidence=self.min_confidence,
        )


def _some(sources: list[Source], count: int) -> list[Source]:
    return sources[:: max(1, len(sources) // count)]
