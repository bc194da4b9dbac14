"""Which clips must share a split, and where the splits that DATA names break that rule."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from actionrec.datasets.clips import Clip, span
from actionrec.datasets.text import examples

Members = list[int]  # positions in the list of clips


def _collect(keys: Iterable[str | None]) -> dict[str, Members]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        if key is not None:
            members[key].append(index)
    return members


def _named_splits(clips: list[Clip], members: Members) -> dict[str, Clip]:
    """A clip from each split that DATA names among `members`."""
    return {split: clips[index] for index in reversed(members) if (split := clips[index].split)}


def overlapping_runs(clips: list[Clip], members: Members) -> list[Members]:
    """One recording's `members` in order of time, cut wherever no segment runs on."""
    runs: list[Members] = []
    covered = -math.inf
    for index in sorted(members, key=lambda index: span(clips[index])):
        start, stop = span(clips[index])
        if start >= covered:
            runs.append([])
        runs[-1].append(index)
        covered = max(covered, stop)
    return runs


def footage(clips: list[Clip], contents: Mapping[str, str]) -> list[str]:
    """A name for each clip's footage, which does not depend on its path.

    It is the file's content hash. Where DATA's own splits divide a file, each run of
    overlapping segments is footage of its own.
    """
    names = [contents[clip.path] for clip in clips]
    for content, members in _collect(names).items():
        if len(_named_splits(clips, members)) > 1:
            for run in overlapping_runs(clips, members):
                for index in run:
                    names[index] = f"{content}@{span(clips[run[0]])[0]}"
    return names


def find_units(clips: list[Clip], names: list[str], linked: Iterable[Members] = ()) -> list[Members]:
    """The connected components of "same footage", "same group" and being `linked`."""
    parent = {name: name for name in names}

    def root(name: str) -> str:
        while parent[name] != name:
            parent[name] = parent[parent[name]]
            name = parent[name]
        return name

    for first, *others in filter(None, [*_collect(clip.group for clip in clips).values(), *linked]):
        for index in others:
            parent[root(names[index])] = root(names[first])
    return list(_collect(map(root, names)).values())


def _describe(clip: Clip) -> str:
    start, stop = span(clip)
    whole = clip.start_seconds is None and clip.stop_seconds is None
    return clip.path if whole else f"{clip.path} at {start:g}–{stop:g} s"


def _divided(clips: list[Clip], sets: Iterable[Members]) -> Iterator[dict[str, Clip]]:
    return (sides for members in sets if len(sides := _named_splits(clips, members)) > 1)


def _pair(sides: dict[str, Clip]) -> str:
    return " and ".join(f"{_describe(clip)} ({split})" for split, clip in sorted(sides.items()))


def find_leaks(clips: list[Clip], names: list[str], units: list[Members]) -> list[str]:
    """A sentence for each way in which the named splits overlap."""
    leaks = []
    if copies := [_pair(sides) for sides in _divided(clips, _collect(names).values())]:
        leaks.append(f"The same footage is in more than one split: {examples(copies, limit=2)}.")
    groups = [
        f"{next(iter(sides.values())).group!r} ({' and '.join(sorted(sides))})"
        for sides in _divided(clips, _collect(clip.group for clip in clips).values())
    ]
    if groups:
        leaks.append(f"The same group is in more than one split: {examples(groups)}.")
    if not leaks and (chains := [_pair(sides) for sides in _divided(clips, units)]):
        leaks.append(
            f"Rows with no split share a group or footage with two splits: {examples(chains, limit=2)}."
        )
    return leaks


def copies_among(clips: list[Clip], copies: Iterable[Collection[str]]) -> list[Members]:
    """The clips of each set of files."""
    of_file = _collect(clip.path for clip in clips)
    return [[index for path in sorted(paths) for index in of_file.get(path, [])] for paths in copies]


def find_parted_copies(clips: list[Clip], copies: list[Members]) -> list[str]:
    """A sentence about copies of one video that lie in different splits, if there are any."""
    if not (pairs := [_pair(sides) for sides in _divided(clips, copies)]):
        return []
    return [
        f"DATA's own splits part what look like copies of one video: {examples(pairs, limit=2)}. "
        "If they are copies, the held-out figures are too high: put them in one split."
    ]


def find_double_labels(clips: list[Clip], contents: Mapping[str, str]) -> list[str]:
    """A sentence about identical clips whose labels differ, if there are any."""
    first: dict[tuple[str, tuple[float, float]], Clip] = {}
    pairs = []
    for clip in clips:
        twin = first.setdefault((contents[clip.path], span(clip)), clip)
        if twin.label != clip.label:
            pairs.append(f"{_describe(twin)} is {twin.label!r} but {_describe(clip)} is {clip.label!r}")
    return [f"The same footage has two labels: {examples(pairs, limit=2)}."] if pairs else []
