"""A loss in a file of the user's own."""

import pytest

import actionrec
from actionrec.errors import ActionrecError
from actionrec.ingestion.fill import read_data
from actionrec.resolution import checked_recipe, ready_to_train
from tests.support.tiny import QUICK

LOSSES = """
import torch
from torch.nn import functional as F


class Always(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index

    def forward(self, logits, targets):
        return F.cross_entropy(logits, torch.full_like(targets, self.index))


def each(logits, targets):
    return F.cross_entropy(logits, targets, reduction="none")
"""


@pytest.mark.slow
def test_a_model_learns_what_the_users_loss_asks_and_predicts_without_its_file(trained, workspace, tmp_path):
    (tmp_path / "losses.py").write_text(LOSSES)
    (tmp_path / "own.yaml").write_text("extends: demo\ntrain:\n  loss: {kind: losses.py:Always, index: 2}\n")
    settings = QUICK | {"name": "own", "train.epochs": 4, "train.select": "last"}
    actionrec.train(trained.data, tmp_path / "own.yaml", settings, workspace=workspace)
    (tmp_path / "losses.py").unlink()
    model = actionrec.load("own", workspace=workspace)
    assert {model.predict(path)["label"] for path in trained.data.glob("*/*_000.mp4")} == {model.labels[2]}


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ({"kind": "missing.py:Always"}, "no loss file at"),
        ({"kind": "losses.py:Never"}, "has no class or function Never"),
        ({"kind": "losses.py:Always", "indx": 2}, "cannot be built with {'indx': 2}"),
        ({"kind": "losses.py:Always", "index": 99}, "fails on logits of shape"),
        ({"kind": "losses.py:each"}, "must give the batch's mean loss"),
        ({"kind": "focal"}, "file.py:Name"),
    ],
)
def test_a_wrong_loss_is_refused_before_ingest(loss, message, clips, tmp_path, monkeypatch):
    (tmp_path / "losses.py").write_text(LOSSES)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ActionrecError, match=message):
        recipe = checked_recipe("demo", QUICK | {"train.loss": loss})
        ready_to_train(recipe, read_data(clips, recipe))
