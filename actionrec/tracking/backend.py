"""Where MLflow keeps a workspace's runs: its own SQLite database, or MLFLOW_TRACKING_URI."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from actionrec.errors import ActionrecError
from actionrec.store import files

_SERVED = ("http:", "https:")
_CREDENTIALS = re.compile(r"(?<=://)(?P<user>[^:/@]*)(?::(?P<password>.*))?@")
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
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
        given = _given_uri()
        if remote and not given:
            raise ActionrecError(
                "A workspace on S3 cannot hold MLflow's database. "
                "Set MLFLOW_TRACKING_URI to an MLflow server."
            )
        if not (given or create or database.exists()):
            raise ActionrecError(
                f"There are no models in {workspace}. Train one, or choose another workspace with "
                "--workspace or ACTIONREC_WORKSPACE."
            )
        self.uri = given or f"sqlite:///{quote(str(database))}"
        if given and (remote or not database.exists()):
            self.client = _connect(self.uri)
            return
        database.parent.mkdir(parents=True, exist_ok=True)
        # Processes that open a new database together would race its migrations.
        with FileLock(f"{database}.lock"):
            self.client = _connect(self.uri) if given else MlflowClient(self.uri, self.uri)
            self._follow_move(database)

    def experiment(self, name: str) -> str:
        """The id of the experiment with this name, which is made if need be."""
        found = self.client.get_experiment_by_name(name)
        if found is None:
            served = self.uri.startswith(_SERVED)  # a server knows where its artifacts go
            try:
                return self.client.create_experiment(name, None if served else self._artifacts)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
                return self.experiment(name)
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


def _given_uri() -> str | None:
    """MLFLOW_TRACKING_URI. A server's credentials move to their own variables: MLflow quotes its URLs."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if uri and uri.startswith(_SERVED) and (found := _CREDENTIALS.search(uri)):
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(found["user"])
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(found["password"] or "")
        os.environ["MLFLOW_TRACKING_URI"] = uri = _CREDENTIALS.sub("", uri)
    return uri


def _connect(uri: str) -> MlflowClient:
    """A client that has had an answer. MLflow's own retries would take four minutes over a wrong address."""
    impatient = _RETRIES not in os.environ
    os.environ.setdefault(_RETRIES, "2")
    try:
        client = MlflowClient(uri, uri)
        client.get_experiment_by_name("Default")
        return client
    except Exception as error:  # each kind of store, and each database driver, has errors of its own
        reason = str(error).replace(uri, _shown(uri))
        if (found := _CREDENTIALS.search(uri)) and found["password"]:
            reason = reason.replace(found["password"], "***").replace(unquote(found["password"]), "***")
        raise ActionrecError(
            f"Cannot use MLflow at {_shown(uri)}. Check MLFLOW_TRACKING_URI, any credentials, and that the "
            f"server is running. {reason:.300}"
        ) from None
    finally:
        if impatient:
            del os.environ[_RETRIES]


def _shown(uri: str) -> str:
    return _CREDENTIALS.sub("", uri).partition("?")[0]
