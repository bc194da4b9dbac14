"""Local files, and S3's rarer answers from a scripted server on loopback."""

import errno
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from actionrec.errors import ActionrecError
from actionrec.fs import files, s3


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.headers)
        status, code = self.server.answers.pop(0) if self.server.answers else (200, "")
        body = f"<Error><Code>{code}</Code></Error>".encode() if code else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_HEAD = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def listening():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(listening, monkeypatch):
    listening.answers, listening.requests = [], []
    monkeypatch.setenv("AWS_ENDPOINT_URL", listening.url)
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    return listening


@pytest.mark.parametrize(
    "answer", [(409, "ConditionalRequestConflict"), (503, "SlowDown"), (400, "RequestTimeout")]
)
def test_a_passing_refusal_is_retried(server, answer):
    server.answers = [answer]
    assert files.write_bytes("s3://bucket/file", b"content", replace=False)
    assert [request["If-None-Match"] for request in server.requests] == ["*", "*"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [((501, "NotImplemented"), "conditional writes"), ((403, "RequestTimeTooSkewed"), "Skewed.*clock")],
)
def test_a_lasting_refusal_is_explained_at_once(server, answer, message):
    server.answers = [answer]
    with pytest.raises(s3.StorageError, match=message):
        files.write_bytes("s3://bucket/file", b"content", replace=False)
    assert len(server.requests) == 1


def test_both_clients_sign_for_the_region_that_is_set(server):
    files.write_bytes("s3://bucket/file", b"content")
    files.stat("s3://bucket/file")
    assert ["/eu-north-1/s3/" in request["Authorization"] for request in server.requests] == [True, True]


def test_arrow_is_sent_to_a_profiles_endpoint(monkeypatch, tmp_path):
    """It makes no request, which might go to Amazon if this failed."""
    (tmp_path / "config").write_text("[profile own]\nendpoint_url = http://127.0.0.1:9\n")
    for name in (*s3.ENDPOINTS, "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "own")
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    assert s3._server(s3._settings()) == "?endpoint_override=http%3A%2F%2F127.0.0.1%3A9&region=us-east-1"


@pytest.mark.parametrize("setting", [("AWS_PROFILE", "absent"), ("AWS_ENDPOINT_URL", "127.0.0.1:9")])
@pytest.mark.parametrize("call", [files.stat, lambda uri: files.write_bytes(uri, b"")])
def test_a_wrong_setting_is_named(monkeypatch, setting, call):
    monkeypatch.setenv(*setting)
    with pytest.raises(s3.StorageError, match=f"^S3 is not set up.*{setting[1]}"):
        call("s3://bucket/file")


@pytest.mark.parametrize("location", ["gs://bucket/work", "https://host/a.mp4?key=dummy", Path("s3://b/c")])
def test_another_kind_of_url_does_not_become_a_local_folder(location):
    with pytest.raises(ActionrecError, match="only local paths and s3://") as raised:
        files.absolute(location)
    assert "dummy" not in str(raised.value)


def test_a_disk_without_hard_links_can_hold_a_store(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    uri = f"{tmp_path}/file"
    assert files.write_bytes(uri, b"first", replace=False)
    assert not files.write_bytes(uri, b"second", replace=False)
    assert (os.listdir(tmp_path), files.read_bytes(uri)) == (["file"], b"first")
