"""EPIC-Kitchens 55 (Damen et al., 2018) and 100 (Damen et al., 2022), from the publishers' own lists."""

from dataclasses import replace
from functools import partial

from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.numbers import parse_seconds
from actionrec.datasets.public.common import parse_lines, parse_table, unique
from actionrec.datasets.public.rulstm import (
    FPS,
    Action,
    describe,
    feature_folder,
    locate_recordings,
    read_subsets,
)
from actionrec.datasets.tree import Tree
from actionrec.recipe.data import DataSettings

LISTS: dict[int, dict[str, Split]] = {
    55: {"EPIC_train_action_labels.csv": "train"},
    # The test list has no labels, so papers report on the validation list.
    100: {"EPIC_100_train.csv": "train", "EPIC_100_validation.csv": "test"},
}
HELD_OUT_55 = "validation_videos.csv"


def _classes(tree: Tree, part: str, edition: int) -> dict[int, str]:
    if edition == 55:
        name, number, key = f"EPIC_{part}_classes.csv", f"{part}_id", "class_key"
    else:
        name, number, key = f"EPIC_100_{part}_classes.csv", "id", "key"
    return unique(dict(parse_table(tree.find(name), lambda row: (int(row[number]), row[key]))))


def annotations(tree: Tree, *, edition: int) -> Dataset:
    verbs, nouns = _classes(tree, "verb", edition), _classes(tree, "noun", edition)
    subsets = read_subsets(tree)
    has_held_out = edition == 55 and HELD_OUT_55 in tree.names
    held_out = set(parse_lines(tree.find(HELD_OUT_55), str)) if has_held_out else set()
    actions = {}

    def clip(row: dict[str, str], split: Split) -> Clip:
        verb, noun, video = int(row["verb_class"]), int(row["noun_class"]), row["video_id"]
        action = actions[verb, noun] = Action(f"{verbs[verb]} {nouns[noun]}", verb, noun)
        # The lists' frame numbers are at 50 or 60 fps, depending on the video.
        times = parse_seconds(row["start_timestamp"]), parse_seconds(row["stop_timestamp"])
        within = subsets.get(row.get("narration_id", ""), ())
        return Clip(
            video, action.label, video, "test" if video in held_out else split, *times, subsets=within
        )

    clips = [
        segment
        for name, split in LISTS[edition].items()
        for segment in parse_table(tree.find(name), partial(clip, split=split))
    ]
    dataset = describe(tree, clips, [actions[pair] for pair in sorted(actions)], verbs=verbs, nouns=nouns)
    if edition == 55 and not held_out:
        dataset.notes.append(
            "EPIC-55's test labels are not public, so test videos are chosen at random. "
            f"Add RU-LSTM's {HELD_OUT_55} to the folder for the split that papers report on."
        )
    return replace(dataset, score_unusable=edition == 100)


def _on_frame(clip: Clip) -> Clip:
    """Start at RU-LSTM's start frame, as its compact features hold only the frames sampled from there."""
    frame = max(1, int((clip.start_seconds or 0) * FPS))
    stop = max(clip.stop_seconds or 0, (frame + 1) / FPS)
    return replace(clip, start_seconds=frame / FPS, stop_seconds=stop)


def read(tree: Tree, settings: DataSettings, *, edition: int) -> Dataset:
    listed = annotations(tree, edition=edition)
    if feature_folder(tree):
        listed = replace(listed, clips=[_on_frame(clip) for clip in listed.clips])
    return locate_recordings(listed, tree)
