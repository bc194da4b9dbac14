"""Skeleton files: NTU RGB+D's text format and NumPy arrays.

A sequence is (T frames, persons, J joints, C coordinates) float32, with an absent person all zero.
"""

import io
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from actionrec.errors import BadSource
from actionrec.media.axes import USUAL, find_axes, in_usual_order

MAX_BYTES = 4 << 30
MIN_CONFIDENCE = 0.1
_ZIP, _PICKLE = b"PK", b"\x80"
_JOINTS_NAME = re.compile("(keypoint|joint|pose|skeleton|landmark|track|feature)s?", re.IGNORECASE)
_SCORES_NAME = re.compile("score|conf|likelihood|visib", re.IGNORECASE)
NTU_JOINTS = 25
_SPINE_MIDDLE = 1
# The Kinect also reports furniture as people. These are the limits in STTFormer's preprocessing.
_SHORT_TRACK_FRAMES = 11
_UPRIGHT_WIDTH_TO_HEIGHT = 0.8
_NOISY_FRACTION = 0.69754


@dataclass
class _Track:
    """One body's (n, 25, 3) joints, laid out without gaps from frame `start`."""

    start: int
    joints: np.ndarray
    motion: float

    @property
    def end(self) -> int:
        return self.start + len(self.joints) - 1


def read_ntu(data: bytes, *, copy_single_person: bool) -> np.ndarray:
    """Read a `.skeleton` file as (T, 2, 25, 3): the two main people, in the frames where either appears.

    The origin is the first person's mid-spine in their first frame. `copy_single_person` repeats a lone
    person as the second, as STTFormer does on NTU-120.
    """
    tracks = _parse_tracks(data)
    if not tracks:
        raise BadSource("there is nobody in any frame")
    sequence = _assign_persons(_denoise(tracks))
    sequence = sequence[sequence.any(axis=(1, 2, 3))]
    present = np.asarray(sequence.any(axis=(2, 3)))
    sequence[present] -= sequence[present[:, 0].argmax(), 0, _SPINE_MIDDLE]
    if copy_single_person and not present[:, 1].any():
        sequence[:, 1] = sequence[:, 0]
    return sequence


def _parse_tracks(data: bytes) -> list[_Track]:
    lines = list(filter(str.strip, data.decode("utf-8-sig", errors="replace").splitlines()))
    bodies, joint_lines = _find_bodies(lines)
    if not bodies:
        return []
    try:
        # Only x, y and z are used. Asking for the twelfth field too catches a line that was cut short.
        fields = np.loadtxt(joint_lines, dtype=np.float32, usecols=(0, 1, 2, 11), comments=None)
    except ValueError as error:
        raise BadSource(f"truncated or damaged: a joint's line must hold 12 numbers ({error})") from error
    joints = fields[:, :3].reshape(-1, NTU_JOINTS, 3)
    finite = np.isfinite(joints).all(axis=(1, 2))

    rows_by_id: dict[str, list[int]] = {}
    for row in np.flatnonzero(finite).tolist():
        rows_by_id.setdefault(bodies[row][1], []).append(row)
    tracks = [_Track(bodies[rows[0]][0], joints[rows], _spread(joints[rows])) for rows in rows_by_id.values()]
    return [track for track in tracks if track.joints.any()]


def _find_bodies(lines: list[str]) -> tuple[list[tuple[int, str]], list[str]]:
    """Each body's (frame, id), counting only frames that have bodies, and all their joints' lines."""
    bodies: list[tuple[int, str]] = []
    joint_lines: list[str] = []
    frames = _count(lines, 0, "the number of frames")
    at, occupied = 1, 0
    for frame in range(1, frames + 1):
        count = _count(lines, at, f"the number of bodies in frame {frame} of {frames}")
        at += 1
        for _ in range(count):
            joints = _count(lines, at + 1, f"the number of joints in frame {frame} of {frames}")
            if joints != NTU_JOINTS:
                raise BadSource(f"a body in frame {frame} has {joints} joints, but NTU skeletons have 25")
            bodies.append((occupied, lines[at].split(maxsplit=1)[0]))
            joint_lines += lines[at + 2 : at + 2 + NTU_JOINTS]
            at += 2 + NTU_JOINTS
        occupied += count > 0
    if at > len(lines):
        raise BadSource("truncated: the file ends among the last body's joints")
    if at < len(lines):
        raise BadSource(f"damaged: the file goes on after the {frames} frames that its first line declares")
    return bodies, joint_lines


def _count(lines: list[str], at: int, what: str) -> int:
    if at >= len(lines):
        raise BadSource(f"truncated: the file ends before {what}")
    text = lines[at].strip()
    if not text.isdecimal() or len(text) > 9:
        raise BadSource(f"not in NTU's .skeleton format: expected {what}, but found {text[:40]!r}")
    return int(text)


def _spread(joints: np.ndarray) -> float:
    """What the NTU preprocessing calls motion: x, y and z variance over all joints and frames."""
    return float(np.ascontiguousarray(joints.reshape(-1, 3).T, dtype=np.float64).var(axis=1).sum())


def _denoise(tracks: list[_Track]) -> list[_Track]:
    """Drop brief tracks and those mostly too wide to be a person, but never the last one."""
    tracks = [track for track in tracks if len(track.joints) > _SHORT_TRACK_FRAMES] or [
        max(tracks, key=lambda track: len(track.joints))
    ]
    kept: list[_Track] = []
    for index, track in enumerate(tracks):
        if not kept and index == len(tracks) - 1:
            return [track]
        width, height = (np.ptp(track.joints[..., axis].astype(np.float64), axis=1) for axis in (0, 1))
        noisy = width > _UPRIGHT_WIDTH_TO_HEIGHT * height
        if noisy.mean() < _NOISY_FRACTION:
            track.motion = min(track.motion, _spread(track.joints[~noisy]))
            kept.append(track)
    return kept


def _assign_persons(tracks: list[_Track]) -> np.ndarray:
    """Give each track, most motion first, to the first person whose span it does not overlap."""
    sequence = np.zeros((max(track.end for track in tracks) + 1, 2, NTU_JOINTS, 3), np.float32)
    spans: dict[int, tuple[int, int]] = {}
    for track in sorted(tracks, key=lambda track: -track.motion):
        for person in (0, 1):
            start, end = spans.get(person, (track.start, track.start))
            if min(end, track.end) <= max(start, track.start):
                sequence[track.start : track.end + 1, person] = track.joints
                spans[person] = min(start, track.start), max(end, track.end)
                break
    return sequence


def check_size(count: int) -> None:
    """Refuse a number of bytes that a small file may claim to unpack to."""
    if count > MAX_BYTES:
        raise BadSource(f"it unpacks to over {MAX_BYTES >> 30} GiB, the limit for one file; split it")


def starts_array_file(head: bytes) -> bool:
    return head.startswith((np.lib.format.MAGIC_PREFIX, _ZIP))


def read_array(data: bytes, *, min_confidence: float | None = None) -> np.ndarray:
    """Read a `.npy` file of real numbers, or the main array of a `.npz`. Nothing is ever unpickled.

    If a `.npz` also holds a score for each joint, those under `min_confidence` become NaN.
    """
    if not data.startswith(_ZIP):
        return _read_npy(data)
    arrays = _read_npz(data)
    most = max(array.ndim for array in arrays.values())
    names = [name for name, array in arrays.items() if array.ndim == most]
    if len(named := list(filter(_JOINTS_NAME.fullmatch, names)) or names) > 1:
        raise BadSource(
            f"this .npz holds {', '.join(named[:5])}, and any could be the one to read; save it alone, or "
            "call it keypoints or features"
        )
    array = arrays[named[0]]
    for name, scores in arrays.items():
        if min_confidence and _SCORES_NAME.search(name) and scores.shape == array.shape[:-1]:
            array = np.where(scores[..., None] < min_confidence, np.nan, array)
    return array


def _read_npz(data: bytes) -> dict[str, np.ndarray]:
    """Its arrays of numbers. Others, such as names and settings, are passed over."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        check_size(sum(member.file_size for member in archive.infolist()))
        members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    except BadSource:
        raise
    except Exception as error:  # each method of compression has errors of its own
        raise BadSource(f"truncated or damaged .npz file ({str(error)[:200]})") from error
    arrays = {}
    for name, member in members.items():
        with suppress(BadSource):
            arrays[name] = _read_npy(member)
    if not any(array.ndim > 1 for array in arrays.values()):
        raise BadSource(
            "this .npz holds no array of numbers with a row for each frame, and pickled objects are never "
            "read; save one array with numpy.save"
        )
    return arrays


def _read_npy(data: bytes) -> np.ndarray:
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        found = "a pickle, which could run any code" if data.startswith(_PICKLE) else "not a .npy file"
        raise BadSource(f"{found if data else 'empty'}; save one array as .npy, with numpy.save")
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy evaluates the header as a Python literal, which can fail in many ways
        if "allow_pickle" in str(error):
            raise BadSource(
                "holds pickled Python objects, such as a dict or ragged lists; save one array of numbers"
            ) from error
        raise BadSource(f"truncated or damaged .npy file ({str(error)[:200]})") from error
    if array.dtype.kind not in "biuf":
        raise BadSource(f"holds values of type {array.dtype}; expected real numbers")
    return array


def as_skeletons(
    array: np.ndarray,
    *,
    persons: int,
    axes: str | None = None,
    has_confidence: bool = False,
    min_confidence: float = MIN_CONFIDENCE,
) -> np.ndarray:
    """Turn a user's array into (T, `persons`, J, C), keeping every frame.

    A person who is all NaN or zero in a frame is absent from it. Of too many people, those who move most
    stay, in their original order. `has_confidence` is about a third column; a fourth is always one.
    """
    sequence = _ordered(array, axes)
    if sequence.shape[3] == 4 or (sequence.shape[3] == 3 and has_confidence):
        sequence, scores = sequence[..., :-1], sequence[..., -1]
        if not _are_scores(scores):
            raise BadSource(
                f"the array's shape is {array.shape}, so its last column should be a confidence from 0 to 1, "
                f"but it runs from {np.nanmin(scores):g} to {np.nanmax(scores):g}"
            )
        sequence[scores < min_confidence] = np.nan
    seen = np.isfinite(sequence).all(axis=3) & ~_unseen_at_origin(sequence)  # (T, P, J)
    sequence[~seen] = 0
    present = np.asarray(sequence.any(axis=(2, 3)))  # (T, P)

    people = []
    for person in np.flatnonzero(present.any(axis=0)):
        frames = np.flatnonzero(present[:, person])
        people.append((frames, _fill_joints(sequence[frames, person], seen[frames, person], frames)))
    if not people:
        raise BadSource("there is nobody in any frame: every joint is zero or NaN")

    # Summed over frames, so that a detection that flickers briefly does not outrank someone who stays.
    activity = [
        (len(joints) * joints.var(axis=0, dtype=np.float64).sum(), len(joints)) for _, joints in people
    ]
    kept = sorted(range(len(people)), key=activity.__getitem__, reverse=True)[:persons]
    result = np.zeros((len(sequence), persons, *sequence.shape[2:]), np.float32)
    for slot, index in enumerate(sorted(kept)):
        frames, joints = people[index]
        result[frames, slot] = joints
    return result


def _ordered(array: np.ndarray, axes: str | None) -> np.ndarray:
    with np.errstate(over="ignore"):
        return in_usual_order(array, axes or find_axes(array)).astype(np.float32, order="C")


def _are_scores(values: np.ndarray) -> bool:
    """From 0 to 1, which heat maps overshoot a little, or COCO's visibility of 0, 1 or 2."""
    values = values[np.isfinite(values)]
    return bool(((values >= -0.05) & (values <= 1.5)).all() or np.isin(values, (0, 1, 2)).all())


def shows_confidence(array: np.ndarray, *, axes: str | None) -> bool | None:
    """Whether a third column is a confidence and not depth, or None if there is no such column.

    It is one if it looks like scores beside pixels. Beside smaller units it must also jump about far more
    than a coordinate does.
    """
    sequence = _ordered(array, axes)
    if sequence.shape[3] != 3:
        return None
    sequence = np.ma.masked_invalid(sequence)
    sequence[(sequence[..., :2] == 0).all(axis=3).filled(True)] = np.ma.masked
    if not (scores := sequence[..., 2].compressed()).any() or not _are_scores(scores):
        return False
    if np.ma.ptp(sequence[..., :2], axis=2).mean() > 8:
        return True
    jumps = np.abs(np.ma.diff(sequence, n=2, axis=0))
    return len(sequence) > 2 and bool(0 < 5 * jumps[..., :2].mean() < jumps[..., 2].mean())


def _unseen_at_origin(sequence: np.ndarray) -> np.ndarray:
    """(T, P, J): the joints that are written as zero in a body that is elsewhere.

    In a picture hardly any value is negative, and the origin is a corner. Elsewhere the origin must be
    outside the body, or it is the joint from which the others were measured.
    """
    at_origin = ~sequence.any(axis=3)
    placed = np.isfinite(sequence).all(axis=3) & ~at_origin
    at_origin &= placed.any(axis=2, keepdims=True)
    if not at_origin.any() or np.mean(sequence[placed] < 0) < 0.05:
        return at_origin
    bodies = at_origin.any(axis=2) & (placed.sum(axis=2) > 2)
    others = np.where(placed[bodies][..., None], sequence[bodies], np.nan).astype(np.float64)  # (n, J, C)
    extent = np.linalg.norm(np.nanmax(others, axis=1) - np.nanmin(others, axis=1), axis=1)
    is_outside = np.linalg.norm(np.nanmean(others, axis=1), axis=1) > extent
    return at_origin & (2 * is_outside.sum() > len(is_outside))


def is_read_plainly(array: np.ndarray) -> bool:
    """Whether it has the usual order, at most three columns, and no zeros that stand for unseen joints."""
    try:
        axes = find_axes(array)
    except BadSource:
        return array.ndim not in (3, 4)
    is_usual = axes in (USUAL, USUAL.replace("P", "")) and array.shape[-1] < 4
    return is_usual and not _unseen_at_origin(_ordered(array, axes)).any()


def _fill_joints(joints: np.ndarray, seen: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Interpolate one person's missing (n, J, C) joints in time. One never seen follows the others' mean."""
    ever = seen.any(axis=0)
    for joint in np.flatnonzero(ever & ~seen.all(axis=0)):
        known = seen[:, joint]
        for values in joints[:, joint].T:
            values[~known] = np.interp(frames[~known], frames[known], values[known])
    if not ever.all():
        joints[:, ~ever] = joints[:, ever].mean(axis=1, keepdims=True, dtype=np.float64)
    return joints
