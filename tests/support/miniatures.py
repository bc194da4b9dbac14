"""Tiny generated data sets in the public layouts. Each function fills a folder and returns it.

Every official protocol of a layout finds two classes on both sides, and no two clips share their bytes.
"""

import math
import zlib
from functools import partial
from itertools import product

import numpy as np
from PIL import Image

from tests.support.videos import write_video

SIZE = (48, 64)
FEATURE_WIDTHS = {"rgb": 1024, "flow": 1024, "obj": 352}


def _random(name):
    return np.random.default_rng(zlib.crc32(str(name).encode()))


def _frames(name, kind, count):
    """A texture of its own that slides sideways for class 0, and down for class 1."""
    blocks = _random(name).integers(0, 256, (SIZE[0] // 8, SIZE[1] // 8, 3), dtype=np.uint8)
    texture = blocks.repeat(8, axis=0).repeat(8, axis=1)
    return [np.roll(texture, step, axis=1 - kind) for step in range(count)]


def _video(path, kind, *, count=32, fps=25):
    codec = "mpeg4" if path.suffix == ".avi" else "libx264"
    write_video(path, _frames(path.name, kind, count), fps=fps, codec=codec)


def _text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\r\n" for line in lines))


def ucf101(root):
    labels = ["Archery", "Bowling"]
    lists = root / "ucfTrainTestlist"
    _text(lists / "classInd.txt", [f"{kind + 1} {label}" for kind, label in enumerate(labels)])
    clips = [
        (f"{label}/v_{label}_g{group:02}_c01.avi", kind, group)
        for (kind, label), group in product(enumerate(labels), range(1, 7))
    ]
    for path, kind, _ in clips:
        _video(root / "UCF-101" / path, kind)
    for n in (1, 2, 3):
        _text(
            lists / f"trainlist0{n}.txt", [f"{path} {kind + 1}" for path, kind, group in clips if group != n]
        )
        _text(lists / f"testlist0{n}.txt", [path for path, _, group in clips if group == n])
    return root


def hmdb51(root):
    for kind, label in enumerate(["brush_hair", "wave"]):
        names = [f"Film_{film}_{label}_u_nm_np1_fr_med_0.avi" for film in range(7)]
        for name in names:
            _video(root / label / name, kind, fps=30)
        for n in (1, 2, 3):
            lines = [f"{name} {({0: 0, n: 2}).get(film, 1)} " for film, name in enumerate(names)]
            _text(root / "testTrainMulti_7030_splits" / f"{label}_test_split{n}.txt", lines)
    return root


def kth(root):
    lines = ["The frames of each sequence:", "", "person13_handclapping_d3\t*missing*"]
    for person, (kind, label) in product([1, 2, 11, 12, 13, 21, 22], enumerate(["boxing", "walking"])):
        name = f"person{person:02}_{label}_d{1 + (person + kind) % 2}"
        _video(root / label / f"{name}_uncomp.avi", kind, count=50)
        lines.append(f"{name}\t\tframes\t1-25, 26-50")
    _text(root / "00sequences.txt", lines)
    return root


def kinetics(root):
    for split, count in [("train", 5), ("val", 1)]:
        rows = ["label,youtube_id,time_start,time_end,split"]
        for (kind, label), n in product(enumerate(["abseiling", "air drumming"]), range(count)):
            video = f"-{split}_{kind}{n}"
            _video(root / split / f"{video}_{n:06}_{n + 10:06}.mp4", kind, fps=30)
            rows.append(f"{label},{video},{n},{n + 10},{split}")
        _text(root / "annotations" / f"{split}.csv", rows)
    return root


def gtea(root):
    for subject, (kind, label) in product(range(1, 5), enumerate(["open_tea", "take_cup"])):
        for instance in (1, 2):
            name = f"S{subject}/{label}/{instance}"
            (root / "frames" / name).mkdir(parents=True)
            for number, frame in enumerate(_frames(name, kind, 12), start=1):
                Image.fromarray(frame).save(root / "frames" / name / f"image_{number:05}.jpg")
    return root


def egtea(root):
    lists = root / "action_annotation"
    _text(lists / "action_idx.txt", ["Turn on faucet 1", "Take eating_utensil 2"])
    _text(lists / "verb_idx.txt", ["Turn on 1", "Take 2"])
    _text(lists / "noun_idx.txt", ["eating_utensil 1", "faucet 2"])
    rows = []
    for person, kind in product(range(1, 7), (0, 1)):
        recording = f"P{person:02}-R01-PastaSalad"
        name = f"{recording}-{kind}000-{kind + 1}000-F{kind * 24:06}-F{kind * 24 + 24:06}"
        _video(root / "cropped_clips" / recording / f"{name}.mp4", kind, fps=24)
        rows.append((person, f"{name} {kind + 1} {kind + 1} {2 - kind}"))
    for n in (1, 2, 3):
        _text(lists / f"train_split{n}.txt", [row for person, row in rows if person != n])
        _text(lists / f"test_split{n}.txt", [row for person, row in rows if person == n])
    return root


def _skeleton(name, kind, *, count=16):
    """One upright body that drifts along x for class 0, and along y for class 1."""
    pose = _random(name).normal([0, 0, 3], [0.1, 0.5, 0.1], (25, 3))
    lines = [count]
    for step in range(count):
        lines += [1, "72057594037931101 0 1 1 1 1 0 0.0 0.0 2", 25]
        moved = pose + 0.02 * step * np.eye(3)[kind]
        lines += [f"{x:.5f} {y:.5f} {z:.5f} 0 0 0 0 0 0 0 0 2" for x, y, z in moved]
    return lines


def ntu(root, *, setups, actions):
    takes = [(1, 2), (2, 3), (4, 2), (5, 1), (3, 1), (8, 3), (6, 2), (9, 2)]  # performer, camera
    for (take, (performer, camera)), (kind, action) in product(enumerate(takes), enumerate(actions)):
        name = f"S{setups[take % 2]:03}C{camera:03}P{performer:03}R001A{action:03}"
        _text(root / "nturgb+d_skeletons" / f"{name}.skeleton", _skeleton(name, kind))
    return root


KITCHEN_VIDEOS = [f"P0{person}_01" for person in range(1, 7)]
TEST_VIDEO = KITCHEN_VIDEOS[-1]
# The video, the class (which is also its verb and its noun), and the start and stop frames at 30 fps.
SEGMENTS = [
    (video, kind, *frames) for video in KITCHEN_VIDEOS for kind, frames in enumerate([(120, 150), (165, 195)])
]


def _recordings(root, *, videos):
    """Untrimmed videos, or LMDBs that hold only the sampled frames, as the compact release does."""
    if videos:
        for video in KITCHEN_VIDEOS:
            _video(root / video[:3] / f"{video}.MP4", 0, count=200, fps=30)
        return root
    import lmdb

    for modality, width in FEATURE_WIDTHS.items():
        with (
            lmdb.open(str(root / modality), map_size=2**26) as database,
            database.begin(write=True) as writer,
        ):
            for (video, kind, start, _), step in product(SEGMENTS, range(1, 15)):
                key = f"{video}_frame_{math.floor((start / 30 - step / 4) * 30):010}.jpg"
                values = _random(modality + key).random(width, dtype=np.float32) + kind
                writer.put(key.encode(), values.tobytes())
    return root


def rulstm(root, *, videos=False):
    _text(root / "actions.csv", ["id,action,verb,noun", "0, take_pan,0,0", "1, turn-on_tap,1,1"])
    _text(root / "EPIC_many_shot_verbs.csv", ["verb_class,verb", "0,take"])
    _text(root / "EPIC_many_shot_nouns.csv", ["noun_class,noun", "0,pan"])
    rows = [
        f"{n:05}, {video}, {start:010}, {stop:010}, {kind:03}, {kind:03}, {kind:04}"
        for n, (video, kind, start, stop) in enumerate(SEGMENTS)
    ]
    _text(root / "training.csv", [row for row in rows if TEST_VIDEO not in row])
    _text(root / "validation.csv", [row for row in rows if TEST_VIDEO in row])
    return _recordings(root, videos=videos)


def epic(root, *, edition, videos=False):
    header = "participant_id,video_id,start_timestamp,stop_timestamp,verb_class,noun_class,all_nouns"
    rows = [
        f"{video}_{kind},{video[:3]},{video},00:00:{start / 30 + 0.01:05.2f},00:00:{stop / 30:05.2f},"
        f"{kind},{kind},\"['pan', 'tap']\""
        for video, kind, start, stop in SEGMENTS
    ]
    if edition == 55:
        _text(root / "EPIC_verb_classes.csv", ["verb_id,class_key", "0,take", "1,turn-on"])
        _text(root / "EPIC_noun_classes.csv", ["noun_id,class_key", "0,pan", "1,tap"])
        _text(root / "EPIC_train_action_labels.csv", [f"uid,{header}", *rows])
        _text(root / "validation_videos.csv", [TEST_VIDEO])
    else:
        _text(root / "EPIC_100_verb_classes.csv", ["id,key", "0,take", "1,turn-on"])
        _text(root / "EPIC_100_noun_classes.csv", ["id,key", "0,pan", "1,tap"])
        _text(root / "EPIC_100_train.csv", [f"narration_id,{header}", *rows[:-2]])
        _text(root / "EPIC_100_validation.csv", [f"narration_id,{header}", *rows[-2:]])
        _text(root / "validation_tail_actions_ids.csv", [f"{TEST_VIDEO}_1"])
    return _recordings(root, videos=videos)


MINIATURES = {
    "ucf101": ucf101,
    "hmdb51": hmdb51,
    "kth": kth,
    "kinetics": kinetics,
    "gtea": gtea,
    "egtea": egtea,
    "ntu60": partial(ntu, setups=(1, 2), actions=(1, 60)),
    "ntu120": partial(ntu, setups=(18, 19), actions=(61, 120)),
    "epic55": partial(epic, edition=55),
    "epic100": partial(epic, edition=100),
    "rulstm": rulstm,
}
