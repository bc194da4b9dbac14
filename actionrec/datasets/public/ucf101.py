"""UCF101 (Soomro, Zamir and Shah, 2012)."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.folders import implied_group
from actionrec.datasets.public.common import locate, parse_lines, protocol
from actionrec.datasets.saved_splits import digest
from actionrec.datasets.tree import Tree
from actionrec.recipe.data import DataSettings


def _seventy_thirty(clips: list[Clip]) -> list[Clip]:
    """Hold out 30% of each class's groups: of 25, seven and eight in turn.

    Only the full lists decide, so the split is the same for every download.
    """
    groups = defaultdict(set)
    for clip in clips:
        groups[clip.label].add(clip.group or clip.path)
    held: set[str] = set()
    seen = 0
    for _, names in sorted(groups.items()):
        seen += len(names)
        held.update(sorted(names, key=digest)[: round(0.3 * seen) - len(held)])
    return [replace(clip, split="test" if (clip.group or clip.path) in held else "train") for clip in clips]


def annotations(tree: Tree, settings: DataSettings) -> Dataset:
    chosen = protocol(settings, "1", "2", "3", "70-30")
    labels = parse_lines(tree.find("classInd.txt"), lambda line: line.split()[1])
    known = {label: label for label in labels}

    def clip(line: str, split: Split) -> Clip:
        folder, name = line.split()[0].split("/")
        stem = name.removesuffix(".avi")
        return Clip(stem, known[folder], implied_group(stem), split)

    number = "1" if chosen == "70-30" else chosen
    clips = parse_lines(tree.find(f"trainlist0{number}.txt"), partial(clip, split="train"))
    clips += parse_lines(tree.find(f"testlist0{number}.txt"), partial(clip, split="test"))
    return Dataset(_seventy_thirty(clips) if chosen == "70-30" else clips, labels, official=True)


def read(tree: Tree, settings: DataSettings) -> Dataset:
    return locate(annotations(tree, settings), tree, frames_fps=25)
