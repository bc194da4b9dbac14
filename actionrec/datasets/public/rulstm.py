"""The lists and features of RU-LSTM (Furnari and Farinella, 2019), for EPIC-Kitchens and EGTEA Gaze+."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from actionrec.datasets.clips import Clip, Dataset, Split
from actionrec.datasets.public.common import locate, parse_lines, parse_table, protocol, unique
from actionrec.datasets.tree import MediaEntry, Tree
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.recipe.data import DataSettings

FPS = 30
SUBSETS = ("tail_verbs", "tail_nouns", "tail_actions", "unseen_participants")
MODALITIES = ("rgb", "flow", "obj")


class Action(NamedTuple):
    label: str
    verb: int
    noun: int


def read_subsets(tree: Tree) -> dict[str, tuple[str, ...]]:
    """The EPIC-100 subsets that each segment id is in, where RU-LSTM's lists of them are present."""
    subsets: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for subset in SUBSETS:
        if (name := f"validation_{subset}_ids.csv") in tree.names:
            for segment in set(parse_lines(tree.find(name), str)):
                subsets[segment] += (subset,)
    return subsets


def _many_shot(tree: Tree, part: str) -> set[int]:
    name = f"EPIC_many_shot_{part}s.csv"
    if name not in tree.names:
        return set()
    return set(parse_table(tree.find(name), lambda row: int(row[f"{part}_class"])))


def describe(
    tree: Tree, clips: list[Clip], actions: list[Action], *, verbs: dict[int, str], nouns: dict[int, str]
) -> Dataset:
    """A data set whose classes are pairs of a verb and a noun."""
    common_verbs, common_nouns = _many_shot(tree, "verb"), _many_shot(tree, "noun")
    return Dataset(
        clips,
        [action.label for action in actions],
        verbs={action.label: verbs[action.verb] for action in actions},
        nouns={action.label: nouns[action.noun] for action in actions},
        many_shot=frozenset(a.label for a in actions if a.verb in common_verbs or a.noun in common_nouns),
        many_shot_verbs=frozenset(verbs[a.verb] for a in actions if a.verb in common_verbs),
        many_shot_nouns=frozenset(nouns[a.noun] for a in actions if a.noun in common_nouns),
        official=True,
    )


def feature_folder(tree: Tree) -> str | None:
    """The folder that holds the LMDB folders rgb, flow and obj, if there is one."""
    databases = (parts for parts in tree.paths if len(parts) > 1 and parts[-1] == "data.mdb")
    found = sorted({tree.uri(parts[:-2]) for parts in databases if parts[-2] in MODALITIES})
    if len(found) > 1:
        raise ActionrecError(
            f"Both {found[0]} and {found[1]} hold features. Name the folder of one data set."
        )
    return found[0] if found else None


def _frame_rate(folder: MediaEntry, annotated_seconds: float) -> float:
    """EPIC-Kitchens publishes frames at 60 fps, or at 50 for videos with a three-digit number.

    RU-LSTM's scripts unpack them at 30. Such a folder holds the annotated time at that rate alone.
    """
    if not (video := re.fullmatch(r"P\d\d_(\d{2,3})", folder.stem)):
        return FPS
    published = 60 if len(video[1]) == 2 else 50
    return FPS if FPS <= folder.frames / (0.9 * annotated_seconds or 1) < published else published


def locate_recordings(listed: Dataset, tree: Tree) -> Dataset:
    """Point each clip at its video's published features if they are there, or else at the video."""
    folder = feature_folder(tree)
    if folder is None:
        by_stop = sorted(listed.clips, key=lambda clip: clip.stop_seconds or 0)
        annotated = {clip.path: clip.stop_seconds or 0 for clip in by_stop}
        return locate(listed, tree, frames_fps=lambda frames: _frame_rate(frames, annotated[frames.stem]))
    paths = {video: files.join(folder, f"{video}.lmdb") for video in {clip.path for clip in listed.clips}}
    return replace(listed, clips=[replace(clip, path=paths[clip.path], fps=FPS) for clip in listed.clips])


def _read_actions(uri: str, *, is_egtea: bool) -> tuple[dict[int, Action], dict[int, str], dict[int, str]]:
    """The actions, verbs and nouns by id. Only actions are named, such as `turn-on_tap` or `take tap`."""
    spellings: dict[str, dict[int, Counter[str]]] = {part: defaultdict(Counter) for part in ("verb", "noun")}

    def action(row: dict[str, str]) -> tuple[int, Action]:
        verb, noun = map(int, row["ids"].split("_") if is_egtea else (row["verb"], row["noun"]))
        verb_name, noun_name = re.split("_" if "_" in row["action"] else " ", row["action"], maxsplit=1)
        spellings["verb"][verb][verb_name] += 1
        spellings["noun"][noun][noun_name] += 1
        return int(row["id"]), Action(f"{verb_name} {noun_name}", verb, noun)

    actions = dict(sorted(parse_table(uri, action, header="id,ids,action" if is_egtea else None)))
    labels = unique({number: action.label for number, action in actions.items()})
    # EPIC-55 spells one verb in several ways, such as take and pick-up.
    verbs, nouns = (
        unique({number: names.most_common(1)[0][0] for number, names in part.items()})
        for part in spellings.values()
    )
    return {number: action._replace(label=labels[number]) for number, action in actions.items()}, verbs, nouns


def annotations(tree: Tree, settings: DataSettings) -> Dataset:
    is_egtea = "training1.csv" in tree.names
    number = protocol(settings, "1", "2", "3") if is_egtea else protocol(settings, "1")
    ending = f"{number}.csv" if is_egtea else ".csv"
    actions, verbs, nouns = _read_actions(tree.find("actions.csv"), is_egtea=is_egtea)
    subsets = read_subsets(tree)

    def clip(row: dict[str, str], split: Split) -> Clip:
        start, stop = int(row["start"]), int(row["stop"])
        label, video = actions[int(row["action"])].label, row["video"]
        times = start / FPS, max(stop, start + 1) / FPS
        return Clip(video, label, video, split, *times, subsets=subsets.get(row["id"], ()))

    # The test lists have no labels, so papers report on the validation list.
    header = "id,video,start,stop,verb,noun,action"
    clips = parse_table(tree.find(f"training{ending}"), partial(clip, split="train"), header=header)
    clips += parse_table(tree.find(f"validation{ending}"), partial(clip, split="test"), header=header)
    # Of the three data sets, only EPIC-100 has segment ids that are not plain numbers.
    is_epic100 = not any(parse_lines(tree.find(f"validation{ending}"), lambda line: line[0].isdigit()))
    dataset = describe(tree, clips, list(actions.values()), verbs=verbs, nouns=nouns)
    return replace(dataset, score_unusable=is_epic100)


def read(tree: Tree, settings: DataSettings) -> Dataset:
    return locate_recordings(annotations(tree, settings), tree)
