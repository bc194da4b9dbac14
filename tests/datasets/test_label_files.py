"""Files of annotation tools, read through the `labels` verb."""

import csv
import datetime
import json
import posixpath
import re
import shutil
import subprocess
import sys

import openpyxl
import pympi
import pytest

import actionrec
from actionrec.datasets import assign_splits, list_inputs, read_dataset
from actionrec.errors import ActionrecError
from actionrec.recipe.data import DataSettings
from tests.support.videos import numbered_video


def write(folder, name, content="", *media):
    for each in (name, *media):
        (folder / each).parent.mkdir(parents=True, exist_ok=True)
        (folder / each).touch()
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder / name


def rows(data, *overrides):
    """Each row as its path below the data's folder, label, start and stop."""
    folder = f"{data if data.is_dir() else data.parent}/"
    listed = actionrec.labels(data, overrides)["rows"]
    return [
        (r["path"].removeprefix(folder), r["label"], r["start_seconds"], r["stop_seconds"]) for r in listed
    ]


def project(events, videos=("a.mp4",), **more):
    observation = {"type": "MEDIA", "file": {"1": list(videos), "2": ["side.mp4"]}, "events": events}
    observation |= {"media_info": {"length": dict.fromkeys(videos, 100)}, **more}
    ethogram = {"0": {"code": "walk", "type": "State event"}, "1": {"code": "peck", "type": "Point event"}}
    live = {"type": "LIVE", "file": [], "events": [[1, "", "walk", "", ""]]}
    return {"behaviors_conf": ethogram, "observations": {"first": observation, "live": live}}


def events(*listed):
    return [[seconds, subject, behaviour, "", "a comment", 7] for seconds, subject, behaviour in listed]


def task(video, *ranges, **work):
    result = [
        {"from_name": "what", "value": {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}}
        for label, start, end in ranges
    ]
    return {"data": {"video": video}, "annotations": [{"result": result, **work}]}


def test_a_boris_project_pairs_states_by_subject_and_puts_them_on_each_videos_clock(tmp_path):
    marked = events(
        (11, "m", "walk"), (12, "f", "walk"), (13, "m", "walk"), (20, "", "peck"), (115, "f", "walk")
    )
    content = project(marked, ["C:\\lab\\a.mp4", "C:\\lab\\b.mp4"], **{"time offset": 10})
    data = write(tmp_path, "p.boris", content, "videos/a.mp4", "videos/b.mp4")

    first = [("videos/a.mp4", "walk", 1, 3), ("videos/a.mp4", "peck", 10, 10)]
    assert rows(data) == [*first, ("videos/a.mp4", "walk", 2, 100), ("videos/b.mp4", "walk", 0, 5)]
    assert rows(data, "data.subjects=[m, No focal subject]") == first
    assert "'live'" in actionrec.labels(data)["notes"][0]
    with pytest.raises(ActionrecError, match=r"data\.subjects: Unknown subject 'male'.* Choices: No focal"):
        rows(data, "data.subjects=male")


NEW_TABULAR = """\
Observation id,Source,Time offset (s),Media duration (s),Subject,Behavior,Behavior type,Time,Media file name
o,player #1:x/a.mp4;x/b.mp4|player #2:c.mp4,-1,100.000;50.000|9,,walk,START,100.500,x/b.mp4
o,player #1:x/a.mp4;x/b.mp4|player #2:c.mp4,-1,100.000;50.000|9,,peck,POINT,101.000,x/b.mp4
o,player #1:x/a.mp4;x/b.mp4|player #2:c.mp4,-1,100.000;50.000|9,,walk,STOP,102.000,x/b.mp4
live,NA,0,NA,,walk,START,1.000,NA
"""
OLD_TABULAR = """Observation id;o\n\nTime offset (s);99.0\n
Time;Media file path;Total length;Subject;Behavior;Status
100,500;/x/b.mp4;50,000;;walk;START\n101,000;/x/b.mp4;50,000;;peck;POINT\n102,000;/x/b.mp4;50,000;;walk;STOP
"""
AGGREGATED = (
    "Behavior\tMedia file\tStart (s)\tStop (s)\npeck\tb.mp4\t2.000\t2.000\nwalk\tb.mp4\t1.500\t3.000\n"
)


@pytest.mark.parametrize("text", [NEW_TABULAR, OLD_TABULAR, AGGREGATED], ids=["new", "old", "aggregated"])
def test_boris_exports_give_the_same_rows(tmp_path, text):
    data = write(tmp_path, "events.csv", text, "b.mp4")

    assert rows(data) == [("b.mp4", "peck", 2, 2), ("b.mp4", "walk", 1.5, 3)]
    assert rows(tmp_path, "data.format=boris-export") == rows(data)


def test_an_old_export_of_queued_videos_is_placed_by_their_lengths(tmp_path):
    header = "Behavior,Media file,Total length,Start (s),Stop (s)\n"
    data = write(tmp_path, "events.csv", f"{header}walk,a.mp4,6,1,1.5\nwalk,b.mp4,6,3,4\n")
    assert "right only for the first video" in actionrec.labels(data)["notes"][0]

    for name, count in (("b.mp4", 100), ("a.mp4", 50)):  # either one tells where the second begins
        numbered_video(tmp_path, name, count=count)
        assert rows(data) == [("a.mp4", "walk", 1, 1.5), ("b.mp4", "walk", 1, 2)]

    write(tmp_path, "events.csv", f"{header}walk,a.mp4,16,1,1.5\nwalk,b.mp4,16,13,14\n")
    with pytest.raises(ActionrecError, match=r"do not tell where b\.mp4 begins"):
        rows(data)
    write(tmp_path, "events.csv", f"{header}walk,b.mp4,104,101,102\n")  # after a video with no events
    with pytest.raises(ActionrecError, match=r"do not tell where b\.mp4 begins"):
        rows(data)


def test_label_studio_frames_count_from_one_at_the_stated_rate(tmp_path):
    done = task("/data/upload/1/0123abcd-my_clip_1.mp4", ("sit", 21, 30), ("walk", -1, 21), ("sit", 41, 41))
    done["annotations"].insert(0, task("", ("older", 1, 5))["annotations"][0])
    skipped = task("/data/upload/1/0123abcd-b.mp4", ("sit", 1, 9), was_cancelled=True)
    guessed = {"data": {"video": "c.mp4"}, "annotations": [], "predictions": done["annotations"]}
    data = write(tmp_path, "export.json", [done, skipped, guessed], "my clip (1).mp4")

    expected = [("sit", 2, 3), ("walk", 0, 2), ("sit", 4, 4.1)]
    assert rows(data, "data.annotation_fps=10") == [("my clip (1).mp4", *row) for row in expected]
    with pytest.raises(ActionrecError, match=r"does not export\. Set data\.annotation_fps"):
        rows(data)


def eaf(path, *media):
    file = pympi.Eaf()
    for name, kind, origin in media:
        file.add_linked_file(f"file:///elsewhere/{name}", None, kind, origin)
    file.add_linguistic_type("child", "Symbolic_Association", timealignable=False)
    file.add_tier("hand", part="child")
    file.add_tier("gaze", part="parent")
    file.add_tier("manner", "child", parent="hand")
    file.add_annotation("hand", 1000, 2500, " wave ")
    file.add_annotation("gaze", 2000, 3000, "")
    file.add_ref_annotation("manner", "hand", 1500, "fast")
    file.to_file(path)
    return path


def test_elan_tiers_and_participants_can_be_chosen(tmp_path):
    write(tmp_path, "my video.mp4", "", "sound.wav")
    linked = [
        ("sound.wav", "audio/x-wav", 0),
        ("gone.mp4", "video/mp4", 0),
        ("my%20video.mp4", "video/*", 500),
    ]
    data = eaf(tmp_path / "a.eaf", *linked)

    wave, gaze = ("my video.mp4", "wave", 1.5, 3), ("my video.mp4", "gaze", 2.5, 3.5)
    assert rows(data) == [wave, gaze]
    assert rows(data, "data.tiers=hand") == [wave]
    assert rows(data, "data.subjects=[parent]") == [gaze]
    assert rows(data, "data.tiers=[manner]") == [("my video.mp4", "fast", 1.5, 3)]


def test_a_folder_of_elan_files_is_read_unless_it_may_be_class_folders(tmp_path):
    write(tmp_path, "day1/a.mp4", "", "day2/b.MOV")
    eaf(tmp_path / "day1/a.eaf")
    eaf(tmp_path / "b.eaf")
    assert rows(tmp_path, "data.tiers=hand") == [
        ("day2/b.MOV", "wave", 1, 2.5),
        ("day1/a.mp4", "wave", 1, 2.5),
    ]

    write(tmp_path, "day1/c.mp4", "", "day1/d.mp4", "day2/e.mp4")
    with pytest.raises(ActionrecError, match=r"data\.format=folders or data\.format=elan"):
        rows(tmp_path)
    assert {label for _, label, *_ in rows(tmp_path, "data.format=folders")} == {"day1", "day2"}


def test_activitynet_json_with_no_training_subset_trains_on_validation(tmp_path):
    def video(subset):
        return {"subset": subset, "annotations": [{"label": n, "segment": [f"{n}.5", n + 1]} for n in (1, 2)]}

    content = {"database": {"a.1": video("Validation"), "b": video("testing"), "c": {"annotations": []}}}
    data = write(tmp_path, "list.json", content, "a.1.mp4", "videos/v_b.mkv")
    dataset = read_dataset(str(data), DataSettings())
    contents = {clip.path: clip.path for clip in dataset.clips}
    split = assign_splits(dataset, contents, settings=DataSettings(), memory=str(tmp_path / "splits"))

    assert rows(data)[1:3] == [("a.1.mp4", "2", 2.5, 3), ("videos/v_b.mkv", "1", 1.5, 2)]
    assert [clip.split for clip in dataset.clips] == ["val", "val", "test", "test"]
    assert [clip.split for clip in split.clips] == ["train", "train", "test", "test"]


def test_a_hugging_face_folder_has_its_splits_in_folders(tmp_path):
    for split in ("train", "test"):
        write(tmp_path, f"{split}/metadata.csv", "file_name,label\n1.mp4,wave\n", f"{split}/1.mp4")

    found = [(r["path"], r["label"], r["split"]) for r in actionrec.labels(tmp_path)["rows"]]
    assert found == [(f"{tmp_path}/{split}/1.mp4", "wave", split) for split in ("test", "train")]
    assert rows(tmp_path / "test/metadata.csv") == [("1.mp4", "wave", None, None)]


def test_a_workbook_reads_as_its_cells_show(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    sheet = book.create_sheet("Clips")
    for row in (
        ["Study"],
        ["Path", "Label", "start_seconds", "stop_seconds"],
        [],
        ["a.mp4", 7, 1.234, "0:05"],
    ):
        sheet.append(row)
    sheet.append(["b.mp4", "sit", datetime.time(0, 1, 2, 500_000), datetime.timedelta(hours=25)])
    book.save(data := tmp_path / "clips.xlsx")
    assert rows(data) == [("a.mp4", "7", 1.234, 5), ("b.mp4", "sit", 62.5, 90_000)]
    assert [clip.start_seconds for clip in list_inputs(str(data)).clips] == [1.234, 62.5]

    sheet["C5"].number_format = "h:mm"
    book.save(data)
    with pytest.raises(ActionrecError, match=r"sheet 'Clips', row 5: start_seconds .*typed as h:mm"):
        rows(data)


def test_media_is_found_by_name_and_two_candidates_are_an_error(tmp_path):
    content = project(events((1, "", "peck")), ["D:/study/day2/café.mp4"])
    data = write(tmp_path, "labels/p.boris", content, "disk/one/cafe\u0301.mp4")
    root = f"data.root={tmp_path}/disk"

    assert rows(data)[0][0] == "café.mp4"
    assert "not found: D:/study/day2/café.mp4" in actionrec.labels(data)["notes"][-1]
    assert rows(data, root)[0][0] == f"{tmp_path}/disk/one/cafe\u0301.mp4"
    write(tmp_path, "disk/two/café.mp4")
    with pytest.raises(ActionrecError, match=r"could be any of .*one/.*two/"):
        rows(data, root)
    write(tmp_path, "disk/day2/café.mp4")
    assert rows(data, root)[0][0] == f"{tmp_path}/disk/day2/café.mp4"
    listed = write(tmp_path, "labels/list.csv", "path,label\nC:\\day2\\café.mp4,x\ntwo/café.mp4,y\n")
    assert [row[0] for row in rows(listed, root)] == [
        f"{tmp_path}/disk/{n}/café.mp4" for n in ("day2", "two")
    ]


UPLOADS = [task(f"/data/upload/1/0000000{n}-a.mp4", ("sit", 1, 9)) for n in (1, 2)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.boris", project(events((1, "", "walk"))), "'first', the state 'walk' at 1 s has no stop"),
        ("p.boris", project(events((1, "", "fly"))), "'fly', which the ethogram lacks"),
        ("p.boris", project(events(("soon", "", "peck"))), "at first > events > 0 > 0: .*'soon'"),
        ("p.boris", project(events((1.7e9, "", "peck"))), "lies outside the recording"),
        ("p.boris", project([]), "has no annotations of videos"),
        ("p.boris", '{"observations": ', "line 1, column 18: this is not JSON"),
        ("e.csv", NEW_TABULAR.replace("START", "STOP"), "at 100.5 s has no start"),
        ("e.csv", NEW_TABULAR.replace("101.000", ""), "row 3: the time ''"),
        ("e.json", UPLOADS, "names both .*00000001-a.mp4 and .*00000002-a.mp4"),
        ("e.json", [task("a.mp4", ("sit", 9, 1))], "stops before it starts"),
        ("e.json", {"images": [1]}, "is not Label Studio's JSON export or ActivityNet-style JSON"),
        ("e.json", {"a": {"annotations": [{"label": "x"}]}}, "a > annotations > 0 > segment: Field required"),
        ("a.eaf", "<ANNOTATION_DOCUMENT", "not a whole ELAN file"),
        ("a.xlsx", "path,label", "not an Excel workbook"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place_and_the_cause(tmp_path, name, content, message):
    data = write(tmp_path, name, content, "a.mp4")

    with pytest.raises(ActionrecError, match=f"{re.escape(str(data))}.*{message}"):
        rows(data, "data.annotation_fps=24")


def test_the_command_counts_by_class_and_loads_no_heavy_library(tmp_path):
    data = write(tmp_path, "events.csv", AGGREGATED)
    code = (
        "import atexit, sys; from actionrec.cli import main\n"
        "atexit.register(lambda: print({'torch', 'ray', 'mlflow'} & set(sys.modules))); main()"
    )
    shown = subprocess.check_output([sys.executable, "-c", code, "labels", data], text=True)

    assert re.search(r"1 +1 +1\.5  walk\n", shown)
    assert "not found: b.mp4" in shown
    assert shown.endswith("set()\n")


def test_real_exports_give_their_expected_rows(real_data, tmp_path):
    """expected.tsv has times as each file has them, and leaves out point events."""
    with open(real_data / "exports/expected.tsv", newline="") as file:
        table = list(csv.DictReader(file, delimiter="\t"))
    queued = "video_test_25fps_180s.mp4", "video_test_25fps_360s.mp4"
    numbered_video(tmp_path, queued[0], count=180, fps=1)

    for name in dict.fromkeys(row["file"] for row in table):
        listed, expected = [row for row in table if row["file"] == name], []
        for row in listed:
            media, start, stop = row["media"] or "tiers_as_labels", float(row["start"]), float(row["end"])
            if name.startswith("elan"):
                start, stop = start / 1000, stop / 1000
            elif name.startswith("label_studio"):
                stop -= any(each["media"] == media and each["start"] == row["end"] for each in listed)
                media, start, stop = media.partition("-")[2], max(0, start - 1) / 24, stop / 24
            elif "+" in media or "two_videos" in name:
                later = start > 180
                media, start, stop = queued[later], start - 179.96 * later, stop - 179.96 * later
            label = row["label"].strip() or row["subject"]
            expected.append((posixpath.basename(media), label, start, stop))
        data = tmp_path / posixpath.basename(name)
        shutil.copyfile(real_data / "exports" / name, data)
        found = sorted(row for row in rows(data, "data.annotation_fps=24") if row[2] != row[3])

        tolerance = 0.05 if "two_videos" in name else 1e-6  # the stand-in is a frame longer than the original
        assert found == [pytest.approx(row, abs=tolerance) for row in sorted(expected)], name
