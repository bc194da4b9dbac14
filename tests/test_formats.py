"""What this format version wrote must open in every later release. Never regenerate the files in `data`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import actionrec
from actionrec.errors import ActionrecError
from actionrec.training.checkpoints import Checkpoints

WRITTEN = Path(__file__).parent / "data/format-1"
SCORES = json.loads((WRITTEN / "scores.json").read_text())


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copytree(WRITTEN, tmp_path / "old"))


def raise_version(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))


def test_the_store_is_reused_and_gives_the_recorded_scores(old, workspace):
    shutil.copytree(old / "store", workspace / "store", dirs_exist_ok=True)
    summary = actionrec.ingest(old / "clips", old / "recipe.yaml", workspace=workspace)
    assert (summary["stored"], summary["reused"]) == (0, len(SCORES))
    losses = [-torch.tensor(scores[name.partition("/")[0]]).log() for name, scores in SCORES.items()]
    result = actionrec.evaluate(old / "model", old / "clips", workspace=workspace)
    assert result["loss"] == pytest.approx(float(sum(losses) / len(losses)), abs=1e-3)


def test_the_model_loads_through_mlflow_and_gives_the_recorded_scores(old):
    import mlflow

    videos = pd.DataFrame({"video": [(old / "clips" / name).read_bytes() for name in SCORES]})
    answers = mlflow.pyfunc.load_model(str(old / "model")).predict(videos)
    for answer, expected in zip(answers, SCORES.values(), strict=True):
        assert answer["scores"] == pytest.approx(expected, abs=2e-3)  # flow's last bits differ by processor


def test_the_checkpoint_restores_weights_and_progress(old):
    network = actionrec.load(old / "model").network
    trained = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    progress = Checkpoints(str(old), every_seconds=0).load(network)
    assert (progress.stage, progress.step, len(progress.history)) == (0, 2, 2)
    assert progress.optimiser["state"]
    assert any(not torch.equal(tensor, trained[name]) for name, tensor in network.state_dict().items())


def test_newer_formats_are_refused(old):
    refusal = "has format version 2, and this actionrec reads up to 1. Upgrade actionrec"
    network = actionrec.load(old / "model").network
    torch.save(torch.load(old / "checkpoint.pt") | {"format_version": 2}, old / "checkpoint.pt")
    with pytest.raises(ActionrecError, match=refusal):
        Checkpoints(str(old), every_seconds=0).load(network)
    raise_version(old / "model/artifacts/bundle/model.json")
    with pytest.raises(ActionrecError, match=refusal):
        actionrec.load(old / "model")
    raise_version(next(old.glob("store/*/table.json")))
    with pytest.raises(ActionrecError, match=refusal):
        actionrec.ingest(old / "clips", old / "recipe.yaml", workspace=old)
