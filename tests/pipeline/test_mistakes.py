"""The likeliest mistakes. Each gets one message with the cause and the fix, and no traceback."""

import shutil
import subprocess
import sys

import pytest
import torch

import actionrec
from actionrec.errors import ActionrecError
from tests.support.commands import actionrec_command
from tests.support.tiny import QUICK, QUICK_RGB


def some_clips(clips, folder, **counts):
    for label, count in counts.items():
        (folder / label).mkdir(parents=True)
        for path in sorted((clips / label).iterdir())[:count]:
            shutil.copy(path, folder / label)
    return folder


@pytest.mark.parametrize(
    ("counts", "message"),
    [({"wave": 5}, "two classes"), ({"wave": 1, "kick": 1}, "too few clips.*data.test_fraction=0")],
)
def test_too_little_data(counts, message, clips, workspace, tmp_path):
    with pytest.raises(ActionrecError, match=message):
        actionrec.train(some_clips(clips, tmp_path / "few", **counts), "demo", QUICK, workspace=workspace)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.workers": 1000}, "needs a CPU each"),
        ({"model.backbone": "resnet81"}, "Unknown timm backbone 'resnet81'. Did you mean"),
        ({"model.start_from": "weights.pth"}, "no such file"),
        ({"model.start_from": "tinny"}, "Did you mean 'tiny'"),
        ({"model.backbone": "resnet18.nope", "model.pretrained": True}, "nope"),
    ],
)
def test_an_impossible_setting(overrides, message, clips, workspace):
    with pytest.raises(ActionrecError, match=message):
        actionrec.train(clips, "tsn-rgb", QUICK_RGB | overrides, workspace=workspace)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_no_gpu(clips, workspace):
    with pytest.raises(ActionrecError, match=r"no GPU is available.*train\.device=cpu"):
        actionrec.train(clips, "demo", QUICK | {"train.device": "gpu"}, workspace=workspace)


def test_no_network_for_weights(clips, workspace, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(workspace / "no cache"))
    with pytest.raises(ActionrecError, match=r"Cannot download.*model\.pretrained=false"):
        actionrec.train(clips, "demo", QUICK | {"model.pretrained": True}, workspace=workspace)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("tinny", "Did you mean 'tiny'"),
        ("tiny/7", "no version 7"),
        ("models:/tiny@champion", "Unknown alias"),
    ],
)
def test_a_wrong_model_name(model, message, trained):
    with pytest.raises(ActionrecError, match=message):
        actionrec.load(model, workspace=trained.workspace)


def test_the_command_line_prints_one_line_and_fails(tmp_path):
    done = actionrec_command("ingest", "nowhere", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("Error:") and "nowhere" in done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, actionrec.cli; print(*{'torch', 'ray', 'mlflow', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
