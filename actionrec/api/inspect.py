"""`inspect`: what a workspace holds, whether it is sound, and removing what nothing needs."""

import os
import posixpath
from collections.abc import Callable

from actionrec.console import plural, say
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.results import InspectResult
from actionrec.runs.cleaning import clean_workspace
from actionrec.runs.contents import describe_workspace, find_damage
from actionrec.store import maintenance
from actionrec.store.maintenance import KEEP_DAYS
from actionrec.store.survey import Survey, survey
from actionrec.workspace import Location, Workspace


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
) -> InspectResult:
    """Describe a workspace's tables, rejected files, models and unfinished runs, and optionally tidy it.

    Args:
        clip: Draw this file's stored frames and flow. The picture's path is given as `sheet`.
        output: The `.png` to draw `clip` in. By default it is NAME-sheet.png in the current folder.
        verify: Read every shard, and list the `damaged` ones.
        clean: Remove what no run uses and, with `verify`, what is damaged. It adds `removed` and `kept`.
        forget_rejects: Make the next ingest try rejected files again. Their number is given as `forgotten`.
        dry_run: Only say what `clean` and `forget_rejects` would do.
        keep_days: `clean` keeps the tables that were used within this many days.
        confirm: Is given a question before whole tables or weights are removed, and returns whether they may
            be.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    if not keep_days >= 0:
        raise ActionrecError(f"--keep-days must be 0 or more, but got {keep_days}.")
    if dry_run and not (clean or forget_rejects):
        raise ActionrecError("--dry-run goes with --clean or --forget-rejects.")
    if output and not (clip and os.fspath(output).lower().endswith(".png")):
        raise ActionrecError(f"--output takes a .png file to draw --clip in, but got {output}.")
    with Workspace(workspace, create=False) as space:
        found = survey(space.store)
        result, backend = describe_workspace(space, found)
        if clip:
            result["sheet"] = _save_sheet(found, files.absolute(clip), output)
        if found.damaged and not verify:
            say(f"{plural(len(found.damaged), 'record')} of the store cannot be read. See --verify.")
        damaged = find_damage(found) if verify else []
        if verify:
            result["damaged"] = [{"path": each.uri, "reason": each.reason} for each in damaged]
        if clean:
            result["removed"], result["kept"] = clean_workspace(
                space, found, backend, damaged, keep_days=keep_days, dry_run=dry_run, confirm=confirm
            )
        if forget_rejects:
            result["forgotten"] = len({each["path"] for each in result["rejected"]})
            if not dry_run:
                maintenance.forget_rejects(survey(space.store) if clean else found)
    if dry_run:
        result["dry_run"] = True
    return result


def _save_sheet(found: Survey, clip: str, output: Location | None) -> str:
    from actionrec.outputs.contact_sheet import draw_clip

    uri = files.absolute(output or f"{posixpath.splitext(posixpath.basename(clip))[0]}-sheet.png")
    files.write_bytes(uri, draw_clip(found, clip))
    return uri
