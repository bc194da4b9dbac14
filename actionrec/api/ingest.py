"""`ingest`: fill the store with what a recipe needs of DATA and does not have yet."""

from actionrec.ingestion.fill import fill_store, read_data
from actionrec.recipe import Recipe
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName
from actionrec.resolution import checked_recipe
from actionrec.results import IngestResult
from actionrec.workspace import Location, Workspace


def ingest(
    data: Location,
    recipe: RecipeName | Recipe = DEFAULT_RECIPE,
    overrides: Overrides = (),
    *,
    workspace: Location | None = None,
) -> IngestResult:
    """Extract what the recipe needs from DATA's files into the store, reusing what is there already.

    `train` does this too. Files that cannot be used are listed under `rejected`, each with the reason.

    Args:
        data: A label file such as a CSV, a folder of class folders or a public data set, on disk or on S3.
        recipe: A built-in recipe's name, a YAML file or a loaded recipe.
        overrides: Changes to the recipe, as `["train.lr=0.01"]` or `{"train.lr": 0.01}`.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    loaded = checked_recipe(recipe, overrides)
    dataset = read_data(data, loaded)
    with Workspace(workspace) as space:
        return fill_store(space, dataset, loaded).summary
