"""Labels and timelines written for annotation tools, as totals, and drawn on video."""

import csv
import json

import numpy as np
import pympi
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actionrec
from actionrec.errors import ActionrecError
from actionrec.synthetic.generate import write_video
from actionrec.synthetic.stick_figure import ACTIONS, IDLE
from tests.support.bundles import counter, folder_of
from tests.support.tiny import QUICK
from tests.support.videos import numbered_video


def rows(data, *overrides):
    listed = actionrec.labels(data, overrides)["rows"]
    return sorted((r["path"], r["label"], r["start_seconds"], r["stop_seconds"]) for r in listed)


def listing(folder, segments):
    with open(folder / "list.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label", "start_seconds", "stop_seconds"), *segments])
    return folder / "list.csv"


def table(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


LABELS = st.sampled_from(["walk", "=1+1", '<b> & "拿杯子"', "not annotated"])


@pytest.mark.parametrize("suffix", [".csv", ".eaf", ".boris", ".labelstudio.json"])
@given(st.sets(st.tuples(LABELS, st.integers(0, 8), st.integers(0, 3)), min_size=1, max_size=8))
def test_overlapping_segments_and_points_read_back_the_same(tmp_path_factory, suffix, segments):
    folder = tmp_path_factory.mktemp("converted")
    (folder / "día 1 100%.mp4").touch()
    if "studio" in suffix:  # it has no point events
        segments = {(label, start, length or 1) for label, start, length in segments}
    data = listing(folder, [("día 1 100%.mp4", label, at / 2, (at + n) / 2) for label, at, n in segments])
    actionrec.labels(data, ["data.annotation_fps=24"], output=folder / f"out{suffix}")

    assert rows(folder / f"out{suffix}") == rows(data)


def test_elan_gets_a_file_for_each_recording_and_a_tier_for_each_overlap(tmp_path):
    data = listing(
        tmp_path, [("a.mp4", "x", 0, 2), ("a.mp4", "y", 1, 3), ("a.mp4", "y", 3, 4), ("b/a.avi", "x", 0, 1)]
    )
    actionrec.labels(data, output=tmp_path / "out/day.eaf")
    first = pympi.Eaf(tmp_path / "out/day-a.eaf")

    assert {tier: first.get_annotation_data_for_tier(tier) for tier in first.tiers} == {
        "actions": [(0, 2000, "x"), (3000, 4000, "y")],
        "actions 2": [(1000, 3000, "y")],
    }
    assert first.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../a.mp4"
    assert (
        pympi.Eaf(tmp_path / "out/day-a (2).eaf").media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../b/a.avi"
    )


@pytest.mark.parametrize(
    ("output", "stop", "message"),
    [
        ("list.csv", 2, "would overwrite an input"),
        ("a.mp4", 2, "would overwrite a recording"),
        ("corrected.boris", 2, "may hold a person's corrections"),
        ("a.labelstudio.json", 2, "Give that rate"),
        ("a.eaf", "", "has no stop_seconds"),
        ("a.txt", 2, r"must be a file ending in .*\.eaf"),
    ],
)
def test_an_output_that_would_lose_work_or_guess_is_refused(tmp_path, output, stop, message):
    (tmp_path / "corrected.boris").touch()
    with pytest.raises(ActionrecError, match=message):
        actionrec.labels(listing(tmp_path, [("a.mp4", "x", 1, stop)]), output=tmp_path / output)


def test_labels_are_drawn_on_the_frames_that_they_cover(tmp_path):
    video = numbered_video(tmp_path, "a.mp4", count=20, fps=10, size=(120, 160)).path
    data = listing(tmp_path, [("a.mp4", "walking", 0.5, 1.2), ("a.mp4", "waving", 1, 1.5)])
    actionrec.labels(data, output=tmp_path / "drawn.mp4")
    (times, drawn), (wanted, plain) = (
        zip(*actionrec.read_video(path), strict=True) for path in (tmp_path / "drawn.mp4", video)
    )

    assert times == pytest.approx(wanted)
    changed = np.abs(np.array(drawn, float) - np.array(plain))
    lines = sum(changed[:, top : top + 14, :30].mean(axis=(1, 2, 3)) > 25 for top in (0, 14))
    assert lines.tolist() == [0] * 5 + [1] * 5 + [2] * 2 + [1] * 3 + [0] * 5
    assert changed[:, 32:].mean() < 5


def test_a_predicted_timeline_reads_back_from_every_tool_and_is_totalled(tmp_path):
    model = folder_of(counter(tmp_path / "model", ["first", "second", "third", "never"], fps=1, steps=1))
    video = numbered_video(tmp_path, "a.mp4", count=3, fps=1).path
    tools = [tmp_path / name for name in ("t.eaf", "t.boris", "t.labelstudio.json")]
    options = {"timeline": True, "window": 1, "stride": 1, "smooth": 0, "workspace": tmp_path / "space"}
    outputs = [*tools, tmp_path / "t.summary.csv", tmp_path / "t.mp4"]
    (answer,) = actionrec.predict(model, video, **options, annotation_fps=24, output=outputs)

    expected = [(str(video), label, n, n + 1) for n, label in enumerate(["first", "second", "third"])]
    assert [(s["label"], s["start_seconds"], s["stop_seconds"]) for s in answer["segments"]] == [
        row[1:] for row in expected
    ]
    assert [rows(path) for path in tools] == [expected] * 3
    assert "annotations" not in json.loads(tools[2].read_text())[0]
    assert [row[1:] for row in table(tmp_path / "t.summary.csv")] == [
        ["label", "count", "total_seconds", "first_onset_seconds"],
        ["first", "1", "1.0", "0.0"],
        ["second", "1", "1.0", "1.0"],
        ["third", "1", "1.0", "2.0"],
        ["never", "0", "0", ""],
    ]
    assert len(list(actionrec.read_video(tmp_path / "t.mp4"))) == 3
    with pytest.raises(ActionrecError, match="needs --timeline"):
        actionrec.predict(model, video, output=tmp_path / "u.eaf")


@pytest.mark.slow
def test_one_recording_from_a_boris_project_is_learnt_and_judged_on_its_own_time(tmp_path, workspace):
    actions = list(ACTIONS)[:2]
    script = [step for action in actions * 10 for step in ((action, 1.5), (IDLE, 2.5))]
    write_video(tmp_path / "day.mp4", script, seed=0)
    marked = [("day.mp4", action, 4 * n, 4 * n + 1.5) for n, action in enumerate(actions * 10)]
    marked[2] = ("day.mp4", "not annotated", 6, 11)
    marked += [("day.mp4", "pause", 4 * n + 3, 4 * n + 3) for n in range(3, 20, 2)]
    actionrec.labels(listing(tmp_path, marked), output=tmp_path / "study.boris")
    result = actionrec.train(
        tmp_path / "study.boris", "demo", QUICK | {"name": "day", "train.epochs": 2}, workspace=workspace
    )

    assert set(actionrec.load("day", workspace=workspace).labels) == {*actions, "pause"}
    assert 4 <= result["test"]["count"] <= 8
    assert "timeline" in result["test"]
