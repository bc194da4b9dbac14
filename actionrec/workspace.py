"""A workspace, and the services that a command uses while it works in one."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote

from actionrec.cluster.reach import check_nodes
from actionrec.cluster.session import Cluster
from actionrec.console import say
from actionrec.environment import errors_only
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.tracking.database import find_here

if TYPE_CHECKING:
    from actionrec.tracking.backend import Backend

Location = str | os.PathLike[str]
SQLITE = "sqlite:///"
SCRATCH_KINDS = ("predicting", "scoring")


def why_unwritable(uri: str) -> str | None:
    """What stands in the way of writing in a local folder, which need not exist yet."""
    if files.is_remote(uri):
        return None
    nearest = next(each for each in (Path(uri), *Path(uri).parents) if os.path.exists(each))
    if not nearest.is_dir():
        return f"{nearest} is a file"
    return None if os.access(nearest, os.W_OK | os.X_OK) else f"you may not write in {nearest}"


class Workspace:
    """As a context, it stops the Ray that it started, hushes MLflow and explains its failures.

    Only one opened with `create` may be new.
    """

    def __init__(self, location: Location | None = None, *, create: bool = True) -> None:
        self.root = files.absolute(location or os.environ.get("ACTIONREC_WORKSPACE") or "actionrec-workspace")
        if os.path.isfile(self.root):
            raise ActionrecError(f"The workspace {self.root} is a file. Choose a folder.")
        if create:
            self.check_writable()
        self.create = create
        self.store = f"{self.root}/store"
        self.extractors = f"{self.store}/extractors"
        self.splits = f"{self.root}/splits"
        self.runs = f"{self.root}/runs"
        """A folder for each unfinished run, with its checkpoint."""
        self.reports = f"{self.root}/reports"
        self.predictions = f"{self.root}/predictions"
        self.trackers = f"{self.root}/trackers"
        """A file for each MLflow that has runs of this workspace, holding its name."""
        self._shared: set[str] = set()
        self._exit: ExitStack | None = None

    def __enter__(self) -> Self:
        self._exit = ExitStack()
        return self

    def __exit__(self, *error: Any) -> None:
        assert self._exit is not None
        if "cluster" in vars(self):
            self._exit.callback(self.cluster.stop)
        self._exit.__exit__(*error)

    def check_writable(self) -> None:
        if blocker := why_unwritable(self.root):
            raise ActionrecError(
                f"The workspace {self.root} cannot be written, because {blocker}. "
                "Choose another with --workspace or ACTIONREC_WORKSPACE."
            )

    @contextmanager
    def scratch(self, kind: str) -> Iterator[str]:
        """A folder that workers can reach. One that a kill leaves behind goes with `inspect --clean`."""
        assert kind in SCRATCH_KINDS
        folder = f"{self.runs}/{kind}-{uuid.uuid4().hex}"
        try:
            yield folder
        finally:
            files.delete(folder)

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
        from actionrec.tracking.backend import Backend, explaining_failures

        if self._exit is not None:
            for name in ("mlflow", "alembic"):
                self._exit.enter_context(errors_only(name))
            self._exit.enter_context(explaining_failures())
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
