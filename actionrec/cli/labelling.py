"""The command that shows and converts labels."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

import typer

import actionrec
from actionrec.cli.shared import Data, Json, TakesOverrides, app, short, show

if TYPE_CHECKING:
    from actionrec.results import LabelRow, LabelsResult

ROWS_SHOWN = 5
WRITTEN = ".eaf (ELAN), .boris, .labelstudio.json, .summary.csv or .mp4"


@app.command(cls=TakesOverrides)
def labels(
    data: Data,
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[k=v ...]", help="How to read DATA: data.root=videos.")
    ] = None,
    output: Annotated[
        list[str] | None, typer.Option("--output", "-o", help=f"Write a .csv, {WRITTEN}. May be repeated.")
    ] = None,
    json: Json = False,
) -> None:
    """Show what DATA is read as, with counts by class, or convert it."""
    result = actionrec.labels(data, overrides or (), output=output or ())
    show(result, _describe(result), as_json=json)


def _describe(result: "LabelsResult") -> str:
    from actionrec.console import plural

    rows, by_label = result["rows"], defaultdict(list)
    for row in rows:
        by_label[row["label"]].append(row)
    files = plural(len({row["path"] for row in rows}), "file")
    lines = [f"{plural(len(rows), 'row')} with {plural(len(by_label), 'label')} in {files}, such as:"]
    lines += [f"  {_describe_row(row)}" for row in rows[:ROWS_SHOWN]]
    lines += ["", f"{'rows':>8}{'files':>8}{'seconds':>11}  label"]
    for label, its in sorted(by_label.items()):
        timed = [r["stop_seconds"] - (r["start_seconds"] or 0) for r in its if r["stop_seconds"] is not None]
        seconds = f"{sum(timed):,.1f}" if len(timed) == len(its) else ""
        lines.append(f"{len(its):8,}{len({row['path'] for row in its}):8,}{seconds:>11}  {label}")
    return "\n".join([*lines, "", *result["notes"]]).rstrip()


def _describe_row(row: "LabelRow") -> str:
    start, stop = row["start_seconds"], row["stop_seconds"]
    if stop is None:
        when = f" from {start:.2f} s" if start else ""
    else:
        when = f" at {stop:.2f} s" if start == stop else f" from {start or 0:.2f} to {stop:.2f} s"
    named = ", ".join(filter(None, (row["group"], row["split"])))
    return f"{short(row['path'])}{when}: {row['label']}" + (f" ({named})" if named else "")
