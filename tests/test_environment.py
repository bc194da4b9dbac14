"""The Python API leaves its caller's process as it was."""

import logging
import os
import pickle
import subprocess
import sys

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
            os.environ.update(MLFLOW_MODEL_CATALOG_URI="changed", SET_BY_AN_IMPORT="1")
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert os.environ == before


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
