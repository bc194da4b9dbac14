import base64
import json
import os
import sys
import urllib.error
import urllib.request
from contextlib import suppress

import mlflow
import numpy as np
import pytest
from mlflow.exceptions import MlflowException

import actionrec
from tests.support.bundles import folder_of, scores_of
from tests.support.processes import Started, free_ports

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(trained):
    return actionrec.load("tiny", workspace=trained.workspace)


@pytest.fixture(scope="module")
def video(trained):
    return trained.data / "kick" / "kick_000.mp4"


@pytest.fixture(scope="module")
def post(trained, tmp_path_factory):
    """Posts to `mlflow models serve`, and returns the status and the answer."""
    (port,) = free_ports(1)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(route, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        try:
            with direct.open(
                urllib.request.Request(f"http://127.0.0.1:{port}/{route}", data, headers), timeout=90
            ) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def is_ready():
        with suppress(OSError):
            return request("ping")

    def post(body):
        status, text = request("invocations", body)
        return status, json.loads(text)

    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", "models:/tiny/1"]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    env = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{trained.workspace}/mlflow.db",
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
    }
    with Started(command, log=tmp_path_factory.mktemp("server") / "log", env=env) as server:
        server.wait_until(is_ready, "the server answered")
        yield post


def encoded(data):
    return base64.b64encode(data).decode()


def test_a_posted_video_gets_the_local_scores(post, model, video):
    data = encoded(video.read_bytes())
    rows = [{"video": data}, {"video": data, "stop_seconds": 1}, {"video": data, "timeline": True}]
    status, body = post({"dataframe_records": rows})
    assert status == 200, body
    expected = [model.predict(video), model.predict(video, stop_seconds=1), model.timeline(video)]
    for found, local in zip(body["predictions"], expected, strict=True):
        assert found.keys() == local.keys() - {"path"} and found["label"] == local["label"]
        np.testing.assert_allclose(scores_of(found, model), scores_of(local, model), atol=1e-5)


@pytest.mark.parametrize("form", ["inputs", "inputs_list", "instances", "dataframe_split"])
def test_every_form_of_request_works(form, post, model, video):
    data = base64.encodebytes(video.read_bytes()).decode()  # in lines, as the base64 command gives it
    status, body = post(
        {
            "inputs": {"inputs": {"video": data}},
            "inputs_list": {"inputs": [{"video": data}]},
            "instances": {"instances": [{"video": data}]},
            "dataframe_split": {"dataframe_split": {"columns": ["video"], "data": [[data]]}},
        }[form]
    )
    assert status == 200, body["message"][-300:]
    assert body["predictions"][0]["label"] == model.predict(video)["label"]


def test_a_bad_request_gets_a_4xx_with_the_cause(post, video):
    data = video.read_bytes()
    for row, cause in [
        ({"video": encoded(b"some text")}, "not a video"),
        ({"video": ""}, "empty"),
        ({"video": encoded(data[: len(data) // 2])}, "truncated"),
        ({"video": encoded(data), "at_seconds": -1}, "0 seconds or more"),
        ({"video": encoded(data), "at_seconds": 1, "timeline": True}, "Choose one"),
        ({"video": encoded(data), "fps": "fast"}, "fps"),
        ({"video": 3}, "video"),
        ({"movie": encoded(data)}, "missing inputs ['video']"),
    ]:
        status, body = post({"dataframe_records": [row]})
        assert status == 400 and cause in body["message"], body["message"][-300:]


def test_a_file_that_a_request_names_is_not_opened(post, tmp_path):
    # Opening a pipe for reading would wait for a writer, and the request would time out.
    os.mkfifo(pipe := tmp_path / "pipe.ts")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{pipe}\n#EXT-X-ENDLIST\n"
    texts = [str(pipe), pipe.as_uri(), playlist, f"ffconcat version 1.0\nfile '{pipe}'\n"]
    for value in [*texts, *(encoded(text.encode()) for text in texts)]:
        assert post({"dataframe_records": [{"video": value}]})[0] == 400


def test_the_pyfunc_takes_bytes_and_no_path(model, video):
    loaded, expected = mlflow.pyfunc.load_model(str(folder_of(model))), model.predict(video)
    del expected["path"]
    assert loaded.predict({"video": video.read_bytes()}) == [expected]
    assert loaded.predict({"video": [video.read_bytes()] * 2}) == [expected] * 2
    with pytest.raises(MlflowException, match="Paths and URLs are not opened"):
        loaded.predict({"video": str(video)})
