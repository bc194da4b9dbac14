"""Lost classes, folds, findings and timelines, through the verbs, on arrays that show their class."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import actionrec
from actionrec import ActionrecError
from actionrec.cli.shared import describe_training
from actionrec.cluster.trials import score_of
from actionrec.evaluation.timelines import Recording, Segment, summarize_timelines
from actionrec.runs import folds
from actionrec.workspace import Workspace
from tests.support.nearest_clip import NearestClip

FPS, CLASSES = 4, "abc"


class Talkative(NearestClip):
    """Suspects every clip labelled `a`, and notes which groups it was shown."""

    shown = []  # noqa: RUF012

    def fit(self, fitting):
        super().fit(fitting)
        self.shown.append([{clip.group for clip in part.clips} for part in (fitting.train, fitting.val)])
        doubted = [n for n, clip in enumerate(fitting.train.clips) if clip.label == "a"]
        return {
            "chosen": {"Distance": "Euclidean"},
            "suspects": [{"item": n, "suggested": 1} for n in doubted],
        }


@pytest.fixture(scope="module")
def empty_workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty") / "workspace"
    assert Workspace(folder).tracking
    return folder


@pytest.fixture
def workspace(empty_workspace, tmp_path):
    """A copy saves making a new MLflow database."""
    return Path(shutil.copytree(empty_workspace, tmp_path / "workspace"))


@pytest.fixture
def recipe(tmp_path):
    Talkative.shown.clear()
    (tmp_path / "near.yaml").write_text(f"""
name: near
ingest: {{engine: local}}
inputs:
  x: {{extract: {{kind: arrays, fps: {FPS}}}, sample: {{steps: 4}}}}
model: {{kind: "{__name__}:Talkative", sharpness: 8}}
""")
    return tmp_path / "near.yaml"


def write_array(path, labels, *, seed):
    """Two seconds for each label."""
    rows = np.eye(3)[[CLASSES.index(label) for label in labels]].repeat(2 * FPS, axis=0)
    np.save(path, rows + np.random.default_rng(seed).normal(0, 0.05, rows.shape))
    return path


def write_table(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "fps"])
        writer.writeheader()
        writer.writerows(row | {"fps": FPS} for row in rows)
    return path


@pytest.fixture
def rows(tmp_path):
    """Six people do each of three actions."""
    return [
        {
            "path": write_array(tmp_path / f"{label}{n}.npy", label, seed=[n, ord(label)]),
            "label": label,
            "group": f"p{n}",
        }
        for n in range(6)
        for label in CLASSES
    ]


def test_a_lost_class_stops_training_and_cannot_be_promoted(rows, recipe, workspace, tmp_path):
    data = write_table(tmp_path / "clips.csv", rows)
    actionrec.train(data, recipe, workspace=workspace)
    assert actionrec.promote("near", workspace=workspace)["promoted"]

    lost = [row["path"] for row in rows if row["label"] == "c"]
    for path in lost[:4]:
        path.write_bytes(b"")
    with pytest.raises(ActionrecError, match=r"'c' \(4 of 6 clips\)\. One of them is .*c0\.npy"):
        actionrec.train(data, recipe, workspace=workspace)
    with pytest.raises(ActionrecError, match=r"'c' \(4 of 6 clips\)"):
        actionrec.evaluate("near", data, workspace=workspace)

    for path in lost:
        path.write_bytes(b"")
    regardless = actionrec.train(data, recipe, {"data.max_rejected": 1}, workspace=workspace)
    assert all(str(path) in Path(regardless["report"]).read_text() for path in lost)
    refused = actionrec.promote("near", workspace=workspace)
    assert not refused["promoted"] and "no training clip of 'c'" in refused["reason"]


def test_the_gate_needs_a_comparison_clip_of_each_of_the_champions_classes(rows, recipe, workspace, tmp_path):
    rows = [row | {"split": "test" if row["group"] == "p5" else "train"} for row in rows]
    actionrec.train(write_table(tmp_path / "all.csv", rows), recipe, workspace=workspace)
    assert actionrec.promote("near", workspace=workspace)["promoted"]
    actionrec.train(write_table(tmp_path / "fewer.csv", rows[:-1]), recipe, workspace=workspace)

    refused = actionrec.promote("near", workspace=workspace)
    assert not refused["promoted"] and "no comparison clip of 'c'" in refused["reason"]
    assert actionrec.promote("near", data=tmp_path / "all.csv", workspace=workspace)["promoted"]


def test_folds_leave_out_each_group_and_change_nothing_else(rows, recipe, workspace, tmp_path, monkeypatch):
    def remembered():
        return {file: file.read_bytes() for file in Path(Workspace(workspace).splits).rglob("*.json")}

    def run_or_stop(*arguments):
        if len(Talkative.shown) == 3:
            monkeypatch.undo()
            raise KeyboardInterrupt
        run(*arguments)

    data, run = write_table(tmp_path / "clips.csv", rows), folds.run
    plain, before = actionrec.train(data, recipe, workspace=workspace), remembered()
    Talkative.shown.clear()
    monkeypatch.setattr(folds, "run", run_or_stop)
    with pytest.raises(KeyboardInterrupt):
        actionrec.train(data, recipe, ["data.folds=groups"], workspace=workspace)
    result = actionrec.train(data, recipe, ["data.folds=groups"], workspace=workspace)

    assert result["test"] == plain["test"] and remembered() == before
    pooled = result["cross_validation"]
    assert pooled.keys() == result["test"].keys() and (pooled["count"], pooled["top1"]) == (18, 1)
    # The registered model is fitted in both attempts, and each fold in only one.
    by_fold, groups = Talkative.shown[1:3] + Talkative.shown[4:], {row["group"] for row in rows}
    assert all(val and not train & val for train, val in by_fold)
    assert sorted(group for train, val in by_fold for group in groups - train - val) == sorted(groups)
    client = Workspace(workspace).tracking.client
    table = pq.read_table(client.download_artifacts(result["run_id"], "cross_validation_predictions.parquet"))
    assert sorted(table["path"].to_pylist()) == sorted(str(row["path"]) for row in rows)
    assert client.get_run(result["run_id"]).info.run_name == (
        "train: near.yaml data.folds=groups, test top-1 100.0%, cross-validation top-1 100.0%"
    )


def test_the_user_hears_what_the_model_found_and_how_it_compares_with_chance(
    rows, recipe, workspace, tmp_path, capsys
):
    rows = [row | {"split": "test" if row["group"] == "p5" else "train"} for row in rows]
    for row, label in zip(rows[-3:], "bca", strict=True):
        row["label"] = label
    data = write_table(tmp_path / "clips.csv", rows)
    result = actionrec.train(data, recipe, ["data.val_fraction=0"], workspace=workspace)

    assert result["suspect_labels"] == [
        {"path": str(row["path"]), "start_seconds": None, "label": "a", "suggested": "b"}
        for row in rows[:-3:3]
    ]
    said, page = capsys.readouterr().err, Path(result["report"]).read_text()
    assert "Clips in each class (training/test): a 5/1, b 5/1, c 5/1." in said
    for text in ("Euclidean", "no better than chance"):
        assert text in said and text in page
    printed = describe_training(result)
    assert "chance is 33.3%" in printed and "top-5" not in printed and result["test"]["top5"] == 1


def segment_rows(path, labels, **columns):
    return [
        {"path": path, "label": label, "start_seconds": 2 * n, "stop_seconds": 2 * n + 2, **columns}
        for n, label in enumerate(labels)
    ]


def test_timelines_are_scored_as_predict_makes_them(recipe, workspace, tmp_path):
    orders, rows = ["abcabc", "cbacba", "acbacb", "bacbca"], []
    for n, order in enumerate(orders):
        # What follows the last annotation is not scored.
        path = write_array(tmp_path / f"{n}.npy", order + "bcbc", seed=n)
        rows += segment_rows(path, order, group=f"p{n}", split="test" if n == 3 else "train")
    rows[-1]["label"] = "b"  # the model will rightly say `a`
    data = write_table(tmp_path / "segments.csv", rows)
    result = actionrec.train(data, recipe, ["data.folds=2", "data.val_fraction=0"], workspace=workspace)

    (answer,) = actionrec.predict("near", path, timeline=True, workspace=workspace)
    truth = [Segment(row["start_seconds"], row["stop_seconds"], row["label"]) for row in rows[-6:]]
    expected = summarize_timelines([Recording("", truth, [Segment(**each) for each in answer["segments"]])])
    assert result["test"]["timeline"] == expected and 0.7 < expected["f1_50"] < 1
    assert actionrec.evaluate("near", data, workspace=workspace)["timeline"] == expected
    assert actionrec.promote("near", workspace=workspace)["evidence"]["timeline"] == expected
    assert expected["f1_50"] < result["cross_validation"]["timeline"]["f1_50"] < 1
    assert "Timelines: frame accuracy" in describe_training(result)


def test_a_recording_that_is_split_by_time_is_scored_on_its_held_out_part(recipe, workspace, tmp_path):
    rows = segment_rows(write_array(tmp_path / "one.npy", "abc" * 4, seed=0), "abc" * 4, split="train")
    for row in rows[6:9]:
        row["split"] = "test"
    data = write_table(tmp_path / "segments.csv", rows)
    result = actionrec.train(data, recipe, ["data.val_fraction=0"], workspace=workspace)

    timeline = result["test"]["timeline"]
    assert "one.npy from 12.0 s to 18.0 s" in Path(result["report"]).read_text()
    assert timeline["frame_accuracy"] > 0.8
    assert actionrec.evaluate("near", data, workspace=workspace)["timeline"] == timeline
    assert actionrec.promote("near", workspace=workspace)["evidence"]["timeline"] == timeline


@pytest.mark.ray
def test_a_search_compares_trials_by_their_timelines(recipe, workspace, tmp_path):
    rows = []
    for n, split in enumerate(["train", "train", "val", "test"]):
        rows += segment_rows(write_array(tmp_path / f"{n}.npy", "abcacb", seed=n), "abcacb", split=split)
    # Both get every clip right, but the first is never sure enough to name a segment.
    overrides = {
        "model.kind": "tests.support.nearest_clip:NearestClip",
        "search.grid": {"model.sharpness": [0.01, 8]},
    }
    result = actionrec.tune(
        write_table(tmp_path / "segments.csv", rows), recipe, overrides, workspace=workspace
    )

    unsure, sure = (row["val"] for row in result["trials"])
    assert (unsure["top1"], unsure["f1_50"], sure["top1"], sure["f1_50"]) == (1, 0, 1, 1)
    assert result["best"] == {"model.sharpness": 8} and result["test"]["timeline"]["f1_50"] == 1
    assert score_of(sure | {"top1": 0, "loss": 9}, "auto") > score_of(unsure, "auto")
    assert "F1@50" in result["table"] and "top-5" not in result["table"]
