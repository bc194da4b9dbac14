import contextlib
import functools
import os
import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actionrec.errors import BadSource
from actionrec.media.pose_files import read_poses
from tests.support import pose_files
from tests.support.pose_files import bodies, deeplabcut_csv, deeplabcut_h5, sleap_h5

WRITERS = [
    deeplabcut_csv,
    deeplabcut_h5,
    sleap_h5,
    functools.partial(sleap_h5, frames_first=True),
    pose_files.sleap_csv,
    pose_files.sleap_project,
]


def read(path):
    return read_poses(path.read_bytes(), min_confidence=0.1)


@pytest.mark.parametrize("persons", [1, 3])
@pytest.mark.parametrize("write", WRITERS)
def test_each_tool_gives_its_individuals_and_joints_without_the_unsure_ones(write, persons, tmp_path):
    poses, scores = bodies(persons=persons), np.full((40, persons, 8), 0.8)
    scores[5:9, -1, 2] = 0.01
    path = write(tmp_path / "poses", poses, scores)
    poses[5:9, -1, 2] = np.nan
    np.testing.assert_array_equal(read(path), poses, strict=True)


def test_a_csv_that_a_spreadsheet_saved_is_the_same(tmp_path):
    path = deeplabcut_csv(tmp_path / "a.csv", poses := bodies())
    text = path.read_text().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    np.testing.assert_array_equal(read(path), poses)


def test_landmarks_are_no_individual_and_absent_rows_keep_their_time(tmp_path):
    path = deeplabcut_csv(tmp_path / "a.csv", poses := bodies(persons=3))
    lines = path.read_text().replace("mouse2", "single").splitlines(keepends=True)
    path.write_text("".join(lines[:4] + lines[14:]))
    poses[:10] = np.nan
    np.testing.assert_array_equal(read(path), poses[:, :2])


def test_an_animal_that_the_tracker_lost_and_found_is_one_individual(tmp_path):
    poses, tracks = bodies(), np.full((40, 3, 8, 2), np.nan)
    tracks[:, 0], tracks[:15, 1], tracks[15:, 2] = poses[:, 0], poses[:15, 1], poses[15:, 1]
    np.testing.assert_array_equal(read(sleap_h5(tmp_path / "a.h5", tracks)), poses)


def test_the_pickle_in_a_file_is_never_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(BadSource, match="damaged"):
        read(deeplabcut_h5(tmp_path / "a.h5", bodies(), pickled=pickle.dumps(Marker(), protocol=0)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("weights", {"shape": (3,)}, "holds weights; expected DeepLabCut's"),
        ("tracks", {"shape": (2, 2, 8, 10**9), "chunks": True}, "over 4 GiB"),
        ("tracks", {"shape": (2, 2, 8, 4), "external": [("elsewhere.bin", 0, 512)]}, "another file"),
        ("tracks", {"shape": (2, 2, 8, 4), "fillvalue": np.nan}, "no joint"),
    ],
)
def test_other_hdf5_files_name_the_cause(name, options, message, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(name, dtype="f4", **options)
    with pytest.raises(BadSource, match=message):
        read(tmp_path / "a.h5")


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    path, scores = tmp_path_factory.mktemp("poses") / "a", np.ones((3, 2, 2))
    return [write(path, bodies(3, 2, 2), scores).read_bytes() for write in WRITERS]


@given(st.integers(0, len(WRITERS) - 1), st.floats(0, 1))
def test_a_file_that_is_cut_short_is_refused_or_read_as_far_as_it_goes(contents, number, share):
    with contextlib.suppress(BadSource):
        poses = read_poses(contents[number][: int(share * len(contents[number]))], min_confidence=0.1)
        np.testing.assert_array_equal(poses[:-1, 0, 0], bodies(3, 2, 2)[: len(poses) - 1, 0, 0])


def test_the_tools_own_files(real_data):
    shapes = {path.name[:3]: read(path).shape for path in real_data.glob("exports/poses/*")}
    expected = {"EPM": (200, 1, 25, 2), "e3v": (5700, 2, 7, 2), "raw": (7200, 1, 6, 2)}
    assert shapes == expected | {"pre": (3000, 2, 13, 2)}
