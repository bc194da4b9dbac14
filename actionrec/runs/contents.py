"""What a workspace holds, and whether its store is sound."""

import os
import posixpath
from collections import defaultdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple, cast

from actionrec.console import progress_bar
from actionrec.fs import files
from actionrec.fs.formats import check_format
from actionrec.results import FolderSummary, InspectResult, ModelSummary, StoredReject, TableSummary
from actionrec.store.survey import Damage, StoredTable, Survey, check_shards
from actionrec.store.table import FORMAT_VERSION
from actionrec.workspace import SCRATCH_KINDS, Workspace

if TYPE_CHECKING:
    from actionrec.tracking.backend import Backend


class WorkFolder(NamedTuple):
    uri: str
    size: int
    modified_ns: int

    @property
    def summary(self) -> FolderSummary:
        return {"path": self.uri, "bytes": self.size, "last_written": _time(self.modified_ns)}

    @property
    def is_scratch(self) -> bool:
        return posixpath.basename(self.uri).partition("-")[0] in SCRATCH_KINDS


def describe_workspace(space: Workspace, found: Survey) -> tuple[InspectResult, "Backend | None"]:
    runs, predictions = list_folders(space.runs), list_folders(space.predictions)
    has_database = bool(files.stat(f"{space.root}/mlflow.db"))
    empty = not (found.files or has_database or runs or predictions)
    result: InspectResult = {
        "workspace": space.root,
        "empty": empty,
        "bytes": sum(file.size for file in found.files),
        "tables": [_describe_table(table) for table in found.tables],
        "rejected": cast(list[StoredReject], found.rejects()),
        "models": [],
        "unfinished_runs": [
            {"run_id": files.read_bytes(marker).decode(), "status": "UNKNOWN", **folder.summary}
            for folder in runs
            if files.stat(marker := f"{folder.uri}/run_id")
        ],
        "predictions": [folder.summary for folder in predictions],
        "scratch": [folder.summary for folder in runs if folder.is_scratch],
    }
    # Asking for MLflow where there is none would create it.
    if not (has_database or (not empty and os.environ.get("MLFLOW_TRACKING_URI"))):
        return result, None
    backend = space.tracking
    from actionrec.tracking import usage

    result["models"] = cast(list[ModelSummary], usage.list_models(backend))
    for run in result["unfinished_runs"]:
        run["status"] = usage.run_status(backend, run["run_id"])
    return result, backend


def _describe_table(table: StoredTable) -> TableSummary:
    return {
        "name": table.name,
        "path": table.uri,
        "format_version": table.about.get("format_version"),
        "algorithm_version": table.about.get("algorithm_version"),
        "decoder": table.about.get("decoder"),
        "settings": table.about.get("settings"),
        "sources": sum(any(run.rows for run in runs) for runs in table.index.runs.values()),
        "rows": table.rows,
        "shards": len(table.shards),
        "bytes": table.size,
        "last_used": _time(table.used_ns),
    }


def _time(modified_ns: int) -> str:
    return datetime.fromtimestamp(modified_ns // 10**9, UTC).isoformat()


def list_folders(parent: str) -> list[WorkFolder]:
    within = defaultdict(list)
    for file in files.list_files(parent):
        name, slash, _ = file.uri.removeprefix(f"{parent}/").partition("/")
        if slash:
            within[f"{parent}/{name}"].append(file)
    return [
        WorkFolder(uri, sum(file.size for file in its), max(file.modified_ns for file in its))
        for uri, its in within.items()
    ]


def find_damage(found: Survey) -> list[Damage]:
    damaged = list(found.damaged)
    for table in found.tables:
        check_format(
            table.about.get("format_version", 0), known=FORMAT_VERSION, what=f"The table {table.uri}"
        )
    for table in found.tables:
        with progress_bar(f"Verifying {table.name}", total=len(table.shards)) as advance:
            for damage in check_shards(table):
                damaged += [damage] if damage else []
                advance(1)
    return damaged
