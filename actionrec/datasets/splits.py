"""Give every clip a split: keep those that DATA names, and carve the missing ones out of the rest."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from actionrec.datasets.clips import Clip, Dataset, Split, labels_of
from actionrec.datasets.leaks import Members, find_double_labels, find_leaks, find_units, footage
from actionrec.datasets.recordings import divide_recordings
from actionrec.datasets.saved_splits import SplitMemory, digest
from actionrec.datasets.text import examples
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe.data import DataSettings


@dataclass(slots=True)
class _Unit:
    """Training clips that may be held out, but only all together."""

    members: Members
    names: set[str]
    groups: set[str]
    labels: Counter[str]
    split: Split = "train"
    is_new: bool = True
    """False once it has been given a split in an earlier run."""


def _count(units: list[_Unit]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for unit in units:
        for label, count in unit.labels.items():
            counts[label] += count
    return counts


def _carve(units: list[_Unit], split: Split, fraction: float, *, move_old: bool = False) -> None:
    """Move new units from train to `split` until it has about `fraction` of each class."""
    training = _count([unit for unit in units if unit.split == "train"])
    held = _count([unit for unit in units if unit.split == split])
    total = training + held
    short = fraction * total.total() - held.total()

    def excess(unit: _Unit, share: float) -> float:
        """How far above their targets the unit's classes would be with `share` of it held out.

        At a share of one half, this is proportional to the change in squared error from taking it all.
        """
        return sum(
            n * ((held[label] + share * n) / total[label] - fraction) for label, n in unit.labels.items()
        )

    def take(unit: _Unit) -> None:
        nonlocal short
        if unit.split == "train" and all(training[label] > n for label, n in unit.labels.items()):
            unit.split = split
            training.subtract(unit.labels)
            held.update(unit.labels)
            short -= len(unit.members)

    free = [unit for unit in units if (unit.is_new or move_old) and unit.split == "train"]
    for unit in free:  # those that fit
        if excess(unit, 1) <= 0:
            take(unit)
    free.sort(key=lambda unit: excess(unit, 0.5))
    for unit in free:  # those that overshoot by less than they fill
        if excess(unit, 0.5) < 0:
            take(unit)
    for unit in free:  # small classes all round down, which can leave the whole short or empty
        if not held or (len(unit.members) < 2 * short and excess(unit, 0) < 0):
            take(unit)


def _check_remembered(units: list[_Unit]) -> None:
    """Carving leaves every class a training clip, but removing clips, or adding to a test group, may not."""
    trained = _count([unit for unit in units if unit.split == "train"])
    if lacking := [repr(label) for label in _count(units) if label not in trained]:
        raise ActionrecError(
            f"Every clip of {examples(lacking)} was held out in an earlier run, or belongs to a group that "
            "was, so none is left to train on. Add clips from other groups, or use a new workspace."
        )


def _hold_out(units: list[_Unit], split: Split, fraction: float, memory: SplitMemory) -> list[str]:
    """Move some of the training `units` to `split`, and return notes."""
    before = dict(memory.footage)
    for unit in units:
        recalled = memory.recall(unit.names, unit.groups)
        unit.split, unit.is_new = (recalled.pop(), False) if len(recalled) == 1 else ("train", True)
    _check_remembered(units)
    _carve(units, split, fraction)
    if not any(unit.split == split for unit in units):  # its clips may all have been deleted
        _carve(units, split, fraction, move_old=True)
    notes = []
    share = sum(len(unit.members) for unit in units if unit.split == split) / _count(units).total()
    if not share:
        problem = (
            f"There are too few clips for a {split} split: the {_count(units).total():,} clips form "
            f"{len(units):,} sets that must stay together (one group, or one file), and each class must "
            "keep a training clip."
        )
        if split == "test":
            raise ActionrecError(f"{problem} Add clips from other groups, or set data.test_fraction=0.")
        notes.append(f"{problem} Training goes on without one.")
    elif not fraction / 2 <= share <= fraction * 2:
        notes.append(
            f"The {split} split has {share:.0%} of the clips, not {fraction:.0%}: groups stay whole, "
            "earlier splits are kept, and each class keeps a training clip."
        )
    moved = sum(before.get(name, unit.split) != unit.split for unit in units for name in unit.names)
    if moved:
        notes.append(
            f"{moved:,} files changed split, because groups were joined or the {split} split had become "
            "empty. Earlier models may have trained on clips that are now held out."
        )
    for unit in units:
        memory.remember(unit.names, unit.groups, unit.split)
    memory.save()
    return notes


def _check_training(clips: list[Clip], splits: list[Split]) -> list[str]:
    """Refuse splits that nothing can be learnt from, and note classes that cannot be learnt."""
    trained = {clip.label for clip, split in zip(clips, splits, strict=True) if split == "train"}
    if not trained:
        raise ActionrecError("Every clip is in the val or test split. Mark some as train, or name no splits.")
    if len(trained) == 1:
        raise ActionrecError(
            f"Every training clip has the label {min(trained)!r}, but a model needs at least two classes. "
            "Add another class, or set data.background=true to learn one from the gaps between segments."
        )
    absent = [repr(label) for label in labels_of(clips) if label not in trained]
    return [f"Classes with no training clip cannot be learnt: {examples(absent)}."] if absent else []


def assign_splits(
    dataset: Dataset, contents: Mapping[str, str], *, settings: DataSettings, memory: str
) -> Dataset:
    """Return `dataset` with a split on every clip, in the same order.

    `contents` maps each clip's path to its content hash. `memory` is the folder of remembered splits.
    """
    clips = dataset.clips
    if not clips:
        raise ActionrecError("There are no usable clips to train on.")
    names = footage(clips, contents)
    components = find_units(clips, names)
    leaks = find_leaks(clips, names, components)
    if leaks and not dataset.official:
        raise ActionrecError(
            f"{' '.join(leaks)} A model would be scored on what it was trained on. Keep each group and each "
            "piece of footage in one split, or name no splits and they will be made for you."
        )
    notes = [f"The published splits overlap, and are used as they are. {leak}" for leak in leaks]
    notes += find_double_labels(clips, contents)

    splits: list[Split] = ["train"] * len(clips)
    units = []
    for component in components:
        inherited = next((split for index in component if (split := clips[index].split)), None)
        for index in component:
            splits[index] = clips[index].split or inherited or "train"
        if members := [index for index in component if splits[index] == "train"]:
            groups = {group for index in members if (group := clips[index].group)}
            labels = Counter(clips[index].label for index in members)
            units.append(_Unit(members, {names[index] for index in members}, groups, labels))
    # Carving leaves every class a training clip, so what holds now holds afterwards.
    notes += _check_training(clips, splits)

    named = {clip.split for clip in clips}
    if None in named and len(named) > 1:
        blank = sum(clip.split is None for clip in clips)
        notes.append(
            f"{blank:,} clips name no split. They follow their group or file, or else count as train."
        )
    wanted: dict[Split, float] = {"test": settings.test_fraction, "val": settings.val_fraction}
    units.sort(key=lambda unit: digest(min(unit.names)))
    carved: dict[Split, float] = {}
    for split, fraction in wanted.items():
        if fraction and split not in named:
            # Each split has a memory of its own, so that no change to validation moves a test clip.
            carved[split] = fraction
            folder = files.join(memory, digest(repr((carved, settings.split))))
            left = [unit for unit in units if unit.split == "train"]
            notes += _hold_out(left, split, fraction, SplitMemory(folder, {n for u in left for n in u.names}))
    for unit in units:
        for index in unit.members:
            splits[index] = unit.split
    assigned = [replace(clip, split=split) for clip, split in zip(clips, splits, strict=True)]
    return divide_recordings(replace(dataset, clips=assigned, notes=dataset.notes + notes))
