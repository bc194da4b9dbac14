"""Finds a model in a workspace's own database. Importing MLflow for that would outlast a prediction."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

BUNDLE = "bundle"
"""The name of our artifact within an MLflow model."""
_NAME_OR_VERSION = re.compile(r"(?:models:/)?(?P<name>\w[\w.\-]*)(?:/(?P<version>\d{1,9}))?")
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
    """The exact URI and the bundle that the registry would give, or None if it must be asked."""
    match, database = _NAME_OR_VERSION.fullmatch(model), Path(workspace, "mlflow.db")
    if not match or os.environ.get("MLFLOW_TRACKING_URI") or not database.is_file():
        return None
    number = match["version"] and int(match["version"])
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            found = connection.execute(_QUERY, {"name": match["name"], "version": number}).fetchone()
    except sqlite3.Error:  # such as another MLflow's schema
        return None
    # Just after a move or a copy, the database still names the old place.
    if not found or not (found[1] or "").startswith(Path(workspace).as_uri() + "/"):
        return None
    bundle = Path(unquote(found[1].removeprefix("file://")), "artifacts", BUNDLE)
    return (f"models:/{match['name']}/{found[0]}", bundle) if bundle.is_dir() else None
