"""Kinetics 400, 600 and 700 (Kay et al., 2017)."""

import re
from dataclasses import replace

from actionrec.datasets.clips import SPLIT_NAMES, Clip, Dataset, labels_of
from actionrec.datasets.public.common import locate, parse_table
from actionrec.datasets.tree import MediaEntry, Tree
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe.data import DataSettings

COLUMNS = ("label", "youtube_id", "time_start", "time_end", "split")
LIST_NAME = re.compile(r"(.*[-_])?(train|val|validate|test)\.(csv|txt)")  # Kinetics-600 calls its CSVs .txt
MAX_LISTS = 16  # a tree with more such names is something else, and each look is a request


def find_lists(tree: Tree) -> list[str]:
    """The CSVs with Kinetics' columns. A test list without labels is not among them."""
    lists = []
    for uri in tree.matching(LIST_NAME.fullmatch)[:MAX_LISTS]:
        with files.open_file(uri) as file:
            start = file.read(200)
        if all(column.encode() in start for column in COLUMNS):
            lists.append(uri)
    return lists


def _clip(row: dict[str, str]) -> Clip:
    start, stop = (int(float(row[column])) for column in ("time_start", "time_end"))
    video = row["youtube_id"]
    return Clip(f"{video}_{start:06}_{stop:06}", row["label"], video, SPLIT_NAMES[row["split"]])


def _is_replacement(source: MediaEntry) -> bool:
    """CVDF's download has sound copies of its corrupt clips in `replacement/`, under the same names."""
    return any(folder.startswith("replacement") for folder in source.folders)


def read(tree: Tree, settings: DataSettings) -> Dataset:
    clips = list(dict.fromkeys(clip for uri in find_lists(tree) for clip in parse_table(uri, _clip)))
    if not clips:
        raise ActionrecError(
            f"{tree.root} holds no train.csv with the columns {', '.join(COLUMNS)}. Put the lists under it."
        )
    listed = Dataset(clips, labels_of(clips), official=True)
    dataset = locate(listed, tree, frames_fps=30, preferred=_is_replacement)
    if {"val", "test"} & {clip.split for clip in dataset.clips} != {"val"}:
        return dataset
    clips = [replace(clip, split="test") if clip.split == "val" else clip for clip in dataset.clips]
    note = "There are no labelled test clips, so the validation list serves as the test split."
    return replace(dataset, clips=clips, notes=[*dataset.notes, note])
