"""A folder for each class, optionally under `train/`, `val/` and `test/`."""

import re

from actionrec.datasets.clips import SPLIT_NAMES, Clip, Dataset, labels_of
from actionrec.datasets.text import examples
from actionrec.datasets.tree import Source, Tree
from actionrec.errors import ActionrecError

UCF_NAME = re.compile(r"v_(.+_g\d+)_c\d+")


def implied_group(stem: str) -> str | None:
    """`v_Archery_g01_c02` was cut from the same recording as every other `v_Archery_g01_*`."""
    match = UCF_NAME.fullmatch(stem)
    return match[1] if match else None


def _has_split_folders(root: str, sources: list[Source]) -> bool:
    tops = {source.folders[0] for source in sources}
    named = {top for top in tops if top.lower() in SPLIT_NAMES}
    if len(named) > 1 or named == tops:
        return True
    # Among other folders, a lone `train` with clips directly inside is a class: the vehicle, say.
    if named and all(len(source.folders) > 1 for source in sources if source.folders[0] in named):
        raise ActionrecError(
            f"In {root}, {min(named)}/ could be a split or a class, as it lies beside "
            f"{examples(sorted(tops - named))}. Move the other folders under train/, val/ or test/, "
            "or rename the class."
        )
    return False


def read_folders(tree: Tree) -> Dataset:
    sources = [source for source in tree.sources if source.folders]
    depth = int(_has_split_folders(tree.root, sources))
    clips = []
    for source in sources:
        split = SPLIT_NAMES.get(source.folders[0].lower()) if depth else None
        if len(source.folders) > depth and (split or not depth):
            clips.append(Clip(source.uri, source.folders[depth], implied_group(source.stem), split))
    skipped = tree.unused({clip.path for clip in clips})
    lists = [path for path in skipped if path.lower().endswith(".csv") and "/" not in path]
    hint = f" To use the labels in {lists[0]}, name that file instead of its folder." if lists else ""
    if not clips:
        raise ActionrecError(
            f"{tree.root} has no clips in class folders. It holds {examples(skipped) or 'no files'}. "
            f"Expected CLASS/clip.mp4, or CLASS/clip/0001.jpg for frames, optionally under train/.{hint}"
        )
    note = f"Skipped {len(skipped):,} files that are not clips in a class folder: {examples(skipped)}.{hint}"
    return Dataset(clips, labels_of(clips), notes=[note] if skipped else [])
