"""Counting a skeleton file's people."""

from actionrec.extract.kinds.skeletons import NTU_FPS, Skeletons
from actionrec.extract.sources import Source


def count_persons(source: Source) -> int:
    return Skeletons(fps=NTU_FPS, persons=None).fitted_to([source]).persons or 1
