"""A whole workspace that actionrec 0.1.0 wrote opens unchanged. Never regenerate the files in `data`.

It has a champion and an interrupted repeat of its run for each model. See `data/format-1/write_workspace.py`.
"""

from pathlib import Path

import pytest

import actionrec
from tests.support.released import EXPECTED, WRITTEN

every_model = pytest.mark.parametrize("name", EXPECTED)


def assert_recorded_scores(old, name, model, *, tolerance):
    loaded = actionrec.load(model)
    for path, scores in EXPECTED[name]["scores"].items():
        assert loaded.predict(old / path)["scores"] == pytest.approx(scores, abs=tolerance)


def stored_files(old):
    shards = (each for each in old.glob("workspace/store/*/shards/*") if "/encoded-" not in str(each))
    return {*shards, *old.glob("workspace/store/extractors/*")}


def test_every_champion_gives_the_recorded_scores(old):
    for name in EXPECTED:
        # The last bits of flow differ by processor.
        assert_recorded_scores(old, name, name, tolerance=2e-3 if name in ("tsn", "convlstm") else 2e-4)


@every_model
def test_the_unfinished_run_resumes_on_the_stored_rows_and_the_remembered_splits(name, old):
    expected, before = EXPECTED[name], stored_files(old)
    result = actionrec.train(old / expected["data"], WRITTEN / f"recipes/{name}.yaml")
    assert (result["run_id"], result["model"]) == (expected["unfinished_run_id"], f"models:/{name}/2")
    assert stored_files(old) == before
    assert len(list(old.glob("workspace/runs/*"))) == len(EXPECTED) - 1
    # It repeats the champion's run, so it ends with the champion's weights and is tested on the same clips.
    assert {key: result["test"][key] for key in expected["test"]} == pytest.approx(expected["test"], abs=0.01)
    assert_recorded_scores(old, name, result["model"], tolerance=0.01)


def test_a_resumed_run_starts_from_its_checkpoint(old):
    from mlflow import MlflowClient
    from torch import load, save

    run_id = EXPECTED["arrays"]["unfinished_run_id"]
    (marker,) = (each for each in old.glob("workspace/runs/*/run_id") if each.read_text() == run_id)
    state = load(marker.with_name("checkpoint.pt"))
    state["totals"][0] += 10_000  # the loss so far in the second epoch
    save(state, marker.with_name("checkpoint.pt"))
    actionrec.train(old / EXPECTED["arrays"]["data"], WRITTEN / "recipes/arrays.yaml")
    losses = MlflowClient(f"sqlite:///{old}/workspace/mlflow.db").get_metric_history(run_id, "train_loss")
    assert [point.step for point in losses if point.value > 100] == [2]


def test_remembered_test_clips_stay_unseen_when_the_data_grows(old):
    import pyarrow.parquet as pq

    from actionrec.synthetic.generate import write_clips

    def tested(run_id):
        table = pq.read_table(old / f"workspace/artifacts/{run_id}/artifacts/predictions.parquet")
        return {Path(path).name for path in table["path"].to_pylist()}

    known = {path.name for path in old.glob("clips/*/*")}
    for path in write_clips(old / "more", per_class=4, seed=1).glob("*/*"):
        if (folder := old / "clips" / path.parent.name).exists():
            path.rename(folder / f"another_{path.name}")
    result = actionrec.train(old / "clips", WRITTEN / "recipes/resnet3d.yaml", {"train.epochs": 1})
    assert tested(result["run_id"]) & known == tested(EXPECTED["resnet3d"]["run_id"])


def test_the_registry_the_store_and_the_recorded_test_split_are_whole(old):
    found = actionrec.inspect(verify=True, clean=True, dry_run=True, keep_days=1e6)
    assert found["damaged"] == found["removed"] == []
    champions = {each["name"]: each["aliases"]["champion"] for each in found["models"]}
    assert champions == dict.fromkeys(EXPECTED, 1) | {"twice": 2}
    unfinished = {each["run_id"] for each in found["unfinished_runs"]}
    assert unfinished == {each["unfinished_run_id"] for each in EXPECTED.values()}

    assert actionrec.rollback("twice")["version"] == 1
    before = stored_files(old)
    compared = actionrec.promote("twice", 2, min_accuracy=0)
    assert compared["evidence"]["comparison"]["count"] == EXPECTED["convlstm"]["test"]["count"]
    assert stored_files(old) == before
