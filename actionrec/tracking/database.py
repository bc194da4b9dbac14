"""All that reads or writes a workspace's own MLflow database without MLflow."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from actionrec.errors import ActionrecError
from actionrec.fs import files

BUNDLE = "bundle"
"""The name of our artifact within an MLflow model."""
LOCATION = "mlflow.location"
"""A file beside the database, with the URI that the database has for the workspace's artifacts."""
_NAME_OR_VERSION = re.compile(r"(?:models:/)?(?P<name>\w[\w.\-]*)(?:/(?P<version>\d{1,9}))?")
_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_QUERY = """
    SELECT version, storage_location FROM model_versions
    WHERE name = :name AND current_stage != 'Deleted_Internal' AND version = coalesce(
        :version,
        (SELECT version FROM registered_model_aliases WHERE name = :name AND alias = 'champion'),
        version
    )
    ORDER BY version DESC LIMIT 1
"""


def find_here(workspace: str, model: str) -> tuple[str, Path] | None:
    """The exact URI and the bundle that the registry would give, or None if it must be asked.

    Importing MLflow to ask it would take longer than a prediction.
    """
    match, database = _NAME_OR_VERSION.fullmatch(model), Path(workspace, "mlflow.db")
    if not match or os.environ.get("MLFLOW_TRACKING_URI") or not database.is_file():
        return None
    number = match["version"] and int(match["version"])
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            found = connection.execute(_QUERY, {"name": match["name"], "version": number}).fetchone()
        # After a move or a copy, the database names the old place until a command that may write opens it.
        recorded = database.with_name(LOCATION).read_text() + "/"
    except (sqlite3.Error, OSError):  # such as another MLflow's schema
        return None
    if not found or not (found[1] or "").startswith(recorded):
        return None
    bundle = Path(workspace, "artifacts", unquote(found[1].removeprefix(recorded)), "artifacts", BUNDLE)
    return (f"models:/{match['name']}/{found[0]}", bundle) if bundle.is_dir() else None


def is_complete(database: Path) -> bool:
    """False if the database is missing or its creation was cut short. Raises if it has been damaged since."""
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            # MLflow adds its default experiment after the last of its tables.
            if "experiments" in tables and connection.execute("SELECT 1 FROM experiments").fetchone():
                return True
        if not database.with_name(LOCATION).exists():  # no command has ever opened it
            return False
        reason = "it is empty"
    except sqlite3.OperationalError:  # busy or not readable, which MLflow waits for or reports
        return True
    except sqlite3.DatabaseError as error:
        reason = str(error)
    raise ActionrecError(
        f"MLflow's database {database} is damaged ({reason}). Restore it from a copy, or delete it to start "
        "an empty list of runs and models. The store and the splits are kept, and each model can still be "
        f"used by its folder, {database.parent}/artifacts/RUN/artifacts/model."
    )


def follow_move(database: Path, *, artifacts: str) -> None:
    """MLflow records absolute artifact paths, so a moved workspace needs them rewritten."""
    marker = database.with_name(LOCATION)
    old = marker.read_text() if marker.exists() else None
    if old == artifacts:
        return
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, column in _ARTIFACT_COLUMNS if old else ():
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": artifacts},
            )
    files.write_bytes(str(marker), artifacts.encode())
