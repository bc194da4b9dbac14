"""`train`: ingest, train, test, and register a version."""

from typing import cast

from actionrec.ingestion.fill import read_data
from actionrec.recipe import Recipe
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName
from actionrec.resolution import checked_recipe
from actionrec.results import TrainResult
from actionrec.runs.folds import cross_validate, plan_folds
from actionrec.runs.prepare import prepare
from actionrec.runs.training import Request, describe_run, fit, publish, run_folder, working_in
from actionrec.runs.workers import check_workers
from actionrec.tracking.runs import Run
from actionrec.workspace import Location, Workspace


def train(
    data: Location,
    recipe: RecipeName | Recipe = DEFAULT_RECIPE,
    overrides: Overrides = (),
    *,
    workspace: Location | None = None,
) -> TrainResult:
    """Train a model on DATA, score it on the test split, and register it as a new version.

    Called again after an interruption, with the same recipe and data, it resumes.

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
        check_workers(space, loaded.train)
        backend = space.tracking  # refuses a wrong address before any work is done
        prepared = prepare(space, dataset, loaded)
        folds, request = plan_folds(prepared), Request.of(data, recipe, overrides)
        folder = run_folder(space, prepared.fingerprints)
        with working_in(space, folder, lambda: Run.start(backend, loaded.name, name="train")) as tracked:
            describe_run(tracked, prepared, request)
            job = prepared.job(folder, score=["test"] if prepared.splits["test"] else ["val"])
            history = fit(space, job, tracked, prepared)
            pooled = cross_validate(space, prepared, folds, folder) if folds else None
            result = publish(space, tracked, prepared, job, history, request, pooled=pooled)
    return cast(TrainResult, result)
