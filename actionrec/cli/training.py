"""Commands that make models."""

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
    describe_prediction,
    describe_training,
    quietly,
    show,
)


@app.command(cls=TakesOverrides)
def demo(
    overrides: OverridesArgument = None,
    recipe: RecipeOption = "demo",
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Take generated clips through the whole pipeline, offline."""
    with quietly(workspace, create=True):
        result = actionrec.demo(recipe, overrides or (), workspace=workspace)
    new = f"A new clip of {result['expected']!r}, {describe_prediction(result['prediction'])}"
    show(result, f"{describe_training(result)}\n{new}", as_json=json)


@app.command(cls=TakesOverrides)
def ingest(
    data: Data,
    overrides: OverridesArgument = None,
    recipe: RecipeOption = "auto",
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Fill the store with what is missing."""
    with quietly(workspace, create=True):
        from actionrec.ingestion.fill import describe_ingest

        result = actionrec.ingest(data, recipe, overrides or (), workspace=workspace)
    show(result, describe_ingest(result), as_json=json)


@app.command(cls=TakesOverrides)
def train(
    data: Data,
    overrides: OverridesArgument = None,
    recipe: RecipeOption = "auto",
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Ingest, train, test, and register a version."""
    with quietly(workspace, create=True):
        result = actionrec.train(data, recipe, overrides or (), workspace=workspace)
    show(result, describe_training(result), as_json=json)


@app.command()
def recipes(
    recipe: Annotated[str | None, typer.Argument(metavar="[RECIPE]")] = None,
    overrides: OverridesArgument = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """List the built-in recipes, or print one in full."""
    import yaml

    result = actionrec.recipes(recipe, overrides or ())
    if recipe:
        text = yaml.safe_dump(result, sort_keys=False, allow_unicode=True).rstrip()
    else:
        text = "\n".join(f"{name:<27}{description}" for name, description in result.items())
    show(result, text, as_json=json)
