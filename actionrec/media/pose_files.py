"""What DeepLabCut (Mathis et al., 2018) and SLEAP (Pereira et al., 2022) write, as HDF5 or CSV.

HDF5 is read with h5py. pandas' reader would unpickle parts of the file, which can run any code.
"""

import csv
import io
import json
import math
import pickletools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from actionrec.errors import BadSource
from actionrec.media.axes import in_usual_order
from actionrec.media.skeletons import check_size

_HDF5 = b"\x89HDF\r\n\x1a\n"
_CSV_HEADS = (b"scorer", b"track,frame_idx", b"track;frame_idx")
_LANDMARKS = "single"  # DeepLabCut's individual for the points that belong to no animal
_SLEAP_AXES = {"frame": "T", "track": "P", "node": "J", "xy": "C"}
_EXPECTED = "expected DeepLabCut's or SLEAP's results for one video"


class _Track(NamedTuple):
    """One individual, in the n frames where it is seen."""

    frames: np.ndarray
    joints: np.ndarray
    """(n, J, C), NaN where a joint is not seen."""
    scores: np.ndarray | None = None
    """(n, J)"""


def starts_pose_file(head: bytes) -> bool:
    """Whether a file that begins with these 32 bytes is one for `read_poses`."""
    return head.removeprefix(b"\xef\xbb\xbf").replace(b'"', b"").startswith((_HDF5, *_CSV_HEADS))


def read_poses(data: bytes, *, min_confidence: float) -> np.ndarray:
    """(T, individuals, J, C), with NaN for what is not seen. Joints keep the file's order."""
    if not starts_pose_file(data[:32]):
        raise BadSource(f"{f'it starts with {data[:24]!r}' if data else 'empty'}; {_EXPECTED}")
    try:
        return _joined(_read_hdf5(data) if data.startswith(_HDF5) else _read_csv(data), min_confidence)
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, csv.Error) as error:
        raise BadSource(f"truncated or damaged ({str(error).strip()[:200]}); {_EXPECTED}") from error


def _joined(tracks: Sequence[_Track], min_confidence: float) -> np.ndarray:
    """A tracker starts a new track when it loses an animal, so tracks that never meet are one individual."""
    seen = []
    for frames, joints, scores in tracks:
        if scores is not None:
            joints = np.where(scores[..., None] < min_confidence, np.nan, joints)
        if (there := np.isfinite(joints).all(axis=2).any(axis=1)).any():
            seen.append(_Track(frames[there], joints[there]))
    if not seen:
        raise BadSource(f"no joint in any frame has a confidence of {min_confidence:g} or more")
    if min(track.frames.min() for track in seen) < 0:
        raise ValueError("a frame's number is negative")
    length, shape = max(int(track.frames.max(initial=0)) for track in tracks) + 1, seen[0].joints.shape[1:]
    individuals: list[tuple[np.ndarray, list[int]]] = []
    for number in sorted(range(len(seen)), key=lambda number: -len(seen[number].frames)):
        frames = seen[number].frames
        free = next((each for each in individuals if not each[0][frames].any()), None)
        if not free:
            check_size(4 * length * (len(individuals) + 1) * math.prod(shape))
            individuals.append(free := (np.zeros(length, bool), []))
        free[0][frames] = True
        free[1].append(number)
    poses = np.full((length, len(individuals), *shape), np.nan, np.float32)
    for slot, numbers in enumerate(sorted(numbers for _, numbers in individuals)):
        for number in numbers:
            poses[seen[number].frames, slot] = seen[number].joints
    return poses


def _from_columns(names: Iterable[Sequence[str]], values: np.ndarray, frames: np.ndarray) -> list[_Track]:
    """A table whose columns are each named by an individual, a joint and x, y, z or likelihood."""
    columns: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
    for number, (individual, joint, coordinate) in enumerate(names):
        columns[individual][joint, coordinate] = number
    if len(columns) > 1:
        columns.pop(_LANDMARKS, None)
    keys = [key for its in columns.values() for key in its]
    joints = list(dict.fromkeys(joint for joint, coordinate in keys if coordinate == "x"))
    coordinates = "xyz" if any(coordinate == "z" for _, coordinate in keys) else "xy"
    padded = np.column_stack([values, np.full(len(values), np.nan, values.dtype)])  # for what one lacks

    def taken(its: dict[tuple[str, str], int], coordinate: str) -> np.ndarray:
        return padded[:, [its.get((joint, coordinate), -1) for joint in joints]]

    return [
        _Track(frames, np.stack([taken(its, each) for each in coordinates], axis=2), taken(its, "likelihood"))
        for its in columns.values()
    ]


def _by_track(instances: _Track, tracks: Iterable[Any]) -> list[_Track]:
    """SLEAP lists instances. Those that share a frame and a track, or have none, are told apart by order."""
    rows, counts = defaultdict(list), defaultdict[tuple[Any, int], int](int)
    for row, key in enumerate(zip(tracks, instances.frames.tolist(), strict=True)):
        rows[key[0], counts[key]].append(row)
        counts[key] += 1
    frames, joints, scores = instances
    return [
        _Track(frames[its], joints[its], None if scores is None else scores[its]) for its in rows.values()
    ]


def _read_csv(data: bytes) -> list[_Track]:
    import pandas as pd

    lines = [line.decode("utf-8-sig", errors="replace") for line in data.split(b"\n", 4)[:4]]
    delimiter = max(",;\t", key=lines[0].count)
    head = list(csv.reader(lines, delimiter=delimiter))
    is_sleap = head[0][0] == "track"
    rows = 1 if is_sleap else [row[:1] for row in head].index(["coords"]) + 1
    mark = "," if delimiter != "," and b"," in data[-10_000:] else "."
    table = pd.read_csv(
        io.BytesIO(data), sep=delimiter, decimal=mark, skiprows=rows, header=None, encoding="latin-1"
    )
    if table.shape[1] != len(head[0]):
        raise ValueError(f"its header has {len(head[0])} columns, and its rows have {table.shape[1]}")
    if is_sleap:
        names = [("", *name.replace(".score", ".likelihood").rsplit(".", 1)) for name in head[0][2:]]
        (instances,) = _from_columns(names, table.iloc[:, 2:].to_numpy(np.float32), _frames(table[1]))
        return _by_track(instances, table[0].fillna(""))
    frames = _frames(table[0])
    columns = zip(*(row[1:] for row in head[:rows]), strict=True)
    return _from_columns(map(_without_scorer, columns), table.iloc[:, 1:].to_numpy(np.float32), frames)


def _frames(numbers: Any) -> np.ndarray:
    if (numbers := np.asarray(numbers)).dtype.kind not in "iu":
        raise BadSource(f"its rows are not numbered frames, as in a file of labelled pictures; {_EXPECTED}")
    return numbers.astype(np.int64)


def _without_scorer(name: Sequence[str]) -> tuple[str, str, str]:
    return name[1] if len(name) == 4 else "", name[-2], name[-1]


def _read_hdf5(data: bytes) -> list[_Track]:
    import h5py

    with h5py.File(io.BytesIO(data), "r") as file:
        if "pred_points" in file:
            return _read_sleap_project(file)
        if isinstance(file.get("tracks"), h5py.Dataset):
            return _read_sleap_analysis(file)
        for name in file:
            if isinstance(file.get(name, getlink=True), h5py.HardLink) and "pandas_type" in file[name].attrs:
                return _read_data_frame(file[name])
        raise BadSource(f"this HDF5 file holds {', '.join(list(file)[:5]) or 'nothing'}; {_EXPECTED}")


def _load(group: Any, name: str) -> np.ndarray:
    dataset = group[name]
    if dataset.external or dataset.is_virtual or dataset.file != group.file:
        raise BadSource(f"its {name} lies in another file, and only self-contained files are read")
    check_size(dataset.nbytes)
    return dataset[()]


def _read_data_frame(group: Any) -> list[_Track]:
    """pandas' `table` layout, which DeepLabCut writes, or its `fixed` one, which `to_hdf` defaults to."""
    names: list[Sequence[str]] = []
    blocks = []
    if "table" in group:
        table = _load(group, "table")
        for field in (table.dtype.names or ())[1:]:
            blocks.append(table[field])
            texts = _texts_in_pickle(bytes(group["table"].attrs[f"{field}_kind"]))
            names += np.reshape(texts, (blocks[-1].shape[1], -1)).tolist()
        frames = table[(table.dtype.names or ())[0]]
    else:
        for block in (f"block{number}" for number in range(group.attrs["nblocks"])):
            blocks.append(_load(group, f"{block}_values"))
            levels = [
                _load(group, f"{block}_items_level{level}")[_load(group, f"{block}_items_label{level}")]
                for level in range(group.attrs[f"{block}_items_nlevels"])
            ]
            names += [[text.decode() for text in name] for name in zip(*levels, strict=True)]
        frames = _load(group, "axis1") if "axis1" in group else np.empty(0)
    return _from_columns(map(_without_scorer, names), np.hstack(blocks).astype(np.float32), _frames(frames))


def _texts_in_pickle(pickled: bytes) -> list[str]:
    """The strings that a pickle lists, repeats included. Its instructions are only looked at, never run."""
    texts: list[str] = []
    kept: dict[Any, str | None] = {}
    latest = None
    for operation, argument, _ in pickletools.genops(pickled):
        if operation.name.endswith("PUT"):
            kept[argument] = latest
            continue
        latest = kept[argument] if operation.name.endswith("GET") else argument
        if isinstance(latest, str):
            texts.append(latest)
    return texts


def _read_sleap_analysis(file: Any) -> list[_Track]:
    axes = "PCJT" if file.attrs.get("transpose", True) else "TJCP"
    if (named := file["tracks"].attrs.get("dims")) is not None:
        axes = "".join(_SLEAP_AXES[name] for name in json.loads(named))
    poses, scores = in_usual_order(_load(file, "tracks"), axes), None
    if "point_scores" in file:
        scores = _load(file, "point_scores").transpose([axes.replace("C", "").index(each) for each in "PTJ"])
    frames = np.arange(len(poses))
    return [_Track(frames, poses[:, n], None if scores is None else scores[n]) for n in range(poses.shape[1])]


def _read_sleap_project(file: Any) -> list[_Track]:
    """In a frame that a person has corrected, their instances replace the predictions that they came from."""
    frames, instances = _load(file, "frames"), _load(file, "instances")
    if (videos := len(set(frames["video"].tolist()))) != 1:
        raise BadSource(f"this SLEAP project covers {videos} videos. Export an analysis file for each one")
    instances = instances[~np.isin(instances["instance_id"], instances["from_predicted"])]
    starts, stops = (instances[name].astype(np.int64) for name in ("point_id_start", "point_id_end"))
    (joints,) = set((stops - starts).tolist())
    check_size(12 * len(instances) * joints)
    found = np.ones((len(instances), joints, 3), np.float32)
    for kind, name in enumerate(("points", "pred_points")):
        chosen = instances["instance_type"] == kind
        points = _load(file, name)[starts[chosen, None] + np.arange(joints)]
        values = np.stack([points["x"], points["y"], points["score"] if kind else np.ones(points.shape)], -1)
        found[chosen] = np.where(points["visible"][..., None], values, np.nan)
    numbers = dict(zip(frames["frame_id"].tolist(), frames["frame_idx"].tolist(), strict=True))
    at = np.array([numbers[each] for each in instances["frame_id"].tolist()], np.int64)
    return _by_track(_Track(at, found[..., :2], found[..., 2]), instances["track"].tolist())
