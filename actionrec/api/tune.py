"""`tune`: search on the validation split, then test and register the best trial's model."""

from actionrec.ingestion.fill import read_data
from actionrec.recipe import Recipe
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName, parse_overrides
from actionrec.resolution import checked_recipe
from actionrec.results import TuneResult
from actionrec.runs.training import Request, run_folder, working_in
from actionrec.search.results import publish_best
from actionrec.search.running import run_search, share_cluster
from actionrec.search.space import Space
from actionrec.search.trials import Trials
from actionrec.search.variants import Variants, with_validation
from actionrec.tracking.runs import Run, close_abandoned
from actionrec.workspace import Location, Workspace


def tune(
    data: Location,
    recipe: RecipeName | Recipe = DEFAULT_RECIPE,
    overrides: Overrides = (),
    *,
    workspace: Location | None = None,
) -> TuneResult:
    """Try the recipe's `search` settings on the validation split, then test and register the best trial.

    Called again after an interruption, with the same recipe and data, it resumes.

    Args:
        data: A label file such as a CSV, a folder of class folders or a public data set, on disk or on S3.
        recipe: A built-in recipe's name, a YAML file or a loaded recipe.
        overrides: Changes to the recipe, as `["search.trials=20"]` or `{"search.trials": 20}`. A field that
            is set here is not searched.
        workspace: The folder or S3 URI of the store, runs and models. By default it is
            `$ACTIONREC_WORKSPACE`, or else `actionrec-workspace`.
    """
    loaded = checked_recipe(recipe, overrides)
    dataset = read_data(data, loaded)
    space = Space.of(with_validation(loaded, dataset), parse_overrides(overrides))
    with Workspace(workspace) as home:
        placement, at_once = share_cluster(home, space)
        close_abandoned(home.tracking, loaded.name)
        variants = Variants(home, dataset, space)
        folder = run_folder(home, variants.folder_names)
        with working_in(home, folder, lambda: Run.start(home.tracking, loaded.name, name="tune")) as parent:
            parent.log_file("search.json", space.recipe.search.model_dump_json(indent=2).encode())
            with Trials(home, variants, parent, folder) as trials:
                if trials.left:
                    run_search(home, trials, placement, at_once=at_once)
            return publish_best(home, trials, Request.of(data, recipe, overrides))
