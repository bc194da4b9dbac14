import csv
import json
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

import actionrec
from actionrec import ActionrecError
from actionrec.datasets import Clip, Dataset
from actionrec.evaluation.metrics import Predictions
from actionrec.promotion.comparison import _above_guessing, _on_the_same_clips
from actionrec.synthetic.generate import write_skeletons, write_video
from actionrec.tracking import champions
from actionrec.tracking.registry import Version, aliases
from actionrec.workspace import Workspace
from tests.support import miniatures
from tests.support.tiny import QUICK, QUICK_RGB

UNTRAINED = {"train.epochs": 0}
SKELETONS = QUICK | UNTRAINED | {"name": "pose", "model.blocks": [[4, 2]]}


def champion(workspace, name="tiny"):
    return aliases(Workspace(workspace).tracking, name).get("champion")


def mlflow_of(workspace):
    return Workspace(workspace).tracking.client


def scored_clips(workspace, run_id, name="predictions.parquet"):
    path = mlflow_of(workspace).download_artifacts(run_id, name)
    return pq.read_table(path, columns=["path", "start_seconds", "label", "predicted"]).to_pylist()


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def skeleton_rows(folder):
    """Two classes by four people. Person 3 is for testing."""
    write_skeletons(folder, per_class=4, seed=0)
    return [
        {
            "path": file,
            "label": kind.name,
            "group": f"p{n}",
            "split": "test" if n == 3 else "train",
            "fps": 10,
        }
        for kind in sorted(folder.iterdir())[:2]
        for n, file in enumerate(sorted(kind.iterdir()))
    ]


def test_a_better_model_is_promoted_and_a_worse_one_refused(trained, workspace):
    # Version 2 is untrained, and reads frames where version 1 reads flow.
    actionrec.train(trained.data, "tsn-rgb", QUICK_RGB | UNTRAINED, workspace=workspace)
    forced = actionrec.promote("tiny", force=True, min_accuracy=0.9, workspace=workspace)
    assert (forced["promoted"], forced["forced"], champion(workspace)) == (True, True, 2)
    assert "below the minimum of 90.0%" in forced["reason"]
    client = mlflow_of(workspace)
    assert client.get_model_version("tiny", "2").tags["decision"] == "forced"

    better = actionrec.promote("tiny", 1, workspace=workspace)
    assert (better["promoted"], better["forced"], champion(workspace)) == (True, False, 1)
    assert better["evidence"]["top1"] == trained.result["test"]["top1"]
    assert scored_clips(workspace, better["run_id"], "challenger_predictions.parquet") == scored_clips(
        workspace, trained.result["run_id"]
    )

    worse = actionrec.promote("tiny", min_accuracy=0, workspace=workspace)
    assert (worse["promoted"], worse["version"], champion(workspace)) == (False, 2, 1)
    assert "worse than the champion" in worse["reason"]
    run = client.get_run(worse["run_id"])
    assert (run.info.status, run.data.tags["decision"]) == ("FINISHED", "refused")
    assert run.data.metrics["difference"] == -better["evidence"]["comparison"]["difference"] < 0
    assert client.get_model_version("tiny", "2").tags["decision_run"] == worse["run_id"]

    assert "champion already" in actionrec.promote("tiny", 1, force=True, workspace=workspace)["reason"]
    undone = actionrec.rollback("tiny", workspace=workspace)
    assert (undone["version"], champion(workspace)) == (2, 2)
    assert client.get_run(undone["run_id"]).data.tags["decision"] == "rolled back"


def test_rollbacks_walk_back_through_the_champions(workspace):
    backend = Workspace(workspace).tracking
    with pytest.raises(ActionrecError, match="no champion to roll back"):
        actionrec.rollback("tiny", workspace=workspace)
    more_versions(workspace, 3)
    for number in (1, 2, 3, 1, 4):
        champions.set_champion(backend, Version("tiny", number))
    backend.client.delete_model_version("tiny", "3")

    assert [actionrec.rollback("tiny", workspace=workspace)["version"] for _ in range(3)] == [1, 2, 1]
    with pytest.raises(ActionrecError, match="no champion before version 1"):
        actionrec.rollback("tiny", workspace=workspace)
    assert champion(workspace) == 1


def more_versions(workspace, count):
    backend = Workspace(workspace).tracking
    first = backend.client.get_model_version("tiny", "1")
    for _ in range(count):
        backend.client.create_model_version("tiny", first.source, first.run_id)
    return backend


def test_a_rollback_that_is_stopped_after_moving_the_alias_goes_back_once(workspace, monkeypatch):
    backend = more_versions(workspace, 2)
    backend.client.set_registered_model_tag("tiny", "earlier_champions", "1 2")
    backend.client.set_registered_model_alias("tiny", "champion", "3")
    move = MlflowClient.set_registered_model_alias

    def move_then_stop(*arguments):
        move(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MlflowClient, "set_registered_model_alias", move_then_stop)
        actionrec.rollback("tiny", workspace=workspace)
    again = actionrec.rollback("tiny", workspace=workspace)
    assert (again["version"], again["previous_champion"], champion(workspace)) == (2, 3, 2)
    assert backend.client.get_run(again["run_id"]).info.status == "FINISHED"
    assert actionrec.rollback("tiny", workspace=workspace)["version"] == 1


def test_of_two_promotions_at_once_the_second_is_compared_with_the_first(workspace, monkeypatch):
    more_versions(workspace, 1)
    move, others = MlflowClient.set_registered_model_alias, []

    def let_another_run_first(*arguments):
        """The other promotion gets as far as it can between this one's last check and its write."""
        monkeypatch.setattr(MlflowClient, "set_registered_model_alias", move)
        others.append(thread.submit(actionrec.promote, "tiny", 2, workspace=workspace))
        while not (others[0].done() or waiting.wait(0.05)):
            pass
        move(*arguments)

    waiting = threading.Event()
    monkeypatch.setattr(champions, "has_ended", lambda process: waiting.set(), raising=False)
    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", let_another_run_first)
    with ThreadPoolExecutor(1) as thread:
        first = actionrec.promote("tiny", 1, workspace=workspace)
    assert (first["previous_champion"], others[0].result()["previous_champion"]) == (None, 1)
    assert champion(workspace) == 2
    assert [each["name"] for each in actionrec.inspect(workspace=workspace)["models"]] == ["tiny"]


@pytest.mark.parametrize(
    ("host", "seconds"), [(socket.gethostname(), 600), ("another", 0.1)], ids=["here", "away"]
)
def test_a_lock_that_a_killed_command_left_is_taken_over(host, seconds, workspace, monkeypatch):
    monkeypatch.setattr(champions, "LOCK_SECONDS", seconds)
    backend = more_versions(workspace, 1)
    for number in (1, 2):
        champions.set_champion(backend, Version("tiny", number))
    with subprocess.Popen(["true"]) as ended:
        backend.client.create_registered_model("tiny (champion lock)", {"process": f"{host}:{ended.pid}"})
    assert actionrec.rollback("tiny", workspace=workspace)["version"] == 1
    assert [each.name for each in backend.client.search_registered_models()] == ["tiny"]


@pytest.mark.slow
def test_clips_that_either_model_has_seen_are_refused(workspace, tmp_path):
    rows = skeleton_rows(tmp_path / "data")
    swapped = [row | {"split": "test" if row["group"] == "p0" else "train"} for row in rows]
    for name, table in (("first.csv", rows), ("second.csv", swapped)):
        actionrec.train(write_csv(tmp_path / name, table), "sttformer-small", SKELETONS, workspace=workspace)
    champions.set_champion(Workspace(workspace).tracking, Version("pose", 1))

    def reason(table):
        data = table and write_csv(tmp_path / "compare.csv", table)
        result = actionrec.promote("pose", data=data, min_accuracy=0, workspace=workspace)
        assert not result["promoted"] and champion(workspace, "pose") == 1
        return result["reason"]

    assert "champion (version 1) was trained or validated on 2 of the 2" in reason(None)
    copy = shutil.copy(rows[1]["path"], tmp_path / "renamed.npy")
    assert "challenger (version 2) was trained or validated on 1 of the 1" in reason(
        [{"path": copy, "label": rows[1]["label"]}]
    )
    np.save(copy, np.load(copy) + 1)
    namesake = reason([{"path": copy, "label": rows[1]["label"], "group": "p2"}])
    assert "on the group of 1 of the 1 comparison clip: 'p2'" in namesake


@pytest.mark.slow
def test_clips_that_moved_with_the_workspace_are_found(workspace, tmp_path_factory):
    data = write_csv(workspace.parent / "clips.csv", skeleton_rows(workspace.parent / "data"))
    actionrec.train(data, "sttformer-small", SKELETONS, workspace=workspace)
    moved = workspace.parent.rename(tmp_path_factory.mktemp("moved") / "project")
    promoted = actionrec.promote("pose", min_accuracy=0, workspace=moved / "workspace")
    assert promoted["promoted"], promoted["reason"]
    scored = scored_clips(moved / "workspace", promoted["run_id"], "challenger_predictions.parquet")
    assert [Path(row["path"]).parents[1] for row in scored] == [moved / "data"] * 2


@pytest.mark.slow
def test_the_test_split_is_scored_as_it_was_or_not_at_all(workspace, tmp_path):
    rows = skeleton_rows(tmp_path / "data")
    data = write_csv(tmp_path / "clips.csv", rows)
    result = actionrec.train(data, "sttformer-small", SKELETONS, workspace=workspace)
    data.unlink()
    file = rows[3]["path"]
    original = file.read_bytes()
    for alter in (lambda: np.save(file, np.load(file) + 1), file.unlink):
        alter()
        refused = actionrec.promote("pose", min_accuracy=0, workspace=workspace)
        assert not refused["promoted"]
        assert f"changed or went missing after it was trained: {file}" in refused["reason"]

    file.write_bytes(original)
    promoted = actionrec.promote("pose", min_accuracy=0, workspace=workspace)
    assert promoted["promoted"]
    before, now = (
        pq.read_table(mlflow_of(workspace).download_artifacts(run["run_id"], name))
        for run, name in ((result, "predictions.parquet"), (promoted, "challenger_predictions.parquet"))
    )
    assert now["scores"] == before["scores"]


def test_a_model_that_does_not_load_is_refused(workspace):
    (entry,) = workspace.rglob("pyfunc_entry.py")
    entry.write_text("import a_missing_package")
    result = actionrec.promote("tiny", workspace=workspace)
    assert not result["promoted"] and champion(workspace) is None
    assert "does not load and predict" in result["reason"]


def test_lineage_is_found_from_the_version(trained):
    client = mlflow_of(trained.workspace)
    version = client.get_model_version("tiny", "1")
    path = version.tags["lineage"].removeprefix(f"runs:/{version.run_id}/")
    lineage = json.loads(Path(client.download_artifacts(version.run_id, path)).read_text())
    assert len(lineage["footage"]) == 60 - trained.result["test"]["count"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "tinny"}, "Did you mean 'tiny'"),
        ({"name": "tiny/1"}, "goes in --version"),
        ({"name": "tiny", "version": 9}, "no version 9"),
        ({"name": "tiny", "min_accuracy": 80}, "from 0 to 1"),
    ],
)
def test_mistakes(trained, arguments, message):
    with pytest.raises(ActionrecError, match=message):
        actionrec.promote(**arguments, workspace=trained.workspace)


def test_a_clip_that_one_model_cannot_use_counts_against_it():
    a, b, c = (Clip(path, "x") for path in "abc")

    def perfect(clips):
        return Predictions(Dataset(clips, ["x", "y"]), np.tile(np.float32([1, 0]), (len(clips), 1, 1)))

    aligned = _on_the_same_clips({"ours": perfect([a, b]), "theirs": perfect([c, b])})
    assert aligned["ours"].correct.tolist() == [True, True, False]
    assert aligned["theirs"].correct.tolist() == [False, True, True]


def test_the_default_minimum_fails_a_constant_answer():
    assert _above_guessing([Clip("", label) for label in "aaaaaaabbc"]) == 0.8


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["ntu", "kth", "frames"])
def test_other_layouts_are_promotable(workspace, tmp_path, layout):
    """NTU's cross-view shares people between splits, and KTH scores whole files."""
    root, recipe, settings = tmp_path / "data", "tsn-rgb", QUICK_RGB | UNTRAINED
    if layout == "ntu":
        miniatures.ntu(root, setups=(1, 2), actions=(1, 2))
        for file in list(root.rglob("*C001P005*")):  # the same person, seen by a training camera
            file.with_name(file.name.replace("C001", "C002")).write_text(
                file.read_text().replace("0.0", "0.1")
            )
        recipe, settings = "sttformer-small", SKELETONS | {"data.split": "xview"}
    elif layout == "kth":
        miniatures.kth(root)
    else:
        import cv2

        for n in range(10):
            video = write_video(tmp_path / "a.mp4", [("idle", 1)], seed=(n,))
            (folder := root / f"class{n % 2}" / f"clip{n}").mkdir(parents=True)
            for step, (_, pixels) in enumerate(actionrec.read_video(video)):
                cv2.imwrite(str(folder / f"{step:03}.png"), pixels)
    result = actionrec.train(root, recipe, settings | {"name": "other"}, workspace=workspace)

    promoted = actionrec.promote("other", min_accuracy=0, workspace=workspace)
    assert promoted["promoted"], promoted["reason"]
    assert scored_clips(workspace, promoted["run_id"], "challenger_predictions.parquet") == scored_clips(
        workspace, result["run_id"]
    )


@pytest.mark.slow
def test_a_refusal_fails_the_command(trained, workspace):
    command = [sys.executable, "-m", "actionrec", "promote", "tiny", "--json", "-w", workspace]
    refused = subprocess.run([*command, "--data", trained.data], capture_output=True, text=True)
    assert (refused.returncode, json.loads(refused.stdout)["promoted"]) == (1, False)
    passed = subprocess.run(command, capture_output=True, text=True)
    assert (passed.returncode, json.loads(passed.stdout)["promoted"]) == (0, True)
