"""Files that hold numbers already."""

from actionrec.extract.sources.base import Source


class ArrayFile(Source):
    kind, plural, suffix = "array", ".npy files", ".npy"


class SkeletonFile(Source):
    """NTU RGB+D's text format."""

    kind, plural, suffix = "skeleton", ".skeleton files", ".skeleton"
