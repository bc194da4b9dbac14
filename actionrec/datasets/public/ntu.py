"""NTU RGB+D 60 (Shahroudy et al., 2016) and 120 (Liu et al., 2019) skeletons. File names say everything."""

import posixpath
import re

from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.public.common import missing_note, protocol, require_clips
from actionrec.datasets.public.ntu_actions import ACTIONS
from actionrec.datasets.text import read_text
from actionrec.datasets.tree import Tree
from actionrec.recipe.data import DataSettings

NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R\d{3}A(\d{3})")
FPS = 30
SAMPLES = {60: 56_880, 120: 114_480}
LAST_SETUP = {60: 17, 120: 32}
PROTOCOLS = {60: ("xsub", "xview"), 120: ("xsub", "xset")}
TRAINING_PERFORMERS = frozenset(
    {1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38}
    | {45, 46, 47, 49, 50, 52, 53, 54, 55, 56, 57, 58, 59, 70, 74, 78, 80}
    | {81, 82, 83, 84, 85, 86, 89, 91, 92, 93, 94, 95, 97, 98, 100, 103}
)


def _samples(tree: Tree) -> dict[str, str]:
    """The URI of each sample, by name."""
    found = tree.matching(lambda name: name.endswith(".skeleton") and NAME.fullmatch(name[:-9]))
    return dict(sorted((posixpath.basename(uri)[:-9], uri) for uri in found))


def recognise(tree: Tree) -> str | None:
    """NTU's names count only in NTU's own folders: sorted into other folders, they are the user's classes."""
    samples = _samples(tree)
    folders = {posixpath.dirname(uri) for uri in samples.values()}
    if not folders or not all(
        folder == tree.root or "nturgb" in posixpath.basename(folder) for folder in folders
    ):
        return None
    return "ntu120" if int(max(samples)[1:4]) > LAST_SETUP[60] else "ntu60"


def read(tree: Tree, settings: DataSettings, *, classes: int) -> Dataset:
    chosen = protocol(settings, *PROTOCOLS[classes])
    lists = tree.matching(lambda name: "missing" in name.lower() and name.endswith(".txt"))
    excluded = {match[0] for uri in lists for match in NAME.finditer(read_text(uri))}
    labels = [f"A{number:03} {name}" for number, name in enumerate(ACTIONS[:classes], start=1)]
    clips = []
    skipped = 0
    for name, uri in _samples(tree).items():
        setup, camera, performer, action = map(int, NAME.findall(name)[0])
        if setup > LAST_SETUP[classes] or not 1 <= action <= classes:
            continue
        if name in excluded:
            skipped += 1
            continue
        trains = {"xsub": performer in TRAINING_PERFORMERS, "xview": camera != 1, "xset": setup % 2 == 0}
        split: Split = "train" if trains[chosen] else "test"
        clips.append(Clip(uri, labels[action - 1], f"P{performer:03}", split, fps=FPS))
    require_clips(len(clips), tree, expected="files such as S001C001P001R001A001.skeleton")
    listed = sum(int(name[1:4]) <= LAST_SETUP[classes] for name in excluded)
    notes = missing_note(len(clips), SAMPLES[classes] - listed)
    if skipped:
        notes.append(f"Skipped {skipped:,} samples that the publishers list as incomplete.")
    return Dataset(clips, labels, official=True, notes=notes)
