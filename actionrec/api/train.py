"""`train`: ingest, train, test, and register a version."""

from typing import Any

from actionrec.ingestion.fill import read_data
from actionrec.recipe import Recipe
from actionrec.recipe.loading import DEFAULT_RECIPE, Overrides, RecipeName
from actionrec.resolution import checked_recipe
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
) -> dict[str, Any]:
    """Returns `{"run_id", "model", "test": {"top1", "top5", "count", ...}, "report"}`.

    Called again after an interruption, with the same recipe and data, it resumes.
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
    return result
