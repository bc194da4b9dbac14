"""`inspect --clean`: find what nothing uses, say so, and remove it."""

import posixpath
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.filesize import decimal

from actionrec.console import say
from actionrec.errors import ActionrecError
from actionrec.extract.base import NetworkExtractor
from actionrec.fs import files
from actionrec.results import FileReason, Removed
from actionrec.runs.contents import list_folders
from actionrec.store import maintenance
from actionrec.store.maintenance import Removal, Wanted
from actionrec.store.survey import Damage, Survey, survey
from actionrec.store.table import Table
from actionrec.workspace import Workspace

if TYPE_CHECKING:
    from actionrec.tracking.backend import Backend


def clean_workspace(
    space: Workspace,
    found: Survey,
    backend: "Backend | None",
    damaged: list[Damage],
    *,
    keep_days: float,
    dry_run: bool,
    confirm: Callable[[str], bool],
) -> tuple[list[Removed], list[FileReason]]:
    """Returns what was removed, and what was kept although no run uses it, each with the reason."""
    folders = (space.runs, space.splits, space.reports) if found.files else ()
    records = [file for folder in folders for file in files.list_files(folder)]

    def plan_unused(found: Survey) -> tuple[list[Removal], dict[str, str]]:
        try:
            if records and not backend:
                raise ActionrecError(
                    "Training has run here, but there is no mlflow.db. Set MLFLOW_TRACKING_URI."
                )
            wanted = _wanted(space, backend) if backend else Wanted()
        except ActionrecError as error:
            return [], {table.uri: f"what runs use is unknown. {error}" for table in found.tables}
        return maintenance.plan_unused(found, wanted, keep_days=keep_days)

    waste = maintenance.plan_repairs(found, damaged) + maintenance.plan_leftovers(found, records)
    unused, kept = plan_unused(found)
    removed = planned = waste + unused
    if not dry_run:
        for each in planned:
            say(f"To remove: {each.kind} {each.uri} ({decimal(each.size)}): {each.reason}.")
        size = decimal(sum(each.size for each in unused))
        if unused and confirm(f"Remove {size} of tables and weights? Only another ingest brings them back."):
            # The answer may have been long in coming.
            still = {each.uri for each in plan_unused(survey(space.store))[0]}
            unused = [each for each in unused if each.uri in still]
        else:
            kept |= {each.uri: "its removal was not confirmed (--yes)" for each in unused}
            unused = []
        removed = maintenance.remove(waste + unused)
        for each in set(planned) - set(removed):
            kept.setdefault(each.uri, "another command has just been at work in the store")
    gone = [Removed(kind=r.kind, path=r.uri, bytes=r.size, reason=r.reason) for r in removed]
    gone += _clean_scratch(space, dry_run=dry_run)
    return gone, [FileReason(path=uri, reason=reason) for uri, reason in sorted(kept.items())]


def _clean_scratch(space: Workspace, *, dry_run: bool) -> list[Removed]:
    """A batch writes its scratch folder once and then only reads it, so age alone tells that it has ended."""
    removed: list[Removed] = []
    for folder in list_folders(space.runs):
        if folder.is_scratch and maintenance.age_days(folder.modified_ns) > maintenance.KEEP_DAYS:
            reason = "a killed command left it"
            removed.append({"kind": "scratch", "path": folder.uri, "bytes": folder.size, "reason": reason})
            if not dry_run:
                say(f"To remove: scratch {folder.uri} ({decimal(folder.size)}): {reason}.")
                files.delete(folder.uri)
    return removed


def _wanted(space: Workspace, backend: "Backend") -> Wanted:
    from actionrec.tracking.usage import recipes_in_use

    for file in files.list_files(space.trackers):
        if file.uri.endswith(".txt") and (name := files.read_bytes(file.uri).decode()) != backend.name:
            raise ActionrecError(
                f"Some runs are in {name}, but MLflow is now {backend.name}. Check MLFLOW_TRACKING_URI. "
                f"If those runs no longer matter, delete {file.uri}."
            )
    wanted = Wanted()
    for recipe, running in recipes_in_use(backend):
        wanted.any_encoded |= running
        wanted.any_weights |= running and bool(recipe.model.start_from)
        for each in recipe.used_inputs.values():
            table = Table.of(space.store, each.extract, decoder=recipe.data.decoder)
            wanted.tables.add(posixpath.basename(table.uri))
            if isinstance(each.extract, NetworkExtractor) and each.extract.digest:
                wanted.weights.add(each.extract.digest)
    return wanted
