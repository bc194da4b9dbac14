"""`inspect`: what a workspace holds, whether it is sound, and removing what nothing needs."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.filesize import decimal

from actionrec.console import plural, progress_bar, say
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.fs.formats import check_format
from actionrec.runs.cleaning import clean_workspace
from actionrec.store import maintenance
from actionrec.store.maintenance import KEEP_DAYS
from actionrec.store.survey import Damage, StoredTable, Survey, check_shards, survey
from actionrec.store.table import FORMAT_VERSION
from actionrec.workspace import SCRATCH_KINDS, Location, Workspace

if TYPE_CHECKING:
    from actionrec.tracking.backend import Backend


class _Folder(NamedTuple):
    uri: str
    size: int
    modified_ns: int

    @property
    def facts(self) -> dict[str, Any]:
        return {"path": self.uri, "bytes": self.size, "last_written": _time(self.modified_ns)}

    @property
    def is_scratch(self) -> bool:
        return posixpath.basename(self.uri).partition("-")[0] in SCRATCH_KINDS


def inspect(
    *,
    clip: Location | None = None,
    output: Location | None = None,
    verify: bool = False,
    clean: bool = False,
    forget_rejects: bool = False,
    dry_run: bool = False,
    keep_days: float = KEEP_DAYS,
    confirm: Callable[[str], bool] = lambda question: True,
    workspace: Location | None = None,
) -> dict[str, Any]:
    """Returns `{"workspace", "empty", "bytes", "tables", "rejected", "models", "unfinished_runs", ...}`.

    These, `"predictions"` and `"scratch"` describe the workspace as it was found. `clip` adds `"sheet"`,
    `verify` adds `"damaged"`, `forget_rejects` adds `"forgotten"`, and `clean` adds `"removed"` and `"kept"`.
    With `dry_run` they say what would happen. `confirm` is asked before whole tables or weights go.
    """
    if not keep_days >= 0:
        raise ActionrecError(f"--keep-days must be 0 or more, but got {keep_days}.")
    if dry_run and not (clean or forget_rejects):
        raise ActionrecError("--dry-run goes with --clean or --forget-rejects.")
    if output and not (clip and os.fspath(output).lower().endswith(".png")):
        raise ActionrecError(f"--output takes a .png file to draw --clip in, but got {output}.")
    with Workspace(workspace, create=False) as space:
        found = survey(space.store)
        result, backend = _describe(space, found)
        if clip:
            result["sheet"] = _save_sheet(found, files.absolute(clip), output)
        if found.damaged and not verify:
            say(f"{plural(len(found.damaged), 'record')} of the store cannot be read. See --verify.")
        damaged = _verify(found) if verify else []
        if verify:
            result["damaged"] = [{"path": each.uri, "reason": each.reason} for each in damaged]
        if clean:
            result |= clean_workspace(
                space, found, backend, damaged, keep_days=keep_days, dry_run=dry_run, confirm=confirm
            )
            result["removed"] += _clean_scratch(space, dry_run=dry_run)
        if forget_rejects:
            result["forgotten"] = len({each["path"] for each in result["rejected"]})
            if not dry_run:
                maintenance.forget_rejects(survey(space.store) if clean else found)
    return result | ({"dry_run": True} if dry_run else {})


def _describe(space: Workspace, found: Survey) -> tuple[dict[str, Any], "Backend | None"]:
    runs, predictions = _folders(space.runs), _folders(space.predictions)
    has_database = bool(files.stat(f"{space.root}/mlflow.db"))
    empty = not (found.files or has_database or runs or predictions)
    result: dict[str, Any] = {
        "workspace": space.root,
        "empty": empty,
        "bytes": sum(file.size for file in found.files),
        "tables": [_describe_table(table) for table in found.tables],
        "rejected": found.rejects(),
        "models": [],
        "unfinished_runs": [
            {"run_id": files.read_bytes(marker).decode(), "status": "UNKNOWN"} | folder.facts
            for folder in runs
            if files.stat(marker := f"{folder.uri}/run_id")
        ],
        "predictions": [folder.facts for folder in predictions],
        "scratch": [folder.facts for folder in runs if folder.is_scratch],
    }
    # Asking for MLflow where there is none would create it.
    if not (has_database or (not empty and os.environ.get("MLFLOW_TRACKING_URI"))):
        return result, None
    backend = space.tracking
    from actionrec.tracking import usage

    result["models"] = usage.list_models(backend)
    for run in result["unfinished_runs"]:
        run["status"] = usage.run_status(backend, run["run_id"])
    return result, backend


def _describe_table(table: StoredTable) -> dict[str, Any]:
    return {
        "name": table.name,
        "path": table.uri,
        **{
            name: table.about.get(name)
            for name in ("format_version", "algorithm_version", "decoder", "settings")
        },
        "sources": sum(any(run.rows for run in runs) for runs in table.index.runs.values()),
        "rows": table.rows,
        "shards": len(table.shards),
        "bytes": table.size,
        "last_used": _time(table.used_ns),
    }


def _time(modified_ns: int) -> str:
    return datetime.fromtimestamp(modified_ns // 10**9, UTC).isoformat()


def _folders(parent: str) -> list[_Folder]:
    within = defaultdict(list)
    for file in files.list_files(parent):
        name, slash, _ = file.uri.removeprefix(f"{parent}/").partition("/")
        if slash:
            within[f"{parent}/{name}"].append(file)
    return [
        _Folder(uri, sum(file.size for file in its), max(file.modified_ns for file in its))
        for uri, its in within.items()
    ]


def _clean_scratch(space: Workspace, *, dry_run: bool) -> list[dict[str, Any]]:
    """A batch writes its scratch folder once and then only reads it, so age alone tells that it has ended."""
    removed = []
    for folder in _folders(space.runs):
        if folder.is_scratch and maintenance.age_days(folder.modified_ns) > KEEP_DAYS:
            reason = "a killed command left it"
            removed.append({"kind": "scratch", "path": folder.uri, "bytes": folder.size, "reason": reason})
            if not dry_run:
                say(f"To remove: scratch {folder.uri} ({decimal(folder.size)}): {reason}.")
                files.delete(folder.uri)
    return removed


def _save_sheet(found: Survey, clip: str, output: Location | None) -> str:
    from actionrec.outputs.contact_sheet import draw_clip

    uri = files.absolute(output or f"{posixpath.splitext(posixpath.basename(clip))[0]}-sheet.png")
    files.write_bytes(uri, draw_clip(found, clip))
    return uri


def _verify(found: Survey) -> list[Damage]:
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
