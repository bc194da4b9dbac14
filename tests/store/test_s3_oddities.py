"""What Amazon's S3 does and the test server cannot: archives, keys with //, and TLS."""

import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from actionrec.datasets import read_dataset
from actionrec.fs import files
from actionrec.recipe.data import DataSettings

KEYS = ("clips/a//odd.mp4", "clips/a/cold.mp4", "clips/b/warm.mp4")
CONTENT = bytes(100_000)
ARCHIVED = (
    b"<Error><Code>InvalidObjectState</Code>"
    b"<Message>The operation is not valid for the object's storage class</Message></Error>"
)


class Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def begin(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()

    def do_HEAD(self):
        key = unquote(self.path).removeprefix("/bucket").lstrip("/")
        self.begin(200 if key in ("", *KEYS) else 404, len(CONTENT))

    def do_GET(self):
        status, body = (403, ARCHIVED) if "cold" in self.path else (200, CONTENT)
        if "list-type" in parse_qs(urlsplit(self.path).query):
            keys = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in KEYS)
            body = f"<ListBucketResult><KeyCount>{len(KEYS)}</KeyCount>{keys}</ListBucketResult>".encode()
        self.begin(status, len(body))
        if self.server.faults:
            self.server.faults -= 1
            os.write(self.connection.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))  # a garbled record
            self.close_connection = True
        else:
            self.wfile.write(body)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """On loopback, with a certificate that only AWS_CA_BUNDLE vouches for."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.socket, server.faults = context.wrap_socket(server.socket, server_side=True), 0
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        monkeypatch.setattr("actionrec.fs.s3._answered", False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_key_with_an_empty_part_is_skipped_by_name(server):
    dataset = read_dataset("s3://bucket/clips", DataSettings())
    assert [clip.path for clip in dataset.clips] == [f"s3://bucket/{key}" for key in KEYS[1:]]
    assert "a//odd.mp4" in dataset.notes[0]


def test_an_archived_object_is_an_unreadable_file(server):
    with pytest.raises(PermissionError, match=r"cold\.mp4 is archived"):
        files.read_bytes("s3://bucket/clips/a/cold.mp4")
    with pytest.raises(PermissionError):  # Arrow does not pass the reason on
        files.open_file("s3://bucket/clips/a/cold.mp4").read()


def test_a_tls_fault_in_a_download_is_retried(server):
    server.faults = 1
    assert files.read_bytes("s3://bucket/clips/b/warm.mp4") == CONTENT
    assert server.faults == 0
