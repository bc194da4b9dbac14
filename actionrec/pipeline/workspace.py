"""A workspace, and the services that a command uses while it works in one."""

import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from actionrec.cluster.session import Cluster
from actionrec.errors import ActionrecError
from actionrec.store import files

if TYPE_CHECKING:
    from actionrec.tracking.backend import Backend

Location = str | os.PathLike[str]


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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "cluster" in vars(self):
            self.cluster.stop()

    @property
    def log_file(self) -> str:
        """Where the messages of Ray, MLflow and other libraries go."""
        if files.is_remote(self.root) or not (self.create or os.path.isdir(self.root)):
            return os.path.join(tempfile.gettempdir(), f"actionrec-{os.getuid()}.log")
        os.makedirs(self.root, exist_ok=True)
        return f"{self.root}/actionrec.log"

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.log_file)

    @cached_property
    def tracking(self) -> "Backend":
        from actionrec.tracking.backend import Backend

        return Backend(self.root, create=self.create)

    def find_model(self, model: Location) -> tuple[str, Path]:
        """The exact URI of a model, and the local folder of its bundle."""
        from actionrec.tracking import registry

        model = os.fspath(model)
        if registry.is_registered_name(model):
            version = registry.find_version(self.tracking, model)
            return version.uri, registry.fetch_bundle(self.tracking, version)
        tracked = model.startswith(("runs:", "models:", "mlflow-artifacts:"))
        return model, registry.fetch_bundle(self.tracking if tracked else None, model)
