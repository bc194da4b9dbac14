"""Files that hold numbers already."""

from actionrec.extract.sources.base import Source


class ArrayFile(Source):
    kind, plural, suffix = "array", ".npy files", ".npy"
    suggested_recipe = "sttformer-small for skeletons or anticipation-small for features"


class SkeletonFile(Source):
    """NTU RGB+D's text format."""

    kind, plural, suffix = "skeleton", ".skeleton files", ".skeleton"
    suggested_recipe = "sttformer-small"
