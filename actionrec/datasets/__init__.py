"""Who is labelled what: every layout becomes one table of clips, and every clip gets a split."""

from actionrec.datasets.background import BACKGROUND
from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.reading import FORMATS, list_inputs, read_dataset
from actionrec.datasets.recordings import annotated_ranges, divide_recordings, has_recordings
from actionrec.datasets.splits import assign_splits

__all__ = [
    "BACKGROUND",
    "FORMATS",
    "Clip",
    "Dataset",
    "Split",
    "annotated_ranges",
    "assign_splits",
    "divide_recordings",
    "has_recordings",
    "list_inputs",
    "read_dataset",
]
