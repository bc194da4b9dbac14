import json
import unicodedata

import numpy as np
import pytest

import actionrec
from actionrec.datasets import list_inputs, read_dataset
from actionrec.errors import ActionrecError
from actionrec.recipe.data import DataSettings
from actionrec.synthetic.generate import ACTIONS, write_video
from tests.support.pose_files import SCORER, bodies, deeplabcut_csv
from tests.support.released import WRITTEN

CAFE, MAC_CAFE = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
BORIS_HEADER = "Time,Media file path,Total length,FPS,Subject,Behavior,Status\n"


def made(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("scorer,a" if name.endswith(".csv") else "")
    return folder


def listing(folder, *rows):
    (folder / "clips.csv").write_text("path,label,group\n" + "\n".join(rows), encoding="utf-8")
    return folder / "clips.csv"


def read(data, **settings):
    dataset = read_dataset(str(data), DataSettings(**settings))
    folder = f"{data if data.is_dir() else data.parent}/"
    return [(clip.path.removeprefix(folder), clip.label) for clip in dataset.clips], " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("on_disk", "written"),
    [
        (f"{MAC_CAFE}.mp4", f"{CAFE}.mp4"),
        (f"{CAFE}/{MAC_CAFE}.mp4", f"{MAC_CAFE}/{CAFE}.mp4"),
        ("jump / a.mp4", "jump/a.mp4"),
        ("jump/a.mp4", "jump /a.mp4"),
    ],
)
def test_a_path_is_found_in_another_unicode_form_or_with_outer_spaces(on_disk, written, tmp_path):
    assert read(listing(made(tmp_path, on_disk), f"{written},x")) == ([(on_disk, "x")], "")


def test_a_path_that_only_looks_alike_is_noted(tmp_path):
    clips, notes = read(listing(made(tmp_path, "Jump/A.mp4"), "jump/a.mp4,x"))
    assert clips == [("jump/a.mp4", "x")] and f"look alike: {tmp_path}/Jump/A.mp4 for" in notes


def test_labels_are_the_same_or_noted_in_folders_as_in_a_csv(tmp_path):
    labels = [CAFE, MAC_CAFE, f" {CAFE} ", "sit down", "Sit_down"]
    made(tmp_path, *(f"train /{label}/{number}.mp4" for number, label in enumerate(labels)))
    rows = (f"train /{label}/{number}.mp4,{label},{label}" for number, label in enumerate(labels))
    for data in (tmp_path, listing(tmp_path, *rows)):
        dataset = read_dataset(str(data), DataSettings())
        assert dataset.labels == ["Sit_down", CAFE, "sit down"]
        assert any("separate classes: 'Sit_down' and 'sit down'" in note for note in dataset.notes)
    assert {clip.group for clip in dataset.clips} == set(dataset.labels)


def test_an_earlier_models_labels_and_test_split_are_spelt_as_data_is():
    from actionrec.inference.bundle import Card
    from actionrec.runs.held_out import HeldOut

    fields = json.loads((WRITTEN / "model/artifacts/bundle/model.json").read_text())
    assert Card.model_validate(fields | {"labels": [MAC_CAFE, "wave "]}).labels == [CAFE, "wave"]
    assert Card.model_validate(fields | {"labels": [MAC_CAFE, CAFE]}).labels == [MAC_CAFE, CAFE]
    record = {"clips": [{"path": f"/{MAC_CAFE}/a.mp4", "label": MAC_CAFE}], "labels": [MAC_CAFE]}
    (clip,) = HeldOut(dataset=record).dataset.clips
    assert (clip.path, clip.label) == (f"/{MAC_CAFE}/a.mp4", CAFE)


@pytest.mark.parametrize(
    "name",
    [
        f"day 1{SCORER}_el_filtered.csv",
        "day 1DeepCut_resnet50_epmMay17shuffle1_1030000.h5",
        "poses/labels.v001.000_day 1.analysis.h5",
        "day 1.mp4.predictions.slp",
        "day 1.csv",
    ],
)
def test_a_label_file_that_names_a_video_finds_its_pose_file_and_gives_it_the_rate(name, tmp_path):
    made(tmp_path, name, f"day 11{SCORER}.h5", f"day 1{SCORER}_skeleton.h5")
    events = "1,/far/day 1.avi,9,25.0,,groom,START\n2,/far/day 1.avi,9,25.0,,groom,STOP\n"
    (tmp_path / "events.csv").write_text(BORIS_HEADER + events)
    dataset = read_dataset(str(tmp_path / "events.csv"), DataSettings())
    assert [(clip.path, clip.fps) for clip in dataset.clips] == [(str(tmp_path / name), 25)]
    assert not any("not found" in note for note in dataset.notes)
    assert read(listing(tmp_path, "day 1.avi,groom"))[0] == [(name, "groom")]


def test_a_boris_project_gives_its_rate_to_a_pose_file_but_not_to_a_video(tmp_path):
    seen = {"type": "MEDIA", "file": {"1": ["a.mp4"]}, "events": [[1, "", "x", ""], [2, "", "x", ""]]}
    project = {
        "behaviors_conf": {"0": {"code": "x", "type": "State event"}},
        "observations": {"one": seen | {"media_info": {"fps": {"a.mp4": 50}}}},
    }
    (made(tmp_path, "a.mp4", f"a{SCORER}.h5") / "p.boris").write_text(json.dumps(project))
    for poses, rate in ((None, None), (True, 50)):
        assert read_dataset(str(tmp_path / "p.boris"), DataSettings(poses=poses)).clips[0].fps == rate


def test_class_folders_give_videos_unless_poses_are_wanted_or_are_all_there_is(tmp_path):
    best = f"walk/1{SCORER}_filtered.h5"
    made(tmp_path, best, f"walk/1{SCORER}.h5", f"walk/1{SCORER}_filtered.csv", "run/1.csv")
    (tmp_path / "run/notes.csv").write_text("weight,age")
    poses = [("run/1.csv", "run"), (best, "walk")]
    assert read(tmp_path)[0] == poses
    for label in ("run", "walk"):
        write_video(tmp_path / label / "1.mp4", [(ACTIONS[0], 0.5)], seed=(0,), fps=10)
    made(tmp_path, "sit/1.mp4", "sit/1.npz")
    assert read(tmp_path)[0] == [(f"{label}/1.mp4", label) for label in ("run", "sit", "walk")]
    assert read(tmp_path, poses=True)[0] == [poses[0], ("sit/1.npz", "sit"), poses[1]]
    assert read_dataset(str(tmp_path), DataSettings(poses=True)).clips[0].fps == 10


def test_a_pose_file_goes_with_one_video_only(tmp_path):
    made(tmp_path, "day1/cam.mp4", "day2/cam.mp4", f"day2/cam{SCORER}.h5")
    assert read(listing(tmp_path, "day1/cam.mp4,x"), poses=True)[0] == [("day1/cam.mp4", "x")]
    made(tmp_path, f"poses/top{SCORER}.h5")
    with pytest.raises(ActionrecError, match="could go with any of"):
        read(listing(tmp_path, "day1/top.mp4,x", "day2/top.mp4,y"))


def test_a_pose_file_is_a_clip_and_no_list_of_clips(tmp_path):
    path = made(tmp_path, "a.csv") / "a.csv"
    assert [clip.path for clip in list_inputs(str(path)).clips] == [str(path)]
    with pytest.raises(ActionrecError, match="single clip"):
        read(path)


@pytest.mark.slow
def test_a_pose_file_and_a_boris_export_train_and_give_a_timeline(workspace, tmp_path):
    poses, starts = bodies(25 * 120, 2, 7), range(4, 120, 10)
    for start in starts:
        poses[25 * start : 25 * (start + 3), :, 0] += 30 * np.sin(np.arange(75))[:, None, None]
    path = deeplabcut_csv(tmp_path / f"data/mice{SCORER}.csv", poses)
    times = (each for start in starts for each in ((start, "START"), (start + 3, "STOP")))
    events = "".join(f"{at},/far/mice.avi,120,25,,shake,{status}\n" for at, status in times)
    (tmp_path / "data/events.csv").write_text(BORIS_HEADER + events)
    model = actionrec.train(tmp_path / "data/events.csv", workspace=workspace)["model"]
    (answer,) = actionrec.predict(model, path, timeline=True, workspace=workspace)
    found = [(each["start_seconds"], each["stop_seconds"]) for each in answer["segments"]]
    np.testing.assert_allclose(found, [(start, start + 3) for start in starts], atol=1)
