import csv
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.errors import ActionrecError
from actionrec.synthetic import generate
from actionrec.synthetic.generate import ACTIONS
from actionrec.synthetic.stick_figure import perform


def decode(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="gray")) for frame in container.decode(video=0)]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


def name_motion(joints):
    """Name the action in (T, 17, 2) joints, given in figure heights, from what moves."""
    across, down = np.ptp(joints, axis=0).T > 0.06
    moves = across | down
    signs = {
        "jump": down[11],
        "sidestep": across[11],
        "kick": moves[15:].any(),
        "sway": moves[0],
        "wave": moves[9],
    }
    return next((action for action, seen in signs.items() if seen), "idle")


@given(st.integers(0, 2**32))
def test_any_half_second_shows_the_action_and_the_figure_stays_in_view(seed):
    for action in (*ACTIONS, "idle"):
        joints, height = perform([(action, 2)], fps=12, rng=np.random.default_rng(seed))
        assert {name_motion(joints[start : start + 7] / height) for start in range(18)} == {action}
        assert 0 < joints.min() < joints.max() < 1


def test_jump_and_sidestep_pass_through_the_same_poses():
    spreads = []
    for action in ("jump", "sidestep"):
        joints, _ = perform([(action, 60)], fps=30, rng=np.random.default_rng(0))
        spreads.append(np.quantile(joints - joints[:, [11]], [0.1, 0.5, 0.9], axis=0))
    np.testing.assert_allclose(*spreads, atol=0.003)


@pytest.mark.parametrize("write", [generate.write_clips, generate.write_skeletons])
def test_a_seed_fixes_the_files_and_none_repeats(tmp_path, write):
    few = contents(write(tmp_path / "few", per_class=1, seed=1))
    more = contents(write(tmp_path / "more", per_class=2, seed=1))
    other = contents(write(tmp_path / "other", per_class=1, seed=2))
    assert sorted(path.parent.name for path in few) == list(ACTIONS)
    assert few.items() < more.items()
    assert len({*more.values(), *other.values()}) == 3 * len(ACTIONS)


@pytest.mark.parametrize("seed", range(3))
def test_optical_flow_follows_the_script(tmp_path, seed):
    script = [("jump", 1), ("idle", 1), ("sidestep", 1)]
    times, frames = zip(*decode(generate.write_video(tmp_path / "v.mp4", script, seed=seed)), strict=True)
    assert times == pytest.approx(np.arange(36) / 12)
    assert frames[0].shape == (64, 64)
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    speeds = np.abs([dis.calc(a, b, None) for a, b in pairwise(frames)]).mean(axis=(1, 2))
    jump, idle, sidestep = (speeds[start + 2 : start + 10].mean(axis=0) for start in (0, 12, 24))
    assert jump[1] > 2 * jump[0]
    assert sidestep[0] > 2 * sidestep[1]
    assert idle.max() < min(jump[1], sidestep[0]) / 5


def test_skeletons_are_in_coco_order(tmp_path):
    joints = np.load(generate.write_skeleton(tmp_path / "s.npy", [("idle", 2)], seed=0))
    assert (joints.shape, joints.dtype) == ((60, 17, 2), np.float32)
    eye_nose_shoulder_hip_knee_ankle = joints[:, [1, 0, 5, 11, 13, 15], 1].mean(axis=0)
    assert (np.diff(eye_nose_shoulder_hip_knee_ankle) > 0).all()


def test_segments_tile_their_videos_in_a_mostly_fixed_order(tmp_path):
    with generate.write_sequences(tmp_path, videos=4, seed=0).open() as file:
        rows = list(csv.DictReader(file))
    assert all(2 <= float(row["stop_seconds"]) - float(row["start_seconds"]) <= 4 for row in rows)
    pairs = [(a, b) for a, b in pairwise(rows) if a["path"] == b["path"]]
    assert all(a["stop_seconds"] == b["start_seconds"] and a["label"] != b["label"] for a, b in pairs)
    steps = [(ACTIONS.index(b["label"]) - ACTIONS.index(a["label"])) % len(ACTIONS) for a, b in pairs]
    assert steps.count(1) > 0.7 * len(steps)
    assert len(decode(tmp_path / rows[-1]["path"])) == 12 * float(rows[-1]["stop_seconds"])


@pytest.mark.parametrize(
    ("script", "message"),
    [([("wav", 1)], "Did you mean 'wave'"), ([], "positive"), ([("jump", -1)], "positive")],
)
def test_a_bad_script_is_refused_before_anything_is_written(tmp_path, script, message):
    with pytest.raises(ActionrecError, match=message):
        generate.write_video(tmp_path / "v.mp4", script, seed=0)
    assert not list(tmp_path.iterdir())
