import hashlib
import shutil
from collections import Counter
from itertools import product
from pathlib import Path

import pytest

from actionrec.datasets import assign_splits, read_dataset
from actionrec.datasets.public import LAYOUTS, epic, hmdb51, kth, rulstm, ucf101
from actionrec.datasets.tree import Tree
from actionrec.errors import ActionrecError
from actionrec.recipe.data import DataSettings
from tests.support.miniatures import MINIATURES

PROTOCOLS = {
    "ucf101": ["1", "2", "3", "70-30"],
    "hmdb51": ["1", "2", "3"],
    "egtea": ["1", "2", "3"],
    "gtea": ["1", "2", "3", "4"],
    "kth": ["paper", "standard", "16-9"],
    "ntu60": ["xsub", "xview"],
    "ntu120": ["xsub", "xset"],
}


@pytest.fixture(scope="module")
def miniatures(tmp_path_factory):
    return {name: write(tmp_path_factory.mktemp(name)) for name, write in MINIATURES.items()}


def read(folder, **settings):
    return read_dataset(str(folder), DataSettings(**settings))


def sizes(dataset):
    counts = Counter(clip.split for clip in dataset.clips)
    return counts["train"], counts["test"]


def content(path):
    parts = sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
    return path if path.endswith(".lmdb") else hashlib.sha1(b"".join(map(Path.read_bytes, parts))).hexdigest()


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_protocol_of_every_layout_can_be_trained_on(name, miniatures, tmp_path):
    test_sets = set()
    for split in PROTOCOLS.get(name, [None]):
        settings = DataSettings(format=name, split=split)
        dataset = read_dataset(str(miniatures[name]), settings)
        contents = {clip.path: content(clip.path) for clip in dataset.clips}
        clips = assign_splits(dataset, contents, settings=settings, memory=str(tmp_path)).clips

        assert len(set(contents.values())) == len(contents)
        assert sizes(dataset)[0] >= 6
        assert {clip.label for clip in clips} <= set(dataset.labels)
        assert len(set(dataset.labels)) == len(dataset.labels)
        for side in ("train", "test"):
            assert len({clip.label for clip in clips if clip.split == side}) == 2
        assert any(clip.split == "val" for clip in clips)
        test_sets.add(tuple(clip.split for clip in dataset.clips) + tuple(contents))
    assert len(test_sets) == len(PROTOCOLS.get(name, [None]))


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_are_recognised(name, miniatures):
    guessed = read(miniatures[name])

    assert guessed.clips == read(miniatures[name], format=name).clips
    assert guessed.notes[0].startswith(f"Read as {name}.")


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_empty_folder_says_what_the_layout_needs(name, tmp_path):
    with pytest.raises(ActionrecError, match="holds no"):
        read(tmp_path, format=name)


def test_unknown_names_get_the_nearest(miniatures):
    with pytest.raises(ActionrecError, match="Did you mean 'ucf101'"):
        read(miniatures["ucf101"], format="ucf")
    with pytest.raises(ActionrecError, match="Choices: xsub, xview"):
        read(miniatures["ntu60"], split="xset")


def test_a_partial_download_is_counted_and_a_damaged_list_names_its_line(miniatures, tmp_path):
    root = shutil.copytree(miniatures["ucf101"], tmp_path / "copy")
    (root / "UCF-101/Archery/v_Archery_g04_c01.avi").unlink()
    dataset = read(root, format="ucf101")
    assert sizes(dataset) == (9, 2)
    assert "1 of 12 files are missing (v_Archery_g04_c01)" in dataset.notes[0]

    (root / "ucfTrainTestlist/testlist01.txt").write_text("\n<html>Not found")
    with pytest.raises(ActionrecError, match=r"testlist01\.txt, line 2"):
        read(root)


def test_a_file_with_background_is_not_scored_as_one_action(tmp_path):
    root = MINIATURES["kth"](tmp_path)
    listing = root / "00sequences.txt"
    listing.write_text(listing.read_text().replace("1-25, 26-50", "26-50"))
    assert read(root).score_whole_files
    assert not read(root, background=True).score_whole_files


def test_kth_ranges_become_seconds_and_scenarios_subsets(miniatures):
    dataset = read(miniatures["kth"], scenario="d2")

    assert {(clip.start_seconds, clip.stop_seconds) for clip in dataset.clips} == {(0, 1), (1, 2)}
    assert {clip.subsets for clip in dataset.clips} == {("d2",)}
    assert {clip.group for clip in dataset.clips if clip.split == "test"} == {"person21", "person22"}
    assert dataset.score_whole_files


def test_gtea_skips_flow_trees_and_short_clips(miniatures, tmp_path):
    root = shutil.copytree(miniatures["gtea"], tmp_path / "copy")
    shutil.copytree(root / "frames", root / "flow_x")
    for frame in sorted((root / "frames/S1/open_tea/1").iterdir())[4:]:
        frame.unlink()
    dataset = read(root)

    assert sizes(dataset) == (11, 4)
    assert {clip.group for clip in dataset.clips if clip.split == "test"} == {"S2"}
    assert dataset.verbs == {"open_tea": "open", "take_cup": "take"}


def test_egtea_names_may_hold_spaces(miniatures):
    dataset = read(miniatures["egtea"])

    assert dataset.verbs == {"Turn on faucet": "Turn on", "Take eating_utensil": "Take"}
    assert dataset.nouns["Turn on faucet"] == "faucet"
    assert dataset.clips[0].group == "P02-R01-PastaSalad"


def test_ntu_splits_follow_the_names_and_listed_samples_are_skipped(tmp_path):
    for setup, camera, performer in product((1, 2, 18), (1, 2), (1, 3)):
        (tmp_path / f"S{setup:03}C{camera:03}P{performer:03}R001A060.skeleton").touch()
    (tmp_path / "samples_with_missing_skeletons.txt").write_text("Some prose.\n\nS001C002P001R001A060\n")

    def trained(part, **settings):
        return {
            Path(clip.path).name[part] for clip in read(tmp_path, **settings).clips if clip.split == "train"
        }

    assert trained(slice(8, 12), format="ntu60") == {"P001"}
    assert trained(slice(4, 8), format="ntu60", split="xview") == {"C002"}
    assert trained(slice(0, 4), format="ntu120", split="xset") == {"S002", "S018"}
    sixty = read(tmp_path, format="ntu60")
    assert (len(sixty.clips), sixty.clips[0].label) == (7, "A060 walk apart")
    assert read(tmp_path).labels[119] == "A120 rock-paper-scissors"


def test_ntu_files_sorted_into_folders_are_the_users_classes(tmp_path):
    for folder, action in [("calm", 1), ("alarm", 43)]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"S001C001P001R001A{action:03}.skeleton").touch()

    assert read(tmp_path).labels == ["alarm", "calm"]


@pytest.mark.parametrize("name", ["rulstm", "epic55", "epic100"])
def test_kitchens_point_at_features_or_at_videos(name, miniatures, tmp_path):
    features = read(miniatures[name])
    first = features.clips[0]
    assert (first.path, first.start_seconds, first.fps) == (f"{miniatures[name]}/P01_01.lmdb", 120 / 30, 30)
    assert features.labels == ["take pan", "turn-on tap"]
    assert features.score_unusable == (name == "epic100")
    assert features.clips[-1].subsets == (("tail_actions",) if name == "epic100" else ())

    for annotation in miniatures[name].glob("*.csv"):
        shutil.copy(annotation, tmp_path)
    (tmp_path / "P01_01.MP4").touch()
    videos = read(tmp_path)
    assert {(clip.path, clip.fps) for clip in videos.clips} == {(f"{tmp_path}/P01_01.MP4", None)}
    assert "5 of 6 files are missing" in videos.notes[-1]


def test_real_ucf101_lists(real_data):
    tree = Tree(str(real_data / "ucf6"))
    official = ucf101.annotations(tree, DataSettings())
    ours = ucf101.annotations(tree, DataSettings(split="70-30"))

    assert (sizes(official), len(official.labels)) == ((9537, 3783), 101)
    assert sizes(ours)[1] / 13_320 == pytest.approx(0.3, abs=0.005)
    assert len({(clip.group, clip.split) for clip in ours.clips}) == 101 * 25
    assert sizes(read(real_data / "ucf6")) == (176, 64)


@pytest.mark.parametrize("split", ["1", "2", "3"])
def test_real_hmdb51_lists(real_data, split):
    dataset = hmdb51.annotations(Tree(str(real_data / "annotations/hmdb51")), DataSettings(split=split))

    assert (sizes(dataset), len(dataset.labels)) == ((3570, 1530), 51)


def test_real_kth_list(real_data):
    clips = kth.annotations(Tree(str(real_data / "kth")), DataSettings(split="standard")).clips

    assert (len({clip.path for clip in clips}), len(clips)) == (599, 2391)
    people = Counter(split for _, split in {(clip.group, clip.split) for clip in clips})
    assert people == {"train": 8, "val": 8, "test": 9}
    assert "596 of 599 files are missing" in read(real_data / "kth").notes[-1]


@pytest.mark.parametrize(
    ("folder", "counts", "actions"),
    [("ek55", (23_493, 4979), 2513), ("ek100", (67_217, 9668), 3806), ("egtea", (8299, 2022), 106)],
)
def test_real_rulstm_lists(real_data, folder, counts, actions):
    dataset = rulstm.annotations(Tree(str(real_data / "annotations/rulstm" / folder)), DataSettings())

    assert (sizes(dataset), len(set(dataset.labels))) == (counts, actions)
    assert dataset.score_unusable == (folder == "ek100")
    assert bool(dataset.many_shot) == (folder == "ek55")
    many_shot = len(dataset.many_shot_verbs), len(dataset.many_shot_nouns)
    assert many_shot == ((26, 71) if folder == "ek55" else (0, 0))
    if folder == "ek100":
        subsets = Counter(subset for clip in dataset.clips for subset in clip.subsets)
        assert (subsets["tail_actions"], subsets["unseen_participants"]) == (3105, 1065)


@pytest.mark.slow
def test_real_epic55_list_agrees_with_rulstm(real_data, tmp_path):
    lists = real_data / "annotations/rulstm/ek55"
    shutil.copytree(
        real_data / "annotations/epic55", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    tmp_path.chmod(0o700)
    shutil.copyfile(lists / "validation_videos.csv", tmp_path / "validation_videos.csv")
    (tmp_path / "rgb").mkdir()
    (tmp_path / "rgb/data.mdb").touch()
    ours, theirs = read(tmp_path), rulstm.annotations(Tree(str(lists)), DataSettings())

    def starts(dataset):
        return sorted((clip.group, clip.start_seconds, clip.split) for clip in dataset.clips)

    assert starts(ours) == starts(theirs)
    assert len(ours.labels) == 2513


def test_real_epic100_validation_list(real_data, tmp_path):
    for annotation in (real_data / "annotations/epic100").iterdir():
        (tmp_path / annotation.name).symlink_to(annotation)
    (tmp_path / "EPIC_100_train.csv").touch()

    assert sizes(epic.annotations(Tree(str(tmp_path)), edition=100)) == (0, 9668)


@pytest.mark.parametrize(
    ("video", "frames", "fps"), [("P01_11", 120, 60), ("P01_101", 100, 50), ("P01_11", 60, 30)]
)
def test_epic_frame_folders_have_their_published_rate(tmp_path, video, frames, fps):
    header = "video_id,start_timestamp,stop_timestamp,verb_class,noun_class\n"
    (tmp_path / "EPIC_100_train.csv").write_text(f"{header}{video},00:00:01.00,00:00:02.00,0,0\n")
    (tmp_path / "EPIC_100_validation.csv").write_text(header)
    for part in ("verb", "noun"):
        (tmp_path / f"EPIC_100_{part}_classes.csv").write_text(f"id,key\n0,{part}\n")
    (folder := tmp_path / "P01/rgb_frames" / video).mkdir(parents=True)
    for number in range(1, frames + 1):
        (folder / f"frame_{number:010}.jpg").touch()

    assert [clip.fps for clip in read(tmp_path).clips] == [fps]


def test_kinetics_takes_replacements_and_lists_called_txt(tmp_path):
    (mended := tmp_path / "replacement/replacement_for_corrupted_k400").mkdir(parents=True)
    (mended / "train_000000_000010.mp4").touch()
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
        (tmp_path / split / f"{split}_000000_000010.mp4").touch()
        rows = f"label,youtube_id,time_start,time_end,split\nabseiling,{split},0,10,{split}\n"
        (tmp_path / f"{split}.txt").write_text(rows)

    found = [(Path(clip.path).parent, clip.label, clip.split) for clip in read(tmp_path).clips]
    assert found == [(mended, "abseiling", "train"), (tmp_path / "val", "abseiling", "test")]
