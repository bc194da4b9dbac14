import os
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tests.support.released import WRITTEN
from tests.support.tiny import QUICK

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Tests must reach none of the developer's own services.
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "ACTIONREC_WORKSPACE", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummysecret",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    HF_HUB_DISABLE_TELEMETRY="1",
)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public research data, which is not part of the repository."""
    folder = os.environ.get("ACTIONREC_TEST_DATA")
    if not folder:
        pytest.skip("set ACTIONREC_TEST_DATA to run tests on real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """Class folders of generated videos: five actions, twelve clips each. Do not change them."""
    from actionrec.synthetic.generate import write_clips

    return write_clips(tmp_path_factory.mktemp("clips"), per_class=12, seed=0)


@pytest.fixture(scope="session")
def trained(clips, tmp_path_factory):
    """A workspace holding version 1 of the flow model `tiny`, with `train`'s result. Do not change it."""
    import actionrec

    workspace = tmp_path_factory.mktemp("trained") / "workspace"
    result = actionrec.train(clips, "demo", QUICK, workspace=workspace)
    return SimpleNamespace(workspace=workspace, result=result, data=clips)


@pytest.fixture
def workspace(trained, tmp_path):
    """A copy of the trained workspace, to change freely. It saves making a new MLflow database."""
    return Path(shutil.copytree(trained.workspace, tmp_path / "workspace"))


@pytest.fixture
def old(tmp_path, monkeypatch):
    """`tmp_path`, holding the data and the default `workspace` that actionrec 0.1.0 wrote elsewhere."""
    with tarfile.open(WRITTEN / "workspace.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("ACTIONREC_WORKSPACE", str(tmp_path / "workspace"))
    return tmp_path
