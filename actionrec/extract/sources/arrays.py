"""Files that hold numbers already."""

from contextlib import suppress

from actionrec.errors import BadSource
from actionrec.extract.sources.base import Source
from actionrec.media.skeletons import is_read_plainly, read_array


class ArrayFile(Source):
    kind, plural, suffix = "array", ".npy files", ".npy"
    suggested_recipe = "sttformer-small for skeletons or anticipation-small for features"

    def mark(self) -> str:
        """0.1.0 took every array of skeletons as it stood."""
        with suppress(BadSource):  # the extractor gives the reason
            if not is_read_plainly(read_array(self.read())):
                return "poses"
        return ""


class PoseFile(Source):
    """DeepLabCut's or SLEAP's results for one video."""

    kind, plural = "poses", "pose files"


class SkeletonFile(Source):
    """NTU RGB+D's text format."""

    kind, plural, suffix = "skeleton", ".skeleton files", ".skeleton"
    suggested_recipe = "sttformer-small"
