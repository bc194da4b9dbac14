"""GTEA 61 and 71 (Fathi et al., 2011) as LSTA lays them out, and EGTEA Gaze+ (Li et al., 2018)."""

from functools import partial

from actionrec.datasets.clips import Clip, Dataset, Split, labels_of
from actionrec.datasets.public.common import locate, parse_lines, protocol, require_clips, unique
from actionrec.datasets.tree import MediaEntry, Tree
from actionrec.recipe.data import DataSettings

SUBJECTS = ("S1", "S2", "S3", "S4")
GTEA_FPS = 15
MIN_FRAMES = 5


def _instances(tree: Tree) -> list[MediaEntry]:
    """The folders S1/<class>/<instance>, apart from the parallel trees of flow images."""
    return [
        source
        for source in tree.sources
        if source.frames
        and len(source.folders) >= 2
        and source.folders[-2] in SUBJECTS
        and not {"flow_x", "flow_y"} & set(source.folders)
    ]


def is_gtea(tree: Tree) -> bool:
    """Whether all the clips lie under frames/S1 to frames/S4 and the flow trees beside them."""
    instances = _instances(tree)
    return (
        bool(instances)
        and all(source.uri.split("/")[-4] == "frames" for source in instances)
        and all(set(SUBJECTS) & set(source.folders) for source in tree.sources)
    )


def read_gtea(tree: Tree, settings: DataSettings) -> Dataset:
    held_out = "S" + protocol(settings, "2", "1", "3", "4")
    instances = _instances(tree)
    clips = []
    for source in instances:
        subject, label = source.folders[-2:]
        if source.frames >= MIN_FRAMES:
            clips.append(
                Clip(source.uri, label, subject, "test" if subject == held_out else "train", fps=GTEA_FPS)
            )
    require_clips(len(clips), tree, expected="frames/S1/<class>/<instance>/image_00001.jpg")
    notes = []
    if short := len(instances) - len(clips):
        notes.append(f"Skipped {short:,} clips of fewer than {MIN_FRAMES} frames, as the LSTA protocol does.")
    if absent := sorted(set(SUBJECTS) - {clip.group for clip in clips}):
        notes.append(f"Partial download: {len(absent)} of 4 subjects are missing ({', '.join(absent)}).")
    labels = labels_of(clips)
    verbs = {label: label.partition("_")[0] for label in labels}
    return Dataset(clips, labels, verbs=verbs, official=True, notes=notes)


def _index(tree: Tree, name: str) -> dict[int, str]:
    def entry(line: str) -> tuple[int, str]:
        text, number = line.rsplit(maxsplit=1)
        return int(number), text

    return unique(dict(sorted(parse_lines(tree.find(name), entry))))


def egtea_annotations(tree: Tree, settings: DataSettings) -> Dataset:
    number = protocol(settings, "1", "2", "3")
    actions, verb_names, noun_names = (_index(tree, f"{kind}_idx.txt") for kind in ("action", "verb", "noun"))
    verbs, nouns = {}, {}

    def clip(line: str, split: Split) -> Clip:
        name, action, verb, noun, *_ = line.split()
        label = actions[int(action)]
        verbs[label], nouns[label] = verb_names[int(verb)], noun_names[int(noun)]
        return Clip(name, label, "-".join(name.split("-")[:3]), split)

    clips = parse_lines(tree.find(f"train_split{number}.txt"), partial(clip, split="train"))
    clips += parse_lines(tree.find(f"test_split{number}.txt"), partial(clip, split="test"))
    labels = [label for label in actions.values() if label in verbs]
    return Dataset(clips, labels, verbs=verbs, nouns=nouns, official=True)


def read_egtea(tree: Tree, settings: DataSettings) -> Dataset:
    return locate(egtea_annotations(tree, settings), tree, frames_fps=24)
