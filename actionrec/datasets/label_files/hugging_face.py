"""The `metadata.csv` of a Hugging Face video folder."""

from collections.abc import Iterator
from dataclasses import replace

from actionrec.datasets.clips import SPLIT_NAMES
from actionrec.datasets.label_files import spreadsheet, tables
from actionrec.datasets.label_files.base import Annotation, LabelFile, LabelFormat
from actionrec.datasets.label_files.media import relative_to

HEADINGS = {"filename": "path", "videofilename": "path"} | {
    heading: column for heading, column in spreadsheet.HEADINGS.items() if column != "path"
}


def recognises(file: LabelFile) -> bool:
    def is_header(headings: set[str]) -> bool:
        return "path" not in headings and spreadsheet.has_columns(file, headings, HEADINGS)

    return bool(tables.find_tables(file, is_header))


def read(file: LabelFile) -> Iterator[Annotation]:
    """A clip's split is the folder that it is in, if every clip is in such a folder."""
    clips = [each.clip for each in spreadsheet.read(file, HEADINGS)]
    top = file.folder if file.finder.data == file.uri else file.finder.data
    folders = [relative_to(top, clip.path).lower().split("/")[:-1] for clip in clips]
    splits = [next((SPLIT_NAMES[name] for name in its if name in SPLIT_NAMES), None) for its in folders]
    for clip, split in zip(clips, splits if all(splits) else [None] * len(clips), strict=True):
        yield Annotation(replace(clip, split=clip.split or split))


FORMAT = LabelFormat(
    "Hugging Face metadata", tables.SUFFIXES, read, recognises, marks_folder=r"metadata\.csv"
)
