"""`auto` on segments of recordings: what it learns, what it leaves out, and how it answers."""

import shutil
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import actionrec
from actionrec.evaluation.timelines import Recording, Segment, summarize_timelines, tally_by_label
from actionrec.models.auto.timelines import model as timeline_model
from actionrec.workspace import Workspace
from tests.support.recordings import (
    FPS,
    QUICK,
    script,
    write_recordings,
    write_rows,
    write_skeletons,
    write_sliding,
)
from tests.support.videos import write_video

pytestmark = pytest.mark.slow
LENGTHS = {"blink": 1 / 3, "nod": 2, "wave": 3}


@pytest.fixture(scope="module")
def empty_workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty") / "workspace"
    assert Workspace(folder).tracking
    return folder


@pytest.fixture(scope="module")
def learn(empty_workspace, tmp_path_factory):
    def train(rows, overrides=QUICK):
        folder = tmp_path_factory.mktemp("learnt")
        workspace = Path(shutil.copytree(empty_workspace, folder / "workspace"))
        data = write_rows(folder / "segments.csv", rows)
        result = actionrec.train(data, overrides=overrides, workspace=workspace)
        model = actionrec.load(result["model"], workspace=workspace)
        tested = [row for row in rows if row[3] == "test"]
        return SimpleNamespace(result=result, model=model, workspace=workspace, data=data, tested=tested)

    return train


def scripts(lengths, count=4, *, seconds=60, seed=0, **options):
    rng = np.random.default_rng(seed)
    return [script(rng, lengths, seconds=seconds, **options) for _ in range(count)]


def figures(model, rows, **options):
    """Of `predict --timeline` on the file of these rows."""
    found = [Segment(**each) for each in model.timeline(rows[0][0], **options)["segments"]]
    return summarize_timelines([Recording("", [Segment(*row[4:6], row[1]) for row in rows], found)])


@pytest.fixture(scope="module")
def features(learn, tmp_path_factory):
    """Trained with no setting at all."""
    return learn(write_recordings(tmp_path_factory.mktemp("features"), scripts(LENGTHS)), {})


def test_the_default_recipe_finds_brief_actions_and_leaves_gaps_empty(features):
    assert features.model.recipe.model.kind == "timeline"
    assert features.model.labels == [*LENGTHS, "background"]
    assert features.result["test"]["timeline"]["f1_50"] > 0.95
    assert features.result["test"]["timeline"]["frame_accuracy"] > 0.93
    assert not features.result["doubted_gaps"]


def test_prediction_agrees_with_training_and_evaluation(features):
    expected = features.result["test"]["timeline"]
    assert figures(features.model, features.tested) == pytest.approx(expected)
    again = actionrec.evaluate("auto", features.data, workspace=features.workspace)
    assert again["timeline"] == pytest.approx(expected)
    assert actionrec.promote("auto", workspace=features.workspace)["promoted"]


def test_a_timeline_is_the_same_however_the_file_is_taken_in(features, monkeypatch):
    path = features.tested[0][0]
    whole = features.model.timeline(path)["segments"]
    monkeypatch.setattr(timeline_model, "SCORED_TOGETHER", 50)
    assert features.model.timeline(path)["segments"] == [pytest.approx(each, abs=1e-4) for each in whole]
    start = whole[-4]["stop_seconds"] - 0.1
    part = features.model.timeline(path, start_seconds=start)["segments"]
    assert [each["stop_seconds"] for each in part] == [each["stop_seconds"] for each in whole[-4:]]
    assert part[0]["start_seconds"] == pytest.approx(start)


def test_a_moment_depends_on_a_bounded_time_after_it(features, tmp_path):
    path, network = features.tested[0][0], features.model.network
    rows = np.load(path)
    rows[20 * FPS + network.steps_ahead + 2 :] = 5
    np.save(tmp_path / "other.npy", rows)
    expected = features.model.predict(path, at=20)["scores"]
    assert features.model.predict(tmp_path / "other.npy", at=20)["scores"] == expected
    assert network.steps_ahead / network.rate < 3


def test_it_answers_for_segments_cut_out_clips_and_batches(features, tmp_path):
    model, rows = features.model, [row for row in features.tested if row[1] != "blink"]
    batch = actionrec.predict("auto", write_rows(tmp_path / "rows.csv", rows), workspace=features.workspace)
    for (path, label, _, _, start, stop, _), answer in zip(rows, batch, strict=True):
        alone = model.predict(path, start_seconds=start, stop_seconds=stop)
        assert (alone["label"], alone["unfamiliar"]) == (label, False)
        assert answer["scores"] == pytest.approx(alone["scores"], abs=1e-4)
        np.save(tmp_path / "clip.npy", np.load(path)[round(start * FPS) : round(stop * FPS)])
        assert model.predict(tmp_path / "clip.npy")["label"] == label
    assert model.predict(rows[0][0], at=0.3)["label"] == "background"
    assert np.isfinite(model.embed(rows[0][0])).all()
    with pytest.raises(actionrec.ActionrecError, match="starts after the end"):
        model.predict(rows[0][0], start_seconds=500)


def test_a_gap_that_holds_events_is_reported_unless_it_is_marked(learn, tmp_path):
    rows = write_recordings(tmp_path, scripts(LENGTHS))
    skipped, marked = ([row for row in rows if row[2] == group and 20 < row[4] < 40] for group in (0, 1))
    mark = (marked[0][0], "not annotated", 1, "train", marked[0][4], marked[-1][5], FPS)
    learnt = learn([*(row for row in rows if row not in skipped + marked), mark])
    (gap,) = learnt.result["doubted_gaps"]
    assert gap["path"] == str(skipped[0][0])
    assert gap["start_seconds"] < skipped[0][4] < skipped[-1][5] < gap["stop_seconds"]
    assert [each["label"] for each in gap["events"] if each["label"] != "blink"] == [
        row[1] for row in skipped if row[1] != "blink"
    ]
    assert figures(learnt.model, [row for row in rows if row[2] == 0])["f1_50"] > 0.9


def test_one_recording_of_one_label_of_rare_point_events(learn, tmp_path):
    rows = write_recordings(tmp_path, scripts({"peck": 0.3}, 1, seconds=400, gap=(5, 25)), tested=0)
    points = [(*row[:2], "", "", *[(row[4] + row[5]) / 2] * 2, FPS) for row in rows]
    assert learn(points).result["test"]["timeline"]["f1_50"] > 0.9


def test_actions_of_minutes_beside_brief_ones(learn, tmp_path):
    lengths = {"blink": 1 / 3, "nod": 1 / 3, "wink": 1 / 3, "read": 100, "sleep": 100}
    learnt = learn(
        write_recordings(tmp_path, scripts(lengths, 5, seconds=700)), QUICK | {"model.updates": 400}
    )
    found = [Segment(**each) for each in learnt.model.timeline(learnt.tested[0][0])["segments"]]
    tallies = tally_by_label([Recording("", [Segment(*row[4:6], row[1]) for row in learnt.tested], found)])
    assert tallies["read"].f1 == tallies["sleep"].f1 == 1
    # Each brief label has only a few seconds in the 50 minutes that are learnt, and some are missed.
    hits, wanted, made = np.sum([tallies[label] for label in ("blink", "nod", "wink")], axis=0)
    assert hits >= 0.9 * made and hits > 0.4 * wanted


def test_skeletons_from_a_new_angle(learn, tmp_path):
    learnt = learn(write_recordings(tmp_path, scripts({"kick": 1, "punch": 2}, seconds=40), write_skeletons))
    assert list(learnt.model.inputs) == ["skeletons"]
    assert learnt.result["test"]["timeline"]["f1_50"] > 0.9


@pytest.fixture(scope="module")
def video(learn, tmp_path_factory):
    """Two actions that come and go independently."""
    upper, lower = (
        scripts({label: 3}, seconds=40, seed=len(label), gap=(2, 5)) for label in ("top", "under")
    )
    both = [one + other for one, other in zip(upper, lower, strict=True)]
    rows = write_recordings(tmp_path_factory.mktemp("video"), both, write_sliding, suffix=".mp4")
    return learn(rows, QUICK | {"inputs.rgb.extract.pretrained": False, "ingest.engine": "local"})


def test_actions_that_overlap_in_video_are_each_found(video):
    by_label = video.result["test"]["timeline"]["f1_50_by_label"]
    assert by_label["top"] >= 0.9 and by_label["under"] >= 0.9
    predicted, evaluated = figures(video.model, video.tested), video.result["test"]["timeline"]
    assert predicted["f1_50_by_label"] == by_label
    assert predicted["frame_accuracy"] == pytest.approx(evaluated["frame_accuracy"], abs=0.005)
    assert (
        max(sum(video.model.predict(row[0], at=row[4] + 1)["scores"].values()) for row in video.tested) > 1.5
    )


def test_black_footage_is_unfamiliar_and_gets_no_segment(video, tmp_path):
    black = write_video(tmp_path / "black.mp4", [np.zeros((48, 64, 3), np.uint8)] * 10 * FPS, fps=FPS)
    answer = video.model.timeline(black)
    assert (answer["segments"], answer["unfamiliar"]) == ([], True)
    assert not video.model.timeline(video.tested[0][0], stop_seconds=10)["unfamiliar"]


def test_a_timeline_of_a_long_video_takes_little_more_memory_than_of_a_short_one(video, tmp_path):
    """The rows of the six added minutes would be 10 MB, and their pictures more."""
    noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    minute = write_video(tmp_path / "minute.ts", [noise] * 60 * 10, fps=10, key_interval=50).read_bytes()
    peaks = []
    for minutes in (2, 8):
        (path := tmp_path / f"{minutes}.ts").write_bytes(minute * minutes)
        video.model.timeline(path, stop_seconds=1)  # so that loading counts in neither
        tracemalloc.start()
        assert video.model.timeline(path)["stop_seconds"] == pytest.approx(60 * minutes)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 6e6
