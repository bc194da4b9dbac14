"""Where MLflow keeps a workspace's runs: its own SQLite database, or MLFLOW_TRACKING_URI."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock
from mlflow import MlflowClient

from actionrec.errors import ActionrecError
from actionrec.store import files

_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class Backend:
    def __init__(self, workspace: str, *, create: bool) -> None:
        remote = files.is_remote(workspace)
        self._artifacts = f"{workspace}/artifacts" if remote else Path(workspace, "artifacts").as_uri()
        database = Path(workspace, "mlflow.db")
        given = os.environ.get("MLFLOW_TRACKING_URI")
        if remote and not given:
            raise ActionrecError(
                "A workspace on S3 cannot hold MLflow's database. Set MLFLOW_TRACKING_URI to an MLflow server."
            )
        if not (given or create or database.exists()):
            raise ActionrecError(
                f"There are no models in {workspace}. Train one, or choose another workspace with "
                "--workspace or ACTIONREC_WORKSPACE."
            )
        self.uri = given or f"sqlite:///{quote(str(database))}"
        if given and (remote or not database.exists()):
            self.client = MlflowClient(self.uri, self.uri)
            return
        database.parent.mkdir(parents=True, exist_ok=True)
        # Processes that open a new database together would race its migrations.
        with FileLock(f"{database}.lock"):
            self.client = MlflowClient(self.uri, self.uri)
            self._follow_move(database)

    def experiment(self, name: str) -> str:
        """The id of the experiment with this name, which is made if need be."""
        found = self.client.get_experiment_by_name(name)
        if found is None:
            served = self.uri.startswith(("http:", "https:"))  # a server knows where its artifacts go
            return self.client.create_experiment(name, None if served else self._artifacts)
        if found.lifecycle_stage != "active":
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _follow_move(self, database: Path) -> None:
        """MLflow records absolute artifact paths, so a moved workspace needs them rewritten."""
        marker = database.with_name("mlflow.location")
        old, new = marker.read_text() if marker.exists() else None, self._artifacts
        if old == new:
            return
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in _ARTIFACT_COLUMNS if old else ():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": new},
                )
        files.write_bytes(str(marker), new.encode())
