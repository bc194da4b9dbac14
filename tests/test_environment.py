"""The Python API leaves its caller's process as it was."""

import logging
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import actionrec
from actionrec.cluster.session import LOOPBACK_ONLY, RAY_SETTINGS, private_home
from actionrec.environment import own_environment

# With no __main__ guard, and inside an event loop as a notebook's cell is.
SCRIPT = """
import asyncio, logging, os, signal, sys, warnings
import mlflow, ray, ray.data, torch
import actionrec

def state():
    loggers = map(logging.getLogger, ("", "ray", "ray.data", "mlflow", "alembic"))
    return (
        dict(os.environ), os.getcwd(), [(each.level, each.propagate, each.handlers[:]) for each in loggers],
        signal.getsignal(signal.SIGTERM), torch.get_num_threads(), torch.get_rng_state().tolist(),
        mlflow.active_run().info.run_id, ray.is_initialized(),
    )

async def cell(verb, *arguments, **options):
    before = state()
    print("<<", file=sys.stderr)
    verb(*arguments, workspace=sys.argv[2], **options)
    print(">>", file=sys.stderr)
    assert state() == before

mlflow.start_run()
ray.init(num_cpus=1, include_dashboard=False)
quick = {"name": "tiny", "train.epochs": 1, "train.workers": 1}
asyncio.run(cell(actionrec.train, sys.argv[1], "demo", quick))
assert ray.get(ray.put(1)) == 1
ray.shutdown()
asyncio.run(cell(actionrec.predict, "tiny", sys.argv[1] + "/wave", engine="ray"))
"""


def test_the_environment_is_restored_when_the_last_verb_ends(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "theirs")
    before = dict(os.environ)
    with own_environment:
        with own_environment:
            assert os.environ["MLFLOW_MODEL_CATALOG_URI"] == "theirs"
            os.environ["KMP_INIT_AT_FORK"] = "as an import would"
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert os.environ == before


def test_what_the_callers_other_threads_set_during_a_verb_stays(monkeypatch):
    theirs = {"THEIR_NEW": "1", "THEIR_OLD": "2", "MLFLOW_DISABLE_TELEMETRY": "1"}
    for name in (*theirs, "THEIR_REMOVED"):
        monkeypatch.setenv(name, "0")  # so that it is put back afterwards
    del os.environ["THEIR_NEW"], os.environ["MLFLOW_DISABLE_TELEMETRY"]

    class Name(os.PathLike):
        def __fspath__(self):
            with ThreadPoolExecutor(1) as other:
                other.submit(os.environ.update, theirs)
                other.submit(os.environ.pop, "THEIR_REMOVED", None)
            return "demo"

    actionrec.recipes(Name())
    assert theirs.items() <= os.environ.items() and "THEIR_REMOVED" not in os.environ


@pytest.mark.slow
def test_what_the_libraries_set_when_they_are_imported_is_undone():
    script = """
import os
from actionrec.environment import own_environment
before = dict(os.environ)
with own_environment:
    import actionrec.media.video.decord_video
    import cv2, joblib, mlflow.pyfunc, numba, optuna, ray.data, ray.tune, sklearn, timm, torch._dynamo
    assert os.environ != before
assert os.environ == before, os.environ.items() ^ before.items()
"""
    subprocess.run(
        [sys.executable, "-c", script],
        check=True,
        env={"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(sys.path)},
    )


def test_a_verb_leaves_mlflows_settings_alone(workspace, caplog):
    import mlflow  # noqa: F401  (which sets its level)

    before = dict(os.environ)
    with caplog.at_level(logging.DEBUG, "mlflow"):
        actionrec.inspect(workspace=workspace)
        assert logging.getLogger("mlflow").level == logging.DEBUG
    assert os.environ == before


def test_a_verb_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(actionrec.recipes)) is actionrec.recipes


@pytest.mark.slow
@pytest.mark.ray
def test_beside_the_users_own_ray_and_mlflow_run(clips, workspace, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with private_home() as home:
        env = os.environ | RAY_SETTINGS | LOOPBACK_ONLY | {"HOME": home}
        env["MLFLOW_TRACKING_URI"] = f"sqlite:///{workspace}/mlflow.db"
        env.pop("RAY_AUTH_TOKEN", None)
        command = [sys.executable, "script.py", clips, workspace]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    shown = "".join(part.partition(">>")[0] for part in done.stderr.split("<<")[1:])
    assert "Training tiny" in shown and "Predicted 12" in shown
    assert not any(word in shown for word in ("INFO", "Warning", "pid=")), shown
