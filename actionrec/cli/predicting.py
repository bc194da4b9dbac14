"""Commands that run a model on raw files."""

from typing import Annotated

import typer

import actionrec
from actionrec.cli.shared import Json, ModelName, WorkspaceOption, app, describe_prediction, quietly, show


@app.command()
def predict(
    model: ModelName,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...")],
    at: Annotated[float | None, typer.Option(help="Anticipate from this many seconds.")] = None,
    fps: Annotated[float | None, typer.Option(help="The rate of inputs that carry no clock.")] = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Label raw files."""
    with quietly(workspace):
        answers = actionrec.predict(model, inputs, at=at, fps=fps, workspace=workspace)
    for answer in answers:
        show(answer, describe_prediction(answer), as_json=json)
