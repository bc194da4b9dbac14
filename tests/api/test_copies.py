"""Re-encoded and trimmed copies of one video stay in one split."""

import csv

import cv2
import numpy as np
import pytest

import actionrec
from actionrec.errors import ActionrecError
from actionrec.ingestion.copies import copies_in, find_copies
from actionrec.ingestion.fill import fill_store, read_data
from actionrec.media.video.sketch import Sketch
from actionrec.recipe import load_recipe
from actionrec.runs.prepare import prepare
from actionrec.workspace import Workspace
from tests.support.tiny import QUICK_RGB
from tests.support.videos import write_video

FPS = 25
ROOM = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, (96, 128, 3)), (0, 0), 1.5)


def walk(seed, *, noise=0):
    """Three seconds of one fixed, noisy camera, in which the same figure takes a path of its own."""
    turns = np.random.default_rng(seed).uniform(16, 80, (5, 2))
    path = cv2.resize(turns, (2, 3 * FPS), interpolation=cv2.INTER_CUBIC)
    rng = np.random.default_rng([seed, noise])
    for x, y in path.round().astype(int).tolist():
        frame = cv2.ellipse(ROOM.copy(), (x + 16, y), (7, 14), 0, 0, 360, (30, 30, 60), -1)
        yield (frame + rng.normal(0, 4, frame.shape)).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Twelve walks in two classes. Each has a smaller, slower and blurrier copy, and a trimmed one."""
    root = tmp_path_factory.mktemp("copies")
    for seed in range(12):
        (folder := root / "ab"[seed % 2]).mkdir(exist_ok=True)
        frames = list(walk(seed))
        write_video(folder / f"{seed}_whole.mp4", frames, fps=FPS)
        write_video(folder / f"{seed}_trimmed.mkv", frames[seed + 7 : -5], fps=FPS)
        small = [cv2.resize(frames[n * FPS // 15], (80, 60), interpolation=cv2.INTER_AREA) for n in range(45)]
        write_video(folder / f"{seed}_small.avi", small, fps=15, codec="mpeg4")
    return root


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("workspace")) as space:
        yield space


def origin(path):
    return path.rpartition("/")[2].partition("_")[0]


def copies_of(data, space, recipe="tsn-rgb"):
    recipe = load_recipe(recipe)
    ingested = fill_store(space, read_data(data, recipe), recipe)
    contents = {path: facts.content for path, facts in ingested.known.items()}
    return find_copies(space.store, ingested.dataset.clips, contents)


def prepared(data, space):
    recipe = load_recipe("tsn-rgb", QUICK_RGB)
    return prepare(space, read_data(data, recipe), recipe)


def test_copies_are_found_and_other_clips_from_the_same_camera_are_not(data, space):
    found = copies_of(data, space)
    assert sorted(sorted(map(origin, each)) for each in found) == sorted([str(n)] * 3 for n in range(12))


def test_copies_stay_in_one_split(data, space):
    splits = prepared(data, space).splits.values()
    origins = [{origin(clip.path) for clip in each.dataset.clips} for each in splits]
    assert all(origins) and sum(map(len, origins)) == 12


def test_copies_that_the_users_own_splits_divide_are_reported(data, space, tmp_path, capsys):
    paths = sorted(data.glob("*/*_whole.mp4"))
    rows = [(path, path.parent.name, "train") for path in paths] + [(data / "b/3_small.avi", "b", "test")]
    with (tmp_path / "clips.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    prepared(tmp_path / "clips.csv", space)
    (line,) = [each for each in capsys.readouterr().err.splitlines() if "copies of one video" in each]
    assert "3_whole.mp4" in line and "3_small.avi" in line


def test_a_class_of_clips_that_all_look_alike_can_still_be_split(space, tmp_path):
    for label, seed in (("a", 20), ("b", 21)):
        (tmp_path / label).mkdir()
        for take in range(6):
            write_video(tmp_path / label / f"{take}.mp4", list(walk(seed, noise=take))[:40], fps=FPS)
    assert copies_of(tmp_path, space) == []


def test_generated_clips_of_one_action_are_not_copies(clips, tmp_path):
    with Workspace(tmp_path) as space:
        assert copies_of(clips, space) == []


def test_a_damaged_sketch_is_named(data, tmp_path):
    (tmp_path / "one.csv").write_text(f"path,label\n{data / 'a/0_whole.mp4'},a\n")
    actionrec.ingest(tmp_path / "one.csv", "tsn-rgb", workspace=tmp_path)
    (file,) = tmp_path.glob("store/sketches/*/*.npz")
    file.write_bytes(file.read_bytes()[:100])
    with Workspace(tmp_path) as space, pytest.raises(ActionrecError, match=f"{file} is damaged"):
        copies_of(tmp_path / "one.csv", space)


def test_a_shared_opening_does_not_make_two_videos_copies():
    rng = np.random.default_rng(0)
    first, second = rng.integers(2**32, size=(2, 100, 4), dtype=np.uint32)
    second[:30] = first[:30]
    steps = np.arange(100, dtype=np.int32)
    videos = [Sketch(steps, first), Sketch(steps, second), Sketch(steps[:20], first[60:80])]
    assert copies_in(videos) == [{0, 2}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [("fights", []), ("ut_interaction", []), ("ucf6", [["BalanceBeam_g04_c01", "BalanceBeam_g12_c02"]])],
)
def test_real_clips_are_joined_only_where_they_show_the_same_footage(name, expected, real_data, tmp_path):
    with Workspace(tmp_path) as space:
        found = copies_of(real_data / name / "clips.csv", space)
    assert [sorted(path.rpartition("/v_")[2][:-4] for path in each) for each in found] == expected
