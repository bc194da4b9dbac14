"""What MLflow knows of a workspace: its models, and the recipes of the runs that still matter."""

import tempfile
from collections import defaultdict
from typing import Any, NamedTuple

from mlflow.exceptions import MlflowException

from actionrec.errors import ActionrecError
from actionrec.recipe import Recipe, load_recipe
from actionrec.tracking.backend import Backend, explaining_failures, pages

# The parameters that decide which tables and weights a run uses.
_DECISIVE = ("inputs.", "data.decoder", "model.inputs", "model.start_from")


class Use(NamedTuple):
    recipe: Recipe
    running: bool


def list_models(backend: Backend) -> list[dict[str, Any]]:
    versions: dict[str, dict[int, str]] = defaultdict(dict)
    for version in pages(backend.client.search_model_versions):
        versions[version.name][int(version.version)] = version.description or ""
    return [
        {
            "name": model.name,
            "versions": sorted(versions[model.name]),
            "descriptions": {str(number): text for number, text in sorted(versions[model.name].items())},
            "aliases": {alias: int(number) for alias, number in model.aliases.items()},
        }
        for model in pages(backend.client.search_registered_models)
    ]


def run_status(backend: Backend, run_id: str) -> str:
    run = backend.find_run(run_id)
    return run.info.status if run and run.info.lifecycle_stage == "active" else "DELETED"


@explaining_failures()
def recipes_in_use(backend: Backend) -> list[Use]:
    """Those of the active runs and of registered versions' runs, even deleted ones. Raises if one is lost."""
    client = backend.client
    runs = {
        run.info.run_id: run
        for experiment in pages(client.search_experiments)
        for run in pages(client.search_runs, [experiment.experiment_id])
    }
    registered = {version.run_id for version in pages(client.search_model_versions) if version.run_id}
    alike = {}  # trials mostly share their inputs, so one download serves many
    for run in (*runs.values(), *filter(None, map(backend.find_run, registered - runs.keys()))):
        decisive = frozenset(item for item in run.data.params.items() if item[0].startswith(_DECISIVE))
        if "data.decoder" in run.data.params:  # evaluations and other projects' runs log no recipe
            alike[decisive, run.info.status == "RUNNING"] = run.info.run_id
    return [Use(_recipe_of(backend, run_id), running) for (_, running), run_id in alike.items()]


def _recipe_of(backend: Backend, run_id: str) -> Recipe:
    try:
        with tempfile.TemporaryDirectory() as folder:
            return load_recipe(backend.files_of(run_id).download_artifacts("recipe.yaml", folder))
    except (MlflowException, OSError, ActionrecError) as error:
        raise ActionrecError(f"The recipe of run {run_id} cannot be read: {error}") from error
