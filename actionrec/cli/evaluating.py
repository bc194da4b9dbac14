"""Commands that use trained models."""

from typing import Annotated

import typer

import actionrec
from actionrec.cli.shared import (
    Data,
    Json,
    ModelName,
    OverridesArgument,
    TakesOverrides,
    WorkspaceOption,
    app,
    describe_scores,
    quietly,
    short,
    show,
)


@app.command(cls=TakesOverrides)
def evaluate(
    model: ModelName,
    data: Data,
    overrides: OverridesArgument = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Score a model on DATA's test split, or on all of it."""
    with quietly(workspace):
        result = actionrec.evaluate(model, data, overrides or (), workspace=workspace)
    show(result, f"Test: {describe_scores(result)}\nReport: {short(result['report'])}", as_json=json)


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000, workspace: WorkspaceOption = None
) -> None:
    """Open MLflow's UI on this workspace."""
    with quietly(workspace):
        actionrec.ui(port=port, workspace=workspace)
