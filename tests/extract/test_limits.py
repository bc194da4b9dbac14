"""No input, however small, may ask for unbounded work."""

import base64
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import actionrec
from actionrec.errors import ActionrecError, BadSource
from actionrec.fs import files
from tests.support.bundles import counter, folder_of, untrained
from tests.support.videos import numbered_video

JOINTS = np.random.default_rng(0).normal(size=(40, 17, 2))
MEAN = """
import torch
from actionrec.models.base import ActionModel

class Mean(ActionModel):
    def classify(self, encoded, stage):
        return next(iter(encoded.values())).flatten(1)[:, :3]
"""


@pytest.fixture
def poses(tmp_path):
    spec = {
        "extract": {"kind": "skeletons", "fps": 30, "persons": 1},
        "sample": {"mode": "resize", "steps": 6},
    }
    np.save(tmp_path / "a.npy", JOINTS)
    return untrained(
        tmp_path, {"poses": spec}, {"kind": "mean.py:Mean", "code": MEAN}, {"poses": (6, 1, 17, 2)}
    )


def write_input(kind, path, count):
    if kind == "frames":
        path.mkdir()
        for number in range(count):
            Image.new("RGB", (16, 16), (len(path.name), number, 0)).save(path / f"{number}.png")
        return path
    rows = np.resize(JOINTS if kind == "skeletons" else JOINTS[:, 0], (count, 17, 2))
    np.save(path, rows if kind == "skeletons" else rows[:, 0])
    return path.with_suffix(".npy")


@pytest.mark.parametrize(
    ("kind", "recipe"),
    [("skeletons", "sttformer-small"), ("features", "anticipation-small"), ("frames", "tsn-rgb")],
)
def test_ingest_rejects_a_rate_past_the_limits_and_stores_the_rest(kind, recipe, tmp_path):
    rates = {"good": 10, "slowest": 0.009, "slow": 0.011, "fast": 2e6}
    paths = {name: write_input(kind, tmp_path / name, 40) for name in rates}
    start = 3 if kind == "features" else 0
    rows = "".join(f"{paths[name]},a,{fps:f},{start}\n" for name, fps in rates.items())
    (tmp_path / "clips.csv").write_text(f"path,label,fps,start_seconds\n{rows}")
    summary = actionrec.ingest(
        tmp_path / "clips.csv", recipe, {"data.max_rejected": 1}, workspace=tmp_path / "w"
    )
    reasons = {each["path"]: each["reason"] for each in summary["rejected"]}
    assert summary["stored"] == 1
    assert "limits are 0.01 and 1,000,000" in reasons[str(paths["slowest"])]
    assert "limits are 0.01 and 1,000,000" in reasons[str(paths["fast"])]
    assert "60 times" in reasons[str(paths["slow"])]


def test_an_array_longer_than_48_hours_is_rejected(tmp_path):
    path = write_input("features", tmp_path / "a", 49 * 360)
    (tmp_path / "clips.csv").write_text(f"path,label,fps,start_seconds\n{path},a,0.1,30\n")
    with pytest.raises(ActionrecError, match=r"49\.0 hours, and the limit is 48"):
        actionrec.ingest(tmp_path / "clips.csv", "anticipation-small", workspace=tmp_path / "w")


def test_pictures_that_last_too_long_or_come_too_seldom_are_refused(tmp_path):
    model = counter(tmp_path, "ab", fps=0.5, steps=2)
    with pytest.raises(BadSource, match="limit is 48"):
        model.predict(write_input("frames", tmp_path / "folder", 1750), fps=0.01)
    with pytest.raises(BadSource, match=r"limits are 0\.01 and"):
        model.predict(numbered_video(tmp_path, "a.mkv", count=2, times=[0, 47 * 3600]).path)


@pytest.mark.parametrize("fps", [1e-300, 1e-5, 0.4, 1e308])
def test_prediction_and_the_server_refuse_such_rates(fps, poses, tmp_path):
    from mlflow.exceptions import MlflowException

    from actionrec.tracking.serving import ServedModel

    for verb in (poses.predict, poses.timeline):
        with pytest.raises(BadSource, match="limit"):
            verb(tmp_path / "a.npy", fps=fps)
    served = ServedModel()
    served.load_context(SimpleNamespace(artifacts={"bundle": poses.bundle}))
    content = base64.b64encode((tmp_path / "a.npy").read_bytes()).decode()
    with pytest.raises(MlflowException, match="limit"):
        served.predict(None, pd.DataFrame([{"video": content, "fps": fps}]))


def test_huge_times_give_an_answer_or_a_message(poses, tmp_path):
    path = tmp_path / "a.npy"
    with pytest.raises(ActionrecError, match="limit is 48 hours"):
        poses.timeline(path, window=1e308)
    with pytest.raises(BadSource, match="after the end"):
        poses.predict(path, start_seconds=1e308)
    assert poses.predict(path, stop_seconds=1e308) == poses.predict(path)
    for name in ("stride", "smooth", "stop_seconds"):
        assert poses.timeline(path, **{name: 1e308})["stop_seconds"] == pytest.approx(40 / 30)
    assert poses.timeline(path, window=48 * 3600)["scores"] == pytest.approx(
        poses.predict(path)["scores"], abs=0.01
    )


def test_a_batch_loads_an_array_once_for_its_segments(poses, tmp_path, monkeypatch):
    np.save(tmp_path / "b.npy", -JOINTS)
    rows = "".join(f"{'ab'[n % 2]}.npy,{n / 100},{n / 100 + 0.5}\n" for n in range(40))
    (tmp_path / "segments.csv").write_text(f"path,start_seconds,stop_seconds\n{rows}")
    read, reads = files.read_bytes, []
    monkeypatch.setattr(files, "read_bytes", lambda uri: reads.append(uri) or read(uri))
    monkeypatch.setattr("actionrec.cluster.engine.local_cpus", lambda: 1)
    answers = actionrec.predict(folder_of(poses), tmp_path / "segments.csv", workspace=tmp_path)
    assert sum(uri.endswith(".npy") for uri in reads) == 2
    for n in (0, 1, 38, 39):
        alone = poses.predict(answers[n]["path"], start_seconds=n / 100, stop_seconds=n / 100 + 0.5)
        assert answers[n]["scores"] == pytest.approx(alone["scores"])


def test_an_array_that_is_saved_again_is_loaded_again(poses, tmp_path):
    before = poses.predict(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", -JOINTS[:30])
    assert poses.predict(tmp_path / "a.npy") != before
