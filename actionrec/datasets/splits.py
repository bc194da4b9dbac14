"""Give every clip a split: keep those that DATA names, and carve the missing ones out of the rest."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from actionrec.datasets.background import BACKGROUND
from actionrec.datasets.carving import Carving
from actionrec.datasets.clips import Clip, Dataset, Split, labels_of
from actionrec.datasets.leaks import (
    Members,
    copies_among,
    find_double_labels,
    find_leaks,
    find_parted_copies,
    find_units,
    footage,
)
from actionrec.datasets.recordings import divide_recordings, has_several_labels
from actionrec.datasets.saved_splits import SplitMemory, digest
from actionrec.datasets.text import examples
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe.data import DataSettings


def _check_training(dataset: Dataset, splits: list[Split | None]) -> list[str]:
    """Refuse splits that nothing can be learnt from, and note classes that cannot be learnt."""
    clips = dataset.clips
    trained = {clip.label for clip, split in zip(clips, splits, strict=True) if split == "train"}
    if not trained:
        raise ActionrecError("Every clip is in the val or test split. Mark some as train, or name no splits.")
    if len(trained | ({BACKGROUND} & set(dataset.labels))) == 1:  # background may be learnt from gaps
        raise ActionrecError(
            f"Every training clip has the label {min(trained)!r}, but a model needs at least two classes. "
            "Add another class, or set data.background=true to learn one from the gaps between segments."
        )
    absent = [repr(label) for label in labels_of(clips) if label not in trained]
    return [f"Classes with no training clip cannot be learnt: {examples(absent)}."] if absent else []


def _inherit(clips: list[Clip], sets: list[Members]) -> list[Clip]:
    """Give the clips that name no split that of another in their set."""
    clips = list(clips)
    for members in sets:
        if named := next((split for index in members if (split := clips[index].split)), None):
            for index in members:
                if not clips[index].split:
                    clips[index] = replace(clips[index], split=named)
    return clips


def assign_splits(
    dataset: Dataset,
    contents: Mapping[str, str],
    *,
    settings: DataSettings,
    memory: str,
    copies: Iterable[Collection[str]] = (),
) -> Dataset:
    """Return `dataset` with its clips in the same order, each in a split.

    Only a clip in the margin of a recording that is split by time is left with none. `contents` maps each
    clip's path to its content hash. `memory` is the folder of remembered splits. `copies` are sets of paths
    that show one video in different bytes.
    """
    clips = dataset.clips
    if not clips:
        raise ActionrecError("There are no usable clips to train on.")
    if {clip.split for clip in clips} == {"val", "test"}:  # as in THUMOS14
        clips = [replace(clip, split="train") if clip.split == "val" else clip for clip in clips]
        note = "DATA names no training clips, so its validation clips are trained on."
        dataset = replace(dataset, clips=clips, notes=[*dataset.notes, note])
    names = footage(clips, contents)
    components = find_units(clips, names)
    leaks = find_leaks(clips, names, components)
    if leaks and not dataset.official:
        raise ActionrecError(
            f"{' '.join(leaks)} A model would be scored on what it was trained on. Keep each group and each "
            "piece of footage in one split, or name no splits and they will be made for you."
        )
    notes = [f"The published splits overlap, and are used as they are. {leak}" for leak in leaks]
    if not has_several_labels(dataset):
        notes += find_double_labels(clips, contents)

    placed = _inherit(clips, components)
    if linked := copies_among(clips, copies):
        components = find_units(clips, names, linked)
        placed = _inherit(placed, components)
        notes += find_parted_copies(placed, linked)
    splits: list[Split | None] = [clip.split or "train" for clip in placed]
    # Carving leaves every class a training clip, so what holds now holds afterwards.
    notes += _check_training(dataset, splits)

    named = {clip.split for clip in clips}
    if None in named and len(named) > 1:
        blank = sum(clip.split is None for clip in clips)
        notes.append(
            f"{blank:,} clips name no split. They follow their group or file, or else count as train."
        )
    wanted: dict[Split, float] = {"test": settings.test_fraction, "val": settings.val_fraction}
    carved: dict[Split, float] = {}
    for split, fraction in wanted.items():
        if fraction and split not in named:
            left = ([index for index in members if splits[index] == "train"] for members in components)
            sets = sorted(filter(None, left), key=lambda members: digest(min(names[i] for i in members)))
            carving = Carving(clips, names, sets, split, fraction)
            # Each split has a memory of its own, so that no change to validation moves a test clip.
            carved[split] = fraction
            folder = files.join(memory, digest(repr((carved, settings.split))))
            training = [index for members in sets for index in members]
            remembered = SplitMemory(
                folder, dataset.location, carving.names_of(training), carving.groups_of(training)
            )
            moves, its_notes = carving.hold_out(remembered)
            splits = [moves.get(index, old) for index, old in enumerate(splits)]
            notes += its_notes
    assigned = [replace(clip, split=split) for clip, split in zip(clips, splits, strict=True)]
    return divide_recordings(replace(dataset, clips=assigned, notes=dataset.notes + notes))
