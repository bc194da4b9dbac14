"""Real services on loopback: SeaweedFS as S3, an MLflow server, and a Ray cluster of several nodes.

Run their tests through `tests/support/loopback.sh`, which cuts off every other address.
"""

import os
import secrets
import shutil
import socket
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from actionrec.cluster.session import LOOPBACK_ONLY, RAY_SETTINGS, private_home
from tests.support.processes import Started, free_ports
from tests.support.proxy import Proxy

KEY, SECRET = "dummykey", "dummysecret"
NO_SEAWEEDFS = (
    "SeaweedFS is not on PATH: micromamba create -p .tools -c conda-forge seaweedfs, and add .tools/bin"
)


def aws_settings(url):
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class S3:
    """`env` leads through `proxy`. `client` goes straight to the server."""

    def __init__(self, port, proxy):
        self.proxy, self.env = proxy, aws_settings(proxy.url)
        self.direct_env = aws_settings(f"http://127.0.0.1:{port}")
        patient = Config(retries={"total_max_attempts": 6})  # SeaweedFS answers 500 while it adds volumes
        self.client = boto3.Session(KEY, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=f"http://127.0.0.1:{port}", config=patient
        )

    def is_ready(self):
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="tests")
            return self.client.put_object(Bucket="tests", Key="ready", Body=b"ready" * 1000)

    def new_folder(self):
        return f"s3://tests/{uuid.uuid4().hex[:8]}"

    def upload(self, folder, uri):
        def put(path):
            key = f"{uri.removeprefix('s3://tests/')}/{path.relative_to(folder)}"
            self.client.put_object(Bucket="tests", Key=key, Body=path.read_bytes())

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put, filter(Path.is_file, Path(folder).rglob("*"))))
        return uri


@contextmanager
def seaweedfs():
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    with tempfile.TemporaryDirectory(prefix="weed-") as folder, Proxy(ports[0]) as proxy:
        command = [
            *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
            *("-s3.port.iceberg=0", f"-s3.localSocket={folder}/s3", f"-filer.localSocket={folder}/filer"),
            *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
        ]
        s3 = S3(ports[0], proxy)
        with Started(command, log=f"{folder}/weed", env=s3.direct_env) as server:
            server.wait_until(s3.is_ready, "SeaweedFS answered")
            yield s3


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True


@contextmanager
def mlflow_server(s3):
    """Yields the address of a server that keeps its artifacts on S3."""
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="mlflow-") as folder:
        command = [
            *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"),
            f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
            f"--artifacts-destination={s3.new_folder()}",
        ]
        quiet = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        with Started(command, log=f"{folder}/server", env=s3.direct_env | quiet) as server:
            server.wait_until(lambda: _listens(port), "MLflow answered")
            yield f"http://127.0.0.1:{port}"


class RayCluster(ExitStack):
    """Nodes with a session and a cache each. `env` is what a driver needs to join."""

    def __init__(self, env):
        super().__init__()
        # Ray's sockets live here, so the path must be short.
        scratch = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        self.folder = Path(self.enter_context(scratch))
        self._home = self.enter_context(private_home())  # or the head would query cloud metadata addresses
        (self._port,) = free_ports(1)
        self.env = env | RAY_SETTINGS | LOOPBACK_ONLY
        self.env |= {
            "RAY_ADDRESS": f"127.0.0.1:{self._port}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": str(self.folder),
            "ACTIONREC_CACHE": f"{self.folder}/driver",
        }
        self.nodes = []

    def add_node(self, *, cpus, gpus=0, env=None):
        """The first is the head."""
        name = f"{self.folder}/node{len(self.nodes)}"
        role = "worker" if self.nodes else "head"
        command = [sys.executable, "-P", Path(__file__).with_name("ray_node.py"), role, cpus, gpus]
        own = {
            "HOME": self._home,
            "ACTIONREC_CACHE": name,
            "RAY_health_check_period_ms": "1000",  # so that a dead node is noticed in seconds
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        node = self.enter_context(Started(command, log=name, env=self.env | own | (env or {})))
        self.nodes.append(node)
        node.wait_until(lambda: "started" in node.stdout, "Ray started")
        return node


@pytest.fixture(scope="session")
def s3_server():
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("ACTIONREC_REQUIRE_SERVICES") == "1" else pytest.skip)(NO_SEAWEEDFS)
    with seaweedfs() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """The server, with this process set up to use it and an empty cache."""
    for name, value in (s3_server.env | {"ACTIONREC_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    s3_server.proxy.delay_seconds = 0
    s3_server.proxy.requests.clear()
    return s3_server


@pytest.fixture(scope="session")
def mlflow_uri(s3_server):
    with mlflow_server(s3_server) as uri:
        yield uri


@pytest.fixture(scope="module")
def ray_cluster(s3_server):
    """Three nodes: a head with two CPUs, and two nodes with a CPU and a logical GPU each."""
    with RayCluster(s3_server.env) as cluster:
        cluster.add_node(cpus=2)
        for _ in range(2):
            cluster.add_node(cpus=1, gpus=1)
        yield cluster
