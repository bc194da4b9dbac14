"""A file that a failing disk or a stopped copy cut short is made again, or named with the way out."""

import re
from dataclasses import replace

import pytest

import actionrec
from actionrec import ActionrecError
from actionrec.training.job import run_job
from tests.support.jobs import tiny_job
from tests.support.released import EXPECTED, WRITTEN

pytestmark = pytest.mark.usefixtures("old")


def cut(path, share=0.5):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def train(folder, name, overrides=()):
    return actionrec.train(folder / EXPECTED[name]["data"], WRITTEN / f"recipes/{name}.yaml", overrides)


@pytest.mark.parametrize(
    ("name", "share"), [("checkpoint.pt", 0), ("checkpoint.pt", 0.01), ("checkpoint.pt", 0.99), ("run_id", 0)]
)
def test_a_run_whose_saved_state_is_cut_short_trains_again(name, share, tmp_path):
    for path in tmp_path.glob(f"workspace/runs/*/{name}"):
        cut(path, share)
    assert train(tmp_path, "arrays")["test"]["loss"] == pytest.approx(
        EXPECTED["arrays"]["test"]["loss"], abs=0.01
    )


def test_an_extractors_weights_are_fetched_again(tmp_path):
    (weights,) = tmp_path.glob("workspace/store/extractors/*")
    whole = weights.read_bytes()
    cut(weights)
    model = train(tmp_path, "anticipation", {"train.epochs": 1})["model"]
    assert weights.read_bytes() == whole
    assert actionrec.load(model).predict(tmp_path / "sequences/sequence_000.mp4")["label"]


def test_predictions_that_are_cut_short_are_made_again(tmp_path):
    first = actionrec.predict("sttformer", tmp_path / "skeletons")
    parts = list(tmp_path.glob("workspace/predictions/*/parts/*"))
    cut(parts[0])
    assert actionrec.predict("sttformer", tmp_path / "skeletons") == first


def test_a_finished_trials_files_are_named(tmp_path):
    job = tiny_job("convlstm", tmp_path / "trial")
    run_job(job, lambda history: None)
    for path in (tmp_path / "trial").iterdir():
        cut(path)
    with pytest.raises(ActionrecError, match=r"trial/test\.npz is damaged\. Delete its run's folder"):
        job.predictions("test")
    with pytest.raises(ActionrecError, match=r"trial/weights\.safetensors is damaged"):
        run_job(replace(job, train=None), lambda history: None)


def test_each_file_of_a_model_is_named(tmp_path):
    bundle = (
        tmp_path
        / f"workspace/artifacts/{EXPECTED['anticipation']['run_id']}/artifacts/model/artifacts/bundle"
    )
    parts = [path for path in bundle.rglob("*") if path.is_file()]
    assert len(parts) == 4
    for path in parts:
        whole = path.read_bytes()
        for share in (0, 0.001, 0.99):
            cut(path, share)
            with pytest.raises(
                ActionrecError, match=rf"{re.escape(str(path))} is missing or cut short\. Restore"
            ):
                actionrec.evaluate("anticipation", tmp_path / "sequences/segments.csv")
            path.write_bytes(whole)


def test_a_champion_whose_weights_are_cut_short_can_be_replaced(tmp_path):
    for path in tmp_path.rglob("weights.safetensors"):
        cut(path)
    with pytest.raises(ActionrecError, match=r"weights\.safetensors is missing or cut short"):
        actionrec.load("arrays")
    model = train(tmp_path, "arrays")["model"]
    assert actionrec.promote("arrays", force=True)["promoted"]
    assert actionrec.load("arrays").bundle == actionrec.load(model).bundle
