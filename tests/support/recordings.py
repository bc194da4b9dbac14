"""Generated recordings in which each action is plain to see, as features, skeletons or video."""

import csv

import numpy as np

from tests.support.videos import write_video

FPS = 15
COLUMNS = ("path", "label", "group", "split", "start_seconds", "stop_seconds", "fps")
QUICK = {"model.kind": "timeline", "model.members": 2, "model.updates": 150, "model.width": 24}


def script(rng, lengths, *, seconds, gap=(1, 3)):
    """(label, start, stop) of actions in a random order. `lengths` has each label's typical seconds."""
    events, now = [], 0.0
    while now < seconds:
        label = rng.choice(list(lengths))
        start = now + rng.uniform(*gap)
        now = start + lengths[label] * rng.uniform(0.9, 1.3)
        events.append((str(label), round(start * FPS) / FPS, round(now * FPS) / FPS))
    return events


def activity(events, labels):
    """(T, labels) whether each action is going on, for two seconds past the last."""
    active = np.zeros((round(max(stop for _, _, stop in events) * FPS) + 2 * FPS, len(labels)), np.float32)
    for label, start, stop in events:
        active[round(start * FPS) : round(stop * FPS), labels.index(label)] = 1
    return active


def write_features(path, events, labels, rng):
    """Each action raises its own feature. Every recording has its own offsets, and noise."""
    values = np.pad(activity(events, labels), ((0, 0), (0, 4)))
    np.save(path, values + rng.normal(0, 0.1, values.shape[1]) + rng.normal(0, 0.15, values.shape))


def write_skeletons(path, events, labels, rng):
    """Each action swings its own joint. Every recording has its own heading, place and unit."""
    active = activity(events, labels)
    body = np.random.default_rng(0).normal(0, (0.2, 0.6, 0.1), (8, 3))
    joints = body + rng.normal(0, 0.003, (len(active), 8, 3))
    joints[:, : len(labels), 2] += active * (0.4 + 0.2 * np.sin(np.arange(len(active))))[:, None]
    sine, cosine = np.sin(angle := rng.uniform(0, 2 * np.pi)), np.cos(angle)
    turned = joints @ np.array([(cosine, 0, sine), (0, 1, 0), (-sine, 0, cosine)])
    np.save(path, (turned + rng.normal(0, 3, 3)) * rng.uniform(1, 100))


def write_sliding(path, events, labels, rng):
    """Each action slides its own patch of a textured scene sideways."""
    scene = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)

    def frame(shifts):
        picture = scene.copy()
        for index, shift in enumerate(shifts):
            patch = np.s_[4 + 24 * index : 20 + 24 * index, 8:56]
            picture[patch] = np.roll(scene[patch], int(shift), axis=1)
        return (picture + rng.normal(0, 2, picture.shape)).clip(0, 255).astype(np.uint8)

    write_video(path, map(frame, activity(events, labels).cumsum(axis=0)), fps=FPS)


def write_recordings(folder, scripts, write=write_features, *, suffix=".npy", tested=1):
    """A file for each script. Returns their rows, in which the last `tested` files are the test split."""
    labels = sorted({label for events in scripts for label, _, _ in events})
    rows, rng = [], np.random.default_rng(1)
    for index, events in enumerate(scripts):
        write(path := folder / f"{index}{suffix}", events, labels, rng)
        split = "" if not tested else "test" if index >= len(scripts) - tested else "train"
        rate = FPS if suffix == ".npy" else ""
        rows += [(path, label, index, split, start, stop, rate) for label, start, stop in events]
    return rows


def write_rows(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])
    return path
