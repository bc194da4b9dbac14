"""Divide all of a data set's clips into folds for cross-validation, keeping groups and footage whole."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Literal

from actionrec.console import plural
from actionrec.datasets.background import BACKGROUND
from actionrec.datasets.clips import Dataset
from actionrec.datasets.leaks import Members, copies_among, find_units, footage
from actionrec.datasets.saved_splits import digest
from actionrec.errors import ActionrecError


def make_folds(
    dataset: Dataset,
    contents: Mapping[str, str],
    folds: int | Literal["groups"],
    *,
    copies: Iterable[Collection[str]] = (),
) -> list[Members]:
    """The positions of the clips that each fold holds out. The clips' own splits play no part."""
    clips = dataset.clips
    names = footage([replace(clip, split=None) for clip in clips], contents)
    units = find_units(clips, names, copies_among(clips, copies))
    units.sort(key=lambda unit: (-len(unit), digest(min(names[i] for i in unit))))
    if (
        folds == "groups"
        and len({clip.path for clip in clips}) == len(clips)
        and not any(clip.group for clip in clips)
    ):
        raise ActionrecError(
            "data.folds=groups leaves out each group in turn, but DATA names no groups. "
            "Add a group column, or set data.folds=5."
        )
    if len(units) < (2 if folds == "groups" else folds):
        raise ActionrecError(
            f"There are too few groups for data.folds={folds}: the {plural(len(clips), 'clip')} form "
            f"{plural(len(units), 'set')} that must stay together (one group, or one file). "
            + ("Set data.folds=groups." if len(units) > 1 else "Add clips from other groups.")
        )
    held = units if folds == "groups" else _deal(units, [clip.label for clip in clips], folds)
    sizes = Counter(clip.label for clip in clips)
    for members in held:
        left = set(sizes - Counter(clips[index].label for index in members))
        if len(left | ({BACKGROUND} & set(dataset.labels))) < 2:  # background may be learnt from gaps
            first = clips[members[0]]
            raise ActionrecError(
                f"Without the fold of {first.group or first.path!r}, fewer than two classes are left to "
                "train on. Cross-validation needs each class in several groups."
            )
    return [sorted(members) for members in held]


def _deal(units: list[Members], labels: list[str], count: int) -> list[Members]:
    """Each unit goes to the fold that has the smallest share of its classes so far."""
    sizes = Counter(labels)
    folds: list[Members] = [[] for _ in range(count)]
    held: list[Counter[str]] = [Counter() for _ in range(count)]
    for unit in units:
        own = Counter(labels[index] for index in unit)
        crowding = [sum(n * each[label] / sizes[label] for label, n in own.items()) for each in held]
        _, _, best = min(zip(crowding, map(len, folds), range(count), strict=True))
        folds[best] += unit
        held[best].update(own)
    return folds
