"""A workspace, and the services that a command uses while it works in one."""

import os
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote

from actionrec.cluster.reach import check_nodes
from actionrec.cluster.session import Cluster
from actionrec.errors import ActionrecError
from actionrec.pipeline.console import say
from actionrec.store import files
from actionrec.tracking.shortcut import find_here

if TYPE_CHECKING:
    from actionrec.tracking.backend import Backend

Location = str | os.PathLike[str]
SQLITE = "sqlite:///"


class Workspace:
    """As a context, it stops the Ray that it started. Only one opened with `create` is written to."""

    def __init__(self, location: Location | None = None, *, create: bool = True) -> None:
        self.root = files.absolute(location or os.environ.get("ACTIONREC_WORKSPACE") or "actionrec-workspace")
        if os.path.isfile(self.root):
            raise ActionrecError(f"The workspace {self.root} is a file. Choose a folder.")
        self.create = create
        self.store = f"{self.root}/store"
        self.extractors = f"{self.store}/extractors"
        self.splits = f"{self.root}/splits"
        self.runs = f"{self.root}/runs"
        """A folder for each unfinished run, with its checkpoint."""
        self.reports = f"{self.root}/reports"
        self._shared: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "cluster" in vars(self):
            self.cluster.stop()

    @property
    def log_file(self) -> str:
        """Where the messages of Ray, MLflow and other libraries go."""
        if files.is_remote(self.root) or not (self.create or os.access(self.root, os.W_OK)):
            return os.path.join(tempfile.gettempdir(), f"actionrec-{os.getuid()}.log")
        os.makedirs(self.root, exist_ok=True)
        return f"{self.root}/actionrec.log"

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.log_file)

    def check_shared(self, *, data: Iterable[str] = (), database: bool = False) -> None:
        """Refuse a workspace, files of `data` or a SQLite `database` that the user's cluster cannot reach."""
        if not self.cluster.given:
            return
        on_disk = "on a disk that every node mounts at the same path."
        folders = {
            self.root: f"the workspace {self.root}. Put it on S3 (--workspace s3://BUCKET/PATH), or {on_disk}"
        }
        tracking = os.environ.get("MLFLOW_TRACKING_URI", "")
        if database and tracking.startswith(SQLITE):
            path = files.absolute(unquote(tracking.removeprefix(SQLITE)))
            folders[os.path.dirname(path)] = (
                f"the SQLite database {path}. Set MLFLOW_TRACKING_URI to an MLflow server, "
                f"or keep it {on_disk}"
            )
        inputs = {path: f"{path}. Put DATA on S3 (s3://BUCKET/PATH), or {on_disk}" for path in data}
        if self._shared >= {*folders, *inputs}:
            return
        self.cluster.start()
        working = [node.id for node in self.cluster.nodes() if node.cpus or node.gpus]
        if not working:
            say("Waiting for the cluster's first worker node.")
        # A new file is the proof, since a node may have a folder of its own at the same path.
        markers = {f"{folder}/.probe-{uuid.uuid4().hex}": advice for folder, advice in folders.items()}
        with ExitStack() as cleanup:
            for marker in markers:
                files.write_bytes(marker, b"")
                cleanup.callback(files.delete, marker)
            check_nodes(working, markers | inputs)
        self._shared |= {*folders, *inputs}

    @cached_property
    def tracking(self) -> "Backend":
        from actionrec.tracking.backend import Backend

        return Backend(self.root, create=self.create)

    def find_model(self, model: Location) -> tuple[str, Path]:
        """The exact URI of a model, and the local folder of its bundle."""
        model = os.fspath(model)
        if not os.path.isfile(f"{model}/MLmodel") and (found := find_here(self.root, model)):
            return found
        from actionrec.tracking import registry

        if registry.is_registered_name(model):
            version = registry.find_version(self.tracking, model)
            return version.uri, registry.fetch_bundle(self.tracking, version)
        tracked = model.startswith(("runs:", "models:", "mlflow-artifacts:"))
        return model, registry.fetch_bundle(self.tracking if tracked else None, model)
