import os

import pytest

from actionrec.datasets import Clip, list_inputs, read_dataset
from actionrec.errors import ActionrecError
from actionrec.fs import s3
from actionrec.recipe.data import DataSettings


def make(root, paths):
    for path in paths.split():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return str(root)


def table(dataset, root):
    return [(clip.path.removeprefix(f"{root}/"), clip.label, clip.split) for clip in dataset.clips]


def test_folders_as_they_really_are(tmp_path):
    root = make(
        tmp_path / ".hidden-parent",
        """.DS_Store run/._a.mp4 __MACOSX/run/a.mp4 run/.cache/b.mp4 run/a.MP4 run/a1.jpg run/notes.txt
        run/may/b.mov walk/a.MP4 walk/c/0001.PNG walk/c/0002.PNG walk/d.npy walk/e.skeleton
        walk/art/cover.jpg""",
    )
    dataset = read_dataset(root, DataSettings())

    assert [path for path, _, _ in table(dataset, root)] == [
        *("run/a.MP4", "run/may/b.mov", "walk/a.MP4", "walk/c", "walk/d.npy", "walk/e.skeleton")
    ]
    assert [clip.label for clip in dataset.clips] == ["run"] * 2 + ["walk"] * 4
    assert dataset.notes == [
        "Skipped 3 files that are not clips in a class folder: run/a1.jpg, run/notes.txt, walk/art/cover.jpg."
    ]


def test_copies_that_systems_keep_are_neither_clips_nor_classes(tmp_path, monkeypatch):
    root = make(
        tmp_path,
        """run/a.mp4 walk/b.mp4 run/@eaDir/a.mp4/preview.mp4 $RECYCLE.BIN/user/c.mp4 .Trashes/d.mp4
        actionrec-workspace/demo/new.mp4 lost+found/e""",
    )
    opened, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: opened.append(folder) or scandir(folder))
    dataset = read_dataset(root, DataSettings())

    assert table(dataset, root) == [("run/a.mp4", "run", None), ("walk/b.mp4", "walk", None)]
    assert sorted(opened) == [root, f"{root}/run", f"{root}/walk"]  # the others are often unreadable


def test_split_folders(tmp_path):
    root = make(tmp_path, "Train/a/1.mp4 Train/b/1.mp4 valid/a/1.mp4 test/b/1.mp4 test/2.mp4 spare/a/1.mp4")
    dataset = read_dataset(root, DataSettings())

    assert [row[1:] for row in table(dataset, root)] == [
        ("a", "train"),
        ("b", "train"),
        ("b", "test"),
        ("a", "val"),
    ]
    assert "Skipped 2 files" in dataset.notes[0]


def test_train_can_be_a_class(tmp_path):
    assert read_dataset(make(tmp_path, "train/1.mp4 car/1.mp4"), DataSettings()).labels == ["car", "train"]


def test_links_to_files_and_class_folders_are_followed(tmp_path):
    make(tmp_path, "disk/runs/1.mp4 disk/2.mp4 data/walk/.keep")
    (tmp_path / "data/run").symlink_to(tmp_path / "disk/runs")
    (tmp_path / "data/walk/2.mp4").symlink_to(tmp_path / "disk/2.mp4")
    root = str(tmp_path / "data")

    assert table(read_dataset(root, DataSettings()), root) == [
        ("run/1.mp4", "run", None),
        ("walk/2.mp4", "walk", None),
    ]


def test_ucf_names_imply_their_group(tmp_path):
    root = make(tmp_path, "A/v_A_g01_c01.avi A/v_A_g01_c02.avi B/v_B_g01_c01.avi B/x.avi")

    assert [clip.group for clip in read_dataset(root, DataSettings()).clips] == [
        "A_g01",
        "A_g01",
        "B_g01",
        None,
    ]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("", "It holds no files"),
        ("a.mp4 b.mp4 labels.csv", "To use the labels in labels.csv"),
        ("cats/1.jpg dogs/1.jpg", "CLASS/clip/0001.jpg"),
        ("train/a/1.mp4 holdout/a/1.mp4", "could be a split or a class"),
    ],
)
def test_other_folders_are_refused_with_the_expected_layout(paths, message, tmp_path):
    with pytest.raises(ActionrecError, match=message):
        read_dataset(make(tmp_path, paths), DataSettings())


def test_the_wrong_kind_of_path_is_refused(tmp_path):
    with pytest.raises(ActionrecError, match="no file or folder"):
        read_dataset(str(tmp_path / "absent"), DataSettings())
    with pytest.raises(ActionrecError, match=r"is a folder, and holds no file that data\.format=csv reads"):
        read_dataset(str(tmp_path), DataSettings(format="csv"))


def test_inputs_for_prediction(tmp_path):
    root = make(tmp_path, "a.mp4 ._a.mp4 notes.txt deep/er/b.MOV frames/1.jpg frames/2.jpg")

    found = list_inputs(root)
    assert found.clips == [Clip(f"{root}/{path}", "") for path in ("a.mp4", "deep/er/b.MOV", "frames")]
    assert found.notes == ["Files that are not clips are skipped: notes.txt."]
    assert list_inputs(f"{root}/frames/").clips == [Clip(f"{root}/frames", "")]
    assert list_inputs(f"{root}/notes.txt").clips == [Clip(f"{root}/notes.txt", "")]
    with pytest.raises(ActionrecError, match="has no videos"):
        list_inputs(make(tmp_path / "other", "notes.txt"))


def test_a_bucket_costs_one_listing_and_no_request_for_each_clip(tmp_path, monkeypatch):
    from pyarrow import fs

    make(tmp_path, " ".join(f"bucket/data/{label}/{n}.mp4" for label in "ab" for n in range(20)))
    requests = []

    def system(bucket):
        requests.append(bucket)
        return fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())

    monkeypatch.setattr(s3, "system", system)
    clips = read_dataset("s3://bucket/data/", DataSettings()).clips

    assert (len(clips), clips[0]) == (40, Clip("s3://bucket/data/a/0.mp4", "a"))
    assert len(requests) <= 3


@pytest.mark.parametrize(
    ("train", "test"), [("training_set", "test"), ("seg_train", "seg_test"), ("TrainVideos", "Testset")]
)
def test_loosely_named_splits_are_not_classes(tmp_path, train, test):
    root = make(tmp_path, f"{train}/jump/a.mp4 {train}/wave/b.mp4 {test}/jump/c.mp4")
    found = {(clip.label, clip.split) for clip in read_dataset(root, DataSettings()).clips}
    assert found == {("jump", "train"), ("wave", "train"), ("jump", "test")}

    make(tmp_path, "unlabelled/d.mp4")
    with pytest.raises(ActionrecError, match="could be a split or a class, as it lies beside unlabelled"):
        read_dataset(root, DataSettings())


def test_classes_that_only_sound_like_splits(tmp_path):
    root = make(tmp_path, "dog_training/may/a.mp4 eye_test/may/b.mp4")
    assert read_dataset(root, DataSettings()).labels == ["dog_training", "eye_test"]


def test_a_class_on_a_disk_that_is_not_mounted_is_named(tmp_path):
    root = make(tmp_path, "jump/a.mp4 wave/b.mp4")
    (tmp_path / "run").symlink_to(tmp_path / "unmounted")
    (tmp_path / "jump/c.mp4").symlink_to(tmp_path / "unmounted.mp4")
    dataset = read_dataset(root, DataSettings())
    assert "class folder: run." in dataset.notes[0]
    assert f"{root}/jump/c.mp4" in [clip.path for clip in dataset.clips]  # for ingest to reject
