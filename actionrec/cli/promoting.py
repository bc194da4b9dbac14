"""Commands that choose among models."""

from typing import Annotated

import typer

import actionrec
from actionrec.cli.shared import (
    Data,
    Json,
    OverridesArgument,
    RecipeOption,
    TakesOverrides,
    WorkspaceOption,
    app,
    describe_training,
    quietly,
    show,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A registered model.")]


@app.command(cls=TakesOverrides)
def tune(
    data: Data,
    overrides: OverridesArgument = None,
    recipe: RecipeOption = "auto",
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Search, then register the best. search.grid.FIELD=[A,B] compares settings in a table."""
    with quietly(workspace, create=True):
        result = actionrec.tune(data, recipe, overrides or (), workspace=workspace)
    show(result, f"{result['table']}\n{describe_training(result)}", as_json=json)


@app.command()
def promote(
    name: Name,
    version: Annotated[int | None, typer.Option(min=1, help="[default: the challenger]")] = None,
    data: Annotated[
        str | None, typer.Option(help="The clips to compare on. [default: the challenger's test split]")
    ] = None,
    min_accuracy: Annotated[
        float | None,
        typer.Option(help="The least top-1, from 0 to 1. [default: above the commonest class's share]"),
    ] = None,
    max_class_drop: Annotated[
        float | None, typer.Option(help="The most that a class's accuracy may fall. [default: 0.3]")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Promote whatever the gate says.")] = False,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Make a version the champion, if it passes the gate. A refusal exits with status 1."""
    limits = {"min_accuracy": min_accuracy, "max_class_drop": max_class_drop}
    given = {option: limit for option, limit in limits.items() if limit is not None}
    with quietly(workspace):
        result = actionrec.promote(name, version, data, force, **given, workspace=workspace)
    outcome = "Promoted" if result["promoted"] else "Did not promote"
    show(result, f"{outcome} version {result['version']} of {name}. {result['reason']}", as_json=json)
    if not result["promoted"]:
        raise typer.Exit(1)


@app.command()
def rollback(name: Name, workspace: WorkspaceOption = None, json: Json = False) -> None:
    """Restore the previous champion. Repeat it to go further back."""
    with quietly(workspace):
        result = actionrec.rollback(name, workspace=workspace)
    show(result, result["reason"], as_json=json)
