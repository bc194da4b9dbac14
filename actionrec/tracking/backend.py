"""Where MLflow keeps a workspace's runs: its own SQLite database, or MLFLOW_TRACKING_URI."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from actionrec.environment import own_environment
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.tracking.database import follow_move, is_complete

MISSING, EXISTING = "RESOURCE_DOES_NOT_EXIST", "RESOURCE_ALREADY_EXISTS"
_SERVED = ("http:", "https:")
_CREDENTIALS = re.compile(r"(?<=://)(?P<user>[^:/@]*)(?::(?P<password>.*))?@")
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"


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
            raise no_models(workspace)
        self.place = _shown(given) if given else workspace
        """For messages."""
        self.uri = given or f"sqlite:///{quote(str(database))}"
        is_own = not given or unquote(given) == f"sqlite:///{database}"
        self.name = database.name if is_own else self.place
        """The same wherever the workspace moves."""
        if given and (remote or not database.exists()):
            self.client = _connect(self.uri)
            return
        database.parent.mkdir(parents=True, exist_ok=True)
        writable = os.access(workspace, os.W_OK)
        # Processes that open a new database together would race its migrations.
        with FileLock(f"{database}.lock") if writable else nullcontext():
            if is_own and not is_complete(database):
                if not writable:
                    raise no_models(workspace)
                _create(database)
            self.client = _connect(self.uri) if given else MlflowClient(self.uri, self.uri)
            if writable:
                follow_move(database, artifacts=self._artifacts)

    def experiment(self, name: str) -> str:
        """The id of the experiment with this name, which is made if need be."""
        found = self.client.get_experiment_by_name(name)
        if found is None:
            served = self.uri.startswith(_SERVED)  # a server knows where its artifacts go
            with allowing(EXISTING):
                return self.client.create_experiment(name, None if served else self._artifacts)
            return self.experiment(name)
        if found.lifecycle_stage != "active":
            self.client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def find_run(self, run_id: str) -> Run | None:
        """A deleted run is found until MLflow collects it."""
        with allowing(MISSING):
            return self.client.get_run(run_id) if run_id else None
        return None

    def files_of(self, run_id: str) -> ArtifactRepository:
        """The client's own methods would go on using a run's first place after its workspace has moved."""
        return get_artifact_repository(self.client.get_run(run_id).info.artifact_uri, tracking_uri=self.uri)


def _create(database: Path) -> None:
    """Built elsewhere and published whole, since MLflow cannot go on from half of its migrations."""
    with tempfile.TemporaryDirectory(prefix="actionrec-mlflow-") as folder:
        draft = Path(folder, database.name)
        uri = f"sqlite:///{quote(str(draft))}"
        try:
            MlflowClient(uri, uri)
        except Exception as error:  # the errors of MLflow, Alembic and SQLAlchemy share no base
            raise ActionrecError(
                f"Cannot create MLflow's database in {folder}: {str(error).splitlines()[0]:.300}. "
                "Make room on that disk, or set TMPDIR to another, and run the command again."
            ) from error
        files.delete(f"{database}-journal")  # SQLite would apply an earlier database's journal to this one
        files.write_bytes(str(database), draft.read_bytes())


def no_models(place: str) -> ActionrecError:
    return ActionrecError(
        f"There are no models in {place}. Train one, or choose another workspace with "
        "--workspace or ACTIONREC_WORKSPACE."
    )


@contextmanager
def allowing(error_code: str) -> Iterator[None]:
    """Like `suppress`, for one of MLflow's error codes."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


@contextmanager
def explaining_failures() -> Iterator[None]:
    """A server may go away, or a database be locked or read-only, at any call."""
    try:
        yield
    except MlflowException as error:
        reason = _without_password(" ".join(str(error).split()), os.environ.get("MLFLOW_TRACKING_URI", ""))
        raise ActionrecError(
            f"MLflow failed ({error.error_code}): {reason:.300} Check MLFLOW_TRACKING_URI, or that the "
            "workspace's mlflow.db can be written, and run the command again."
        ) from None


def pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """All the results of one of the client's searches, which give as few as 100 at a time."""
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


def _given_uri() -> str | None:
    """MLFLOW_TRACKING_URI. A server's credentials move to their own variables: MLflow quotes its URLs."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if uri and uri.startswith(_SERVED) and (found := _CREDENTIALS.search(uri)):
        uri = _CREDENTIALS.sub("", uri)
        own_environment.set(
            MLFLOW_TRACKING_USERNAME=unquote(found["user"]),
            MLFLOW_TRACKING_PASSWORD=unquote(found["password"] or ""),
            MLFLOW_TRACKING_URI=uri,
        )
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
        raise ActionrecError(
            f"Cannot use MLflow at {_shown(uri)}. Check MLFLOW_TRACKING_URI, any credentials, and that the "
            f"server is running. {_without_password(str(error), uri):.300}"
        ) from None
    finally:
        if impatient:
            del os.environ[_RETRIES]


def _without_password(text: str, uri: str) -> str:
    text = text.replace(uri, _shown(uri))
    if (found := _CREDENTIALS.search(uri)) and found["password"]:
        return text.replace(found["password"], "***").replace(unquote(found["password"]), "***")
    return text


def _shown(uri: str) -> str:
    return _CREDENTIALS.sub("", uri).partition("?")[0]
