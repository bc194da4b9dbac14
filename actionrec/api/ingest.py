"""`ingest`: fill the store with what a recipe needs of DATA and does not have yet."""

from typing import Any

from actionrec.ingestion.fill import fill_store, read_data
from actionrec.recipe import Recipe
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName
from actionrec.resolution import checked_recipe
from actionrec.workspace import Location, Workspace


def ingest(
    data: Location,
    recipe: RecipeName | Recipe = DEFAULT_RECIPE,
    overrides: Overrides = (),
    *,
    workspace: Location | None = None,
) -> dict[str, Any]:
    """Store what is missing. Returns `{"stored", "reused", "rejected": [{"path", "reason"}]}`."""
    loaded = checked_recipe(recipe, overrides)
    dataset = read_data(data, loaded)
    with Workspace(workspace) as space:
        return fill_store(space, dataset, loaded).summary
