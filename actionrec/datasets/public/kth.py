"""KTH (Schuldt, Laptev and Caputo, 2004)."""

import re

from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.public.common import locate, parse_lines, protocol
from actionrec.datasets.tree import Tree
from actionrec.recipe.data import DataSettings

FPS = 25
LABELS = ("boxing", "handclapping", "handwaving", "jogging", "running", "walking")
LINE = re.compile(rf"(person(\d\d)_({'|'.join(LABELS)})_(d[1-4]))\s+frames\s+(.+)")

STANDARD_TEST = (2, 3, 5, 6, 7, 8, 9, 10, 22)
HELD_OUT: dict[str, dict[Split, tuple[int, ...]]] = {
    "paper": {"test": (21, 22, 23, 24, 25)},  # the ConvLSTM paper holds out five people, without naming them
    "standard": {"test": STANDARD_TEST, "val": (1, 4, 19, 20, 21, 23, 24, 25)},
    "16-9": {"test": STANDARD_TEST},
}


def annotations(tree: Tree, settings: DataSettings) -> Dataset:
    held_out = HELD_OUT[protocol(settings, *HELD_OUT)]
    splits = {person: split for split, people in held_out.items() for person in people}

    def ranges(line: str) -> list[Clip]:
        match = LINE.fullmatch(line)
        if not match or settings.scenario not in (None, match[4]):  # prose, or the one missing video
            return []
        name, person, label, scenario, frames = match.groups()
        split = splits.get(int(person), "train")
        # Frames count from 1 and ranges are inclusive, so 1-25 is the first second.
        bounds = sorted(tuple(map(int, part.split("-"))) for part in frames.split(",") if part.strip())
        return [
            Clip(name, label, f"person{person}", split, (first - 1) / FPS, last / FPS, subsets=(scenario,))
            for first, last in bounds
        ]

    clips = [clip for video in parse_lines(tree.find("00sequences.txt"), ranges) for clip in video]
    return Dataset(clips, list(LABELS), official=True, score_whole_files=True)


def read(tree: Tree, settings: DataSettings) -> Dataset:
    listed = annotations(tree, settings)
    return locate(listed, tree, frames_fps=FPS, key=lambda source: source.stem.removesuffix("_uncomp"))
