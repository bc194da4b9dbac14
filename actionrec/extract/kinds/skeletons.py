"""Skeletons, from NTU's `.skeleton` files or from `.npy` files."""

from collections.abc import Collection
from typing import Literal, Self

import numpy as np
from pydantic import Field

from actionrec.errors import BadSource
from actionrec.extract.kinds.arrays import ArrayExtractor
from actionrec.extract.sources import Source
from actionrec.extract.sources.arrays import SkeletonFile
from actionrec.media.skeletons import as_skeletons, read_array, read_ntu

NTU_FPS = 30.0
FILES_SAMPLED = 200


class Skeletons(ArrayExtractor):
    reads = ("skeleton", "array")
    gives = "skeletons"

    kind: Literal["skeletons"] = "skeletons"
    persons: int | None = Field(2, ge=1, le=16)
    """How many people to keep. None is one if a sample of DATA's files holds no more, and otherwise two."""
    copy_single_person: bool = False
    """In one-person `.skeleton` files, repeat that person as the second, as STTFormer does on NTU 120."""

    def source_fps(self, source: Source) -> float:
        return source.fps or (NTU_FPS if isinstance(source, SkeletonFile) else self.fps)

    def fitted_to(self, sources: Collection[Source]) -> Self:
        if self.persons:
            return self
        readable = sorted((each for each in sources if each.kind in self.reads), key=lambda each: each.path)
        some = readable[:: max(1, len(readable) // FILES_SAMPLED)]
        return self.model_copy(update={"persons": 2 if any(map(_shows_two_people, some)) else 1})

    def load(self, source: Source) -> np.ndarray:
        assert self.persons, "counted when the recipe was fitted to DATA"
        if not isinstance(source, SkeletonFile):
            return as_skeletons(read_array(source.read()), persons=self.persons)
        array = read_ntu(source.read(), copy_single_person=self.copy_single_person)
        return np.pad(array, [(0, 0), (0, max(0, self.persons - 2)), (0, 0), (0, 0)])[:, : self.persons]


def _shows_two_people(source: Source) -> bool:
    try:
        return bool(Skeletons(fps=NTU_FPS, persons=2).load(source).any(axis=(0, 2, 3)).all())
    except (BadSource, PermissionError):  # ingest will reject it
        return False
