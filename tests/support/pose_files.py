"""Moving bodies, and the files that DeepLabCut and SLEAP would write of them."""

import json
import pickle

import h5py
import numpy as np

SCORER = "DLC_resnet50_miceJan1shuffle1_1000"


def bodies(frames=40, persons=2, joints=8, coordinates=2, *, seed=0):
    """(T, P, J, C) in pixels: bodies of one build that drift about, each in its own place."""
    rng = np.random.default_rng(seed)
    build = rng.uniform(-40, 40, (joints, coordinates))
    places = rng.uniform(100, 500, (persons, 1, coordinates))
    drift = rng.normal(0, 0.3, (frames, persons, joints, coordinates)).cumsum(axis=0)
    return (build + places + drift).astype(np.float32)


def _table(poses, scores):
    """DeepLabCut's column names and values. One animal has no row of individuals."""
    frames, persons, joints, _ = poses.shape
    names = [
        (SCORER, *[f"mouse{person}"] * (persons > 1), f"part{joint}", coordinate)
        for person in range(persons)
        for joint in range(joints)
        for coordinate in ("x", "y", "likelihood")
    ]
    scores = np.ones(poses.shape[:3]) if scores is None else scores
    return names, np.concatenate([poses, scores[..., None]], axis=3).reshape(frames, -1)


def deeplabcut_csv(path, poses, scores=None):
    names, values = _table(poses, scores)
    levels = ["scorer", *["individuals"] * (poses.shape[1] > 1), "bodyparts", "coords"]
    rows = [[level, *its] for level, its in zip(levels, zip(*names, strict=True), strict=True)]
    rows += [[frame, *("" if np.isnan(v) else v for v in row)] for frame, row in enumerate(values.tolist())]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def deeplabcut_h5(path, poses, scores=None, *, pickled=None):
    """pandas' table layout, in which the columns' names are a pickle."""
    names, values = _table(poses, scores)
    table = np.zeros(len(values), [("index", "i8"), ("values_block_0", "f8", (len(names),))])
    table["index"], table["values_block_0"] = range(len(values)), values
    with h5py.File(path, "w") as file:
        file["df_with_missing/table"] = table
        file["df_with_missing"].attrs["pandas_type"] = np.bytes_(b"frame_table")
        kind = pickled or pickle.dumps(names, protocol=0)
        file["df_with_missing/table"].attrs["values_block_0_kind"] = np.bytes_(kind)
    return path


def sleap_h5(path, poses, scores=None, *, frames_first=False):
    with h5py.File(path, "w") as file:
        file["tracks"] = poses if frames_first else poses.transpose(1, 3, 2, 0)
        if frames_first:
            file["tracks"].attrs["dims"] = json.dumps(["frame", "track", "node", "xy"])
        if scores is not None:
            file["point_scores"] = scores if frames_first else scores.transpose(1, 2, 0)
    return path


def sleap_csv(path, poses, scores):
    names = [f"part.{joint}.{each}" for joint in range(poses.shape[2]) for each in ("x", "y", "score")]
    values = np.concatenate([poses, scores[..., None]], axis=3)
    rows = [["track", "frame_idx", "instance.score", *names]] + [
        [f"track_{person}", frame, 0.9, *values[frame, person].ravel().tolist()]
        for frame, person in np.ndindex(poses.shape[:2])
    ]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def sleap_project(path, poses, scores):
    frames, persons, joints, _ = poses.shape
    numbers, count = np.arange(frames * persons), poses[..., 0].size
    instances = {
        "instance_id": numbers,
        "instance_type": np.ones_like(numbers),
        "frame_id": numbers // persons,
        "track": numbers % persons,
        "from_predicted": np.full_like(numbers, -1),
        "point_id_start": numbers * joints,
        "point_id_end": (numbers + 1) * joints,
    }
    points = {"x": poses[..., 0].ravel(), "y": poses[..., 1].ravel(), "visible": np.ones(count, bool)}
    tables = {
        "frames": {"frame_id": np.arange(frames), "frame_idx": np.arange(frames), "video": np.zeros(frames)},
        "instances": instances,
        "points": {name: values[:0] for name, values in points.items()},
        "pred_points": points | {"score": scores.ravel()},
    }
    with h5py.File(path, "w") as file:
        for name, columns in tables.items():
            file[name] = np.rec.fromarrays(list(columns.values()), names=list(columns))
    return path
