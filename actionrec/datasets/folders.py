"""A folder for each class, optionally under `train/`, `val/` and `test/`."""

import re
from collections import defaultdict

from actionrec.datasets.clips import SPLIT_NAMES, Clip, Dataset, Split, labels_of
from actionrec.datasets.locating import locate
from actionrec.datasets.names import same_name
from actionrec.datasets.text import examples
from actionrec.datasets.tree import MediaEntry, Tree
from actionrec.errors import ActionrecError
from actionrec.fs import files

UCF_NAME = re.compile(r"v_(.+_g\d+)_c\d+")
_SPLIT_WORD = re.compile("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)))
_GENERIC_WORDS = re.compile("(data|set|split|videos?|clips?|frames)*")


def implied_group(stem: str) -> str | None:
    """`v_Archery_g01_c02` was cut from the same recording as every other `v_Archery_g01_*`."""
    match = UCF_NAME.fullmatch(stem)
    return match[1] if match else None


def _loosely_named_splits(sources: list[MediaEntry]) -> dict[str, Split]:
    """Such as `training_set` or `seg_test`: a name like another split's, and a class in common with it."""
    alike: dict[tuple[str, str], dict[str, Split]] = defaultdict(dict)
    for top, inner in {source.folders[:2] for source in sources if len(source.folders) > 1}:
        if word := _SPLIT_WORD.search(top.lower()):
            rest = re.sub(r"[\W_]", "", top.lower().replace(word[0], "", 1))
            alike["" if _GENERIC_WORDS.fullmatch(rest) else rest, inner][top] = SPLIT_NAMES[word[0]]
    return {top: each[top] for each in alike.values() if len(set(each.values())) > 1 for top in each}


def _split_folders(root: str, sources: list[MediaEntry]) -> dict[str, Split]:
    """The split of each top folder, or nothing if they are classes."""
    tops = {source.folders[0] for source in sources}
    exact = {top: SPLIT_NAMES[top.lower()] for top in tops if top.lower() in SPLIT_NAMES}
    named = exact | _loosely_named_splits(sources)
    if len(exact) > 1 or named.keys() == tops:
        return named
    # Among other folders, a lone `train` with clips directly inside is a class: the vehicle, say.
    if named and all(len(source.folders) > 1 for source in sources if source.folders[0] in named):
        raise ActionrecError(
            f"In {root}, {min(named)}/ could be a split or a class, as it lies beside "
            f"{examples(sorted(tops - named.keys()))}. Move the other folders under train/, val/ or test/, "
            "or rename the class."
        )
    return {}


def read_folders(tree: Tree, *, poses: bool | None = None) -> Dataset:
    """`poses` is as `data.poses`."""
    sources = [s._replace(folders=tuple(map(same_name, s.folders))) for s in tree.sources if s.folders]
    splits = _split_folders(tree.root, sources)
    depth, clips = int(bool(splits)), []
    for source in sources:
        split = splits.get(source.folders[0])
        if len(source.folders) > depth and (split or not depth):
            label, group = files.as_text(source.folders[depth]), implied_group(files.as_text(source.stem))
            clips.append(Clip(source.uri, label, group, split))
    notes: list[str] = []
    used = {clip.path for clip in clips}
    if poses:
        clips = locate(clips, notes, poses=True, folders=[tree.root])
    skipped = tree.unused(used | {clip.path for clip in clips})
    lists = [
        path
        for path in skipped
        if path.lower().endswith((".csv", ".tsv", ".xlsx", ".boris", ".json")) and "/" not in path
    ]
    hint = f" To use the labels in {lists[0]}, name that file instead of its folder." if lists else ""
    if any(path.lower().endswith((".pkl", ".pickle")) for path in skipped) and not clips:
        hint += " Pickles are never read, since they could run any code: save each clip's array as .npy."
    if not clips:
        raise ActionrecError(
            f"{tree.root} has no clips in class folders. It holds {examples(skipped) or 'no files'}. "
            f"Expected CLASS/clip.mp4, or CLASS/clip/0001.jpg for frames, optionally under train/.{hint}"
        )
    note = f"Skipped {len(skipped):,} files that are not clips in a class folder: {examples(skipped)}.{hint}"
    notes += [note] if skipped else []
    if loose := sorted(top for top in splits if top.lower() not in SPLIT_NAMES):
        notes.append(f"These folders are read as splits, not classes: {examples(loose)}.")
    return Dataset(clips, labels_of(clips), notes=notes)
