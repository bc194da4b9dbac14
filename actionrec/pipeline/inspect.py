"""`inspect`: what a workspace holds, whether it is sound, and removing what nothing needs."""

import os
import posixpath
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from actionrec.errors import ActionrecError
from actionrec.pipeline.cleaning import clean_workspace
from actionrec.pipeline.console import plural, progress_bar, say
from actionrec.pipeline.workspace import Location, Workspace
from actionrec.store import files, maintenance
from actionrec.store.files import File
from actionrec.store.maintenance import KEEP_DAYS
from actionrec.store.survey import Damage, StoredTable, Survey, check_shards, survey
from actionrec.store.table import FORMAT_VERSION, check_format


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
    """Returns `{"workspace", "empty", "bytes", "tables", "rejected", "models", "unfinished_runs"}`.

    These describe the workspace as it was found. `clip` adds `"sheet"`, `verify` adds `"damaged"`,
    `forget_rejects` adds `"forgotten"`, and `clean` adds `"removed"` and `"kept"`. With `dry_run` they say
    what would happen. `confirm` is asked before whole tables or weights go.
    """
    if not keep_days >= 0:
        raise ActionrecError(f"--keep-days must be 0 or more, but got {keep_days}.")
    if dry_run and not (clean or forget_rejects):
        raise ActionrecError("--dry-run goes with --clean or --forget-rejects.")
    if output and not (clip and os.fspath(output).lower().endswith(".png")):
        raise ActionrecError(f"--output takes a .png file to draw --clip in, but got {output}.")
    space = Workspace(workspace, create=False)
    found = survey(space.store)
    has_database = bool(files.stat(f"{space.root}/mlflow.db"))
    empty = not (found.files or has_database)
    # Asking for MLflow where there is none would create it.
    backend = (
        space.tracking if has_database or (not empty and os.environ.get("MLFLOW_TRACKING_URI")) else None
    )
    result: dict[str, Any] = {
        "workspace": space.root,
        "empty": empty,
        "bytes": sum(file.size for file in found.files),
        "tables": [_describe_table(table) for table in found.tables],
        "rejected": found.rejects(),
        "models": [],
        "unfinished_runs": _unfinished_runs(files.list_files(space.runs)),
    }
    if backend:
        from actionrec.tracking import usage

        result["models"] = usage.list_models(backend)
        for run in result["unfinished_runs"]:
            run["status"] = usage.run_status(backend, run["run_id"])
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
    if forget_rejects:
        result["forgotten"] = len({each["path"] for each in result["rejected"]})
        if not dry_run:
            maintenance.forget_rejects(survey(space.store) if clean else found)
    return result | ({"dry_run": True} if dry_run else {})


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


def _unfinished_runs(run_files: list[File]) -> list[dict[str, Any]]:
    runs = []
    for marker in (file for file in run_files if file.uri.endswith("/run_id")):
        folder, run_id = posixpath.dirname(marker.uri), files.read_bytes(marker.uri).decode()
        within = [file for file in run_files if file.uri.startswith(f"{folder}/")]
        runs.append(
            {
                "run_id": run_id,
                "status": "UNKNOWN",
                "path": folder,
                "bytes": sum(file.size for file in within),
                "last_written": _time(max(file.modified_ns for file in within)),
            }
        )
    return runs


def _save_sheet(found: Survey, clip: str, output: Location | None) -> str:
    from actionrec.pipeline.contact_sheet import draw_clip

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
