"""Starts or joins Ray when it is first needed, with no traffic to anywhere else."""

import json
import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from actionrec.cluster.signals import keeping_handlers
from actionrec.errors import ActionrecError

RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or Ray uploads the working directory under `uv run`
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this keeps Linux on loopback too
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
LOCAL_SCRATCH = "ACTIONREC_RAY_SCRATCH"
"""Names a folder that every worker can reach, while a Ray that we started on this machine runs."""
# KubeRay and `ray up` put this label on every node that they manage.
_NODE_GROUP = "ray.io/node-group"


class Node(NamedTuple):
    id: str
    cpus: float
    gpus: float


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def private_home() -> Iterator[str]:
    """A folder to use as HOME while starting a Ray head.

    Ray's dashboard asks the Azure, GCP and AWS metadata addresses which cloud it is on, even with usage
    statistics off, unless it finds this file in its home.
    """
    with tempfile.TemporaryDirectory(prefix="actionrec-ray-", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


class Cluster:
    def __init__(self, log_file: str) -> None:
        self.log_file = log_file
        self._exit = ExitStack()
        self._running_already = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.given = self._running_already or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")
        """Whether the user provides the cluster, rather than our starting one on this machine."""
        self.started = False

    def start(self, *, dashboard: bool = False) -> None:
        """Make Ray ready. Tune needs the `dashboard` to free the CPUs of a stopped multi-worker trial."""
        if self.started:
            return
        self._exit.enter_context(environment(RAY_SETTINGS | ({} if self.given else LOOPBACK_ONLY)))
        import ray  # noqa: F401  (it reads those settings, and sets up its logger)

        self.quieten()
        if self._running_already:
            self._hush_workers()
        else:
            self._exit.enter_context(keeping_handlers())
            if self.given:
                self._join()
            else:
                self._start_here(dashboard=dashboard)
        self.started = True

    def stop(self) -> None:
        """Stop what `start` started. A Ray that the user started keeps running."""
        self._exit.close()
        self.started = False

    def nodes(self) -> list[Node]:
        import ray

        alive = [node for node in ray.nodes() if node["Alive"]]
        return [Node(n["NodeID"], n["Resources"].get("CPU", 0), n["Resources"].get("GPU", 0)) for n in alive]

    @property
    def can_grow(self) -> bool:
        """Whether to wait for nodes that are not there yet, rather than refuse the work."""
        import ray

        managed = any(node["Labels"].get(_NODE_GROUP) for node in ray.nodes() if node["Alive"])
        return self.given and (managed or not any(node.cpus for node in self.nodes()))

    def quieten(self) -> None:
        """Until `stop`, send the messages of the Ray libraries imported so far to the log file."""
        handler = logging.FileHandler(self.log_file, delay=True)
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
        self._exit.callback(handler.close)
        for name in sys.modules.keys() & {"ray", "ray.data", "ray.train", "ray.tune"}:
            logger = logging.getLogger(name)
            self._exit.callback(setattr, logger, "propagate", logger.propagate)
            self._exit.callback(setattr, logger, "handlers", logger.handlers)
            logger.handlers, logger.propagate = [handler], False

    def _hush_workers(self) -> None:
        """By default the user's Ray echoes all that Ray Train's actors print. Ray's own log files keep it."""
        from ray._private import worker

        self._exit.callback(setattr, worker, "_worker_logs_enabled", worker._worker_logs_enabled)
        worker._worker_logs_enabled = False

    def _join(self) -> None:
        import ray

        if "://" in os.environ["RAY_ADDRESS"]:
            raise ActionrecError(
                "RAY_ADDRESS is a URL, but Ray Data and Ray Train need the driver on a node of the cluster. "
                "Use `ray job submit -- actionrec ...`, or run on the head with RAY_ADDRESS=auto."
            )
        # Ray refuses a variable that both a submitted job and its driver set.
        job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
        taken = (job.get("runtime_env") or {}).get("env_vars") or {}
        settings = {name: value for name, value in RAY_SETTINGS.items() if name not in taken}
        self._exit.callback(ray.shutdown)
        try:
            ray.init(log_to_driver=False, configure_logging=False, runtime_env={"env_vars": settings})
        except ConnectionError as error:
            raise ActionrecError(
                f"Cannot reach the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}. "
                "Start it, or unset RAY_ADDRESS to work on this machine."
            ) from error

    def _start_here(self, *, dashboard: bool) -> None:
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        # Ray read its loopback setting when it was imported, which the user's program may have done.
        self._exit.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
        # Workers would look for the token's file in the wrong home. Ray keeps one token for the life of a
        # process, so one that it has, or that the user's own Ray would take, comes before a new one.
        tokens = AuthenticationTokenLoader.instance()
        if tokens.has_token(ignore_auth_mode=True):
            token = tokens.get_raw_token(ignore_auth_mode=True)
            self._exit.enter_context(environment({"RAY_AUTH_TOKEN": token}))
        else:
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        real_home, home = str(Path.home()), self._exit.enter_context(private_home())
        self._exit.enter_context(environment({LOCAL_SCRATCH: home}))
        self._exit.callback(ray.shutdown)  # before its home goes
        with environment({"HOME": home}), _explaining_slow_start():
            ray.init(
                address="local",
                num_cpus=local_cpus(),
                include_dashboard=dashboard,
                log_to_driver=False,
                configure_logging=False,
                runtime_env={"env_vars": {"HOME": real_home}},
            )


@contextmanager
def _explaining_slow_start() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises the base class, after a wait that cannot be changed
        if "timed out during startup" not in str(error):
            raise
        raise ActionrecError(
            "Ray did not start within 30 s, which happens on an overloaded machine. Run the command again, "
            "or do without Ray: ingest.engine=local train.workers=1."
        ) from error


def local_cpus() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()
