"""The command that looks after a workspace."""

import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer
from rich.filesize import decimal

import actionrec
from actionrec.cli.shared import Json, WorkspaceOption, app, show

REJECTS_SHOWN = 20
_FOLDERS = (
    ("predictions", "Batch predictions", "A rerun reuses them. They can be deleted at any time."),
    ("scratch", "Scratch folders", "Unless their command is running, they can be deleted."),
)


@app.command()
def inspect(
    clip: Annotated[
        str | None, typer.Option(metavar="PATH", help="Draw this file's stored frames and flow.")
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="PNG", help="Where --clip draws. [default: ./NAME-sheet.png]")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Read every shard, and fail on damage.")] = False,
    clean: Annotated[
        bool, typer.Option("--clean", help="Remove what no run uses and, with --verify, what is damaged.")
    ] = False,
    keep_days: Annotated[
        float | None, typer.Option(help="--clean keeps tables used within this many days. [default: 14]")
    ] = None,
    forget_rejects: Annotated[
        bool, typer.Option("--forget-rejects", help="Make the next ingest try rejected files again.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove whole tables without asking.")] = False,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Show tables, sizes, rejects, models and unfinished runs."""
    # Not `quietly`, whose log file would be the first thing in an empty workspace.
    result = actionrec.inspect(
        clip=clip,
        output=output,
        verify=verify,
        clean=clean,
        forget_rejects=forget_rejects,
        dry_run=dry_run,
        confirm=lambda question: yes or (sys.stdin.isatty() and typer.confirm(question, err=True)),
        workspace=workspace,
        **({} if keep_days is None else {"keep_days": keep_days}),
    )
    lines = [f"Drew {result['sheet']}"] if clip else list(_contents(result))
    show(result, "\n".join(line.replace("\n", r"\n") for line in [*lines, *_actions(result)]), as_json=json)
    repaired = set() if dry_run else {each["path"] for each in result.get("removed", ())}
    if any(each["path"] not in repaired for each in result.get("damaged", ())):
        raise actionrec.ActionrecError(
            "The store is damaged. Run `actionrec inspect --verify --clean`, then ingest again."
        )


def _contents(result: Mapping[str, Any]) -> Iterator[str]:
    if result["empty"]:
        yield f"There is nothing in {result['workspace']}. Run `actionrec ingest`, or pass --workspace."
        return
    yield f"Workspace {result['workspace']}, with a store of {decimal(result['bytes'])}"
    yield f"Tables: {len(result['tables'])}"
    for table in result["tables"]:
        yield (
            f"  {table['name']}  sources {table['sources']:,}, rows {table['rows']:,}, "
            f"{decimal(table['bytes'])}, format {table['format_version']}, used {table['last_used'][:10]}"
        )
        settings = (table["settings"] or {}).items()
        yield "    " + " ".join(
            f"{name}={value}" for name, value in settings if name not in ("kind", "image")
        )
    rejected = result["rejected"]
    yield f"Rejected: {len(rejected):,}"
    for each in rejected[:REJECTS_SHOWN]:
        yield f"  {each['path']}: {each['reason']}" + (f" (for {each['table']})" if each["table"] else "")
    if len(rejected) > REJECTS_SHOWN:
        yield f"  ... and {len(rejected) - REJECTS_SHOWN:,} more, which --json lists."
    yield f"Models: {len(result['models'])}"
    for model in result["models"]:
        aliases = "".join(f"; {alias} is {number}" for alias, number in model["aliases"].items())
        yield f"  {model['name']}  versions {', '.join(map(str, model['versions'])) or 'none'}{aliases}"
        yield from (f"    {number}: {text}" for number, text in model["descriptions"].items() if text)
    yield f"Unfinished runs: {len(result['unfinished_runs'])}"
    for run in result["unfinished_runs"]:
        yield f"  {run['run_id']}  {run['status']}, last written {run['last_written']}, {run['path']}"
    for key, title, advice in _FOLDERS:
        if folders := result[key]:
            yield f"{title}: {len(folders):,}, {decimal(sum(each['bytes'] for each in folders))}. {advice}"
            yield from (f"  {each['path']}, last written {each['last_written']}" for each in folders)


def _actions(result: Mapping[str, Any]) -> Iterator[str]:
    dry_run = result.get("dry_run")
    if "damaged" in result:
        yield f"Damaged: {len(result['damaged']):,}"
        yield from (f"  {each['path']}: {each['reason']}" for each in result["damaged"])
    if "forgotten" in result:
        yield f"{'Would forget' if dry_run else 'Forgot'} rejects: {result['forgotten']:,}"
    if "removed" in result:
        size = decimal(sum(each["bytes"] for each in result["removed"]))
        yield f"{'Would remove' if dry_run else 'Removed'}: {len(result['removed']):,}, {size}"
        for each in result["removed"] if dry_run else ():  # a real run has listed them already
            yield f"  {each['kind']} {each['path']} ({decimal(each['bytes'])}): {each['reason']}"
        yield from (f"Kept {each['path']}: {each['reason']}" for each in result["kept"])
