"""The likeliest mistakes. Each gets one message with the cause and the fix, and no traceback."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

import actionrec
from actionrec.cli import app
from actionrec.cli.shared import quietly
from actionrec.errors import ActionrecError
from tests.support.commands import actionrec_command
from tests.support.tables import snapshot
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
def test_too_little_data(counts, message, clips, tmp_path):
    workspace = tmp_path / "new"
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


def test_no_network_for_weights(clips, tmp_path, monkeypatch):
    workspace = tmp_path / "new"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(workspace / "no cache"))
    with pytest.raises(ActionrecError, match=r"Cannot download.*model\.pretrained=false"):
        actionrec.train(clips, "demo", QUICK | {"model.pretrained": True}, workspace=workspace)
    assert not list(workspace.rglob("*.parquet")), "it is found out before the ingest"


def test_one_video_as_data(clips, workspace):
    with pytest.raises(ActionrecError, match=r"is a single clip.*folder of class folders.*actionrec predict"):
        actionrec.train(next(clips.glob("*/*")), workspace=workspace)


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


@pytest.mark.parametrize(
    ("override", "fix"),
    [
        ("tsn-two-stream", "--recipe tsn-two-stream"),
        ("recipe=demo", "--recipe VALUE"),
        ("backbone=resnet18", "'model.backbone'"),
        ("test_fraction=0", "'data.test_fraction'"),
    ],
)
def test_a_setting_in_the_wrong_place(override, fix):
    with pytest.raises(ActionrecError, match=fix):
        actionrec.recipes("tsn-rgb", [override])


def test_a_setting_written_as_an_option():
    done = CliRunner().invoke(app, ["train", "clips", "--epochs", "3"])
    assert done.exit_code == 2 and "train.epochs=10" in done.output


def test_one_class_or_a_wrong_backbone_is_refused_before_ingest(clips, workspace, tmp_path):
    shutil.rmtree(workspace / "store")
    with pytest.raises(ActionrecError, match="two classes"):
        actionrec.train(some_clips(clips, tmp_path / "one", wave=5), "demo", QUICK, workspace=workspace)
    with pytest.raises(ActionrecError, match="Unknown timm backbone"):
        actionrec.train(clips, "demo", QUICK | {"model.backbone": "resnet81"}, workspace=workspace)
    assert not (workspace / "store").exists()


@pytest.mark.parametrize(
    ("code", "message"), [("\nclass M(:", "SyntaxError.*line 2"), ("\n\nnn.Linear", "line 3: NameError")]
)
def test_a_model_file_that_does_not_run(code, message, tmp_path):
    (tmp_path / "own.py").write_text(code)
    with pytest.raises(ActionrecError, match=f"own.py fails.*{message}"):
        actionrec.recipes("demo", {"model": {"kind": f"{tmp_path}/own.py:M"}})


def test_places_that_cannot_be_written(clips, workspace, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(ActionrecError, match=r"workspace .* cannot be written, because .*/file is a file"):
        actionrec.ingest(clips, workspace=tmp_path / "file/workspace")
    monkeypatch.setattr(
        "os.access", lambda path, mode, **_: not mode & os.W_OK
    )  # permissions do not stop root
    with pytest.raises(ActionrecError, match=f"output .* you may not write in {tmp_path}\\."):
        actionrec.predict("tiny", clips / "wave", output=tmp_path / "new/out.csv", workspace=workspace)
    before = snapshot(workspace)
    assert actionrec.inspect(workspace=workspace)["models"] and actionrec.load("tiny", workspace=workspace)
    assert snapshot(workspace) == before, "a read-only workspace can still be read"


def test_ctrl_c_says_how_to_go_on(tmp_path, capfd):
    with pytest.raises(KeyboardInterrupt), quietly(tmp_path, create=True):
        raise KeyboardInterrupt
    assert capfd.readouterr().err == "Interrupted. Run the same command again to go on from here.\n"


def test_the_command_line_prints_one_line_and_fails(tmp_path):
    done = actionrec_command("ingest", "nowhere", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("Error:") and "nowhere" in done.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, actionrec.cli; print(*{'torch', 'ray', 'mlflow', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
