"""What MLflow knows of a workspace: its models, and the recipes of the runs that still matter."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from actionrec.errors import ActionrecError
from actionrec.recipe import Recipe, load_recipe
from actionrec.tracking.backend import Backend

# The parameters that decide which tables and weights a run uses.
_DECISIVE = ("inputs.", "data.decoder", "model.inputs", "model.start_from")


class Use(NamedTuple):
    recipe: Recipe
    running: bool


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        # Its message can hold the server's address, password and all.
        raise ActionrecError(
            f"MLflow failed to answer ({error.error_code}). Check MLFLOW_TRACKING_URI."
        ) from error


@_asking()
def list_models(backend: Backend) -> list[dict[str, Any]]:
    versions = defaultdict(list)
    for version in _pages(backend.client.search_model_versions):
        versions[version.name].append(int(version.version))
    return [
        {
            "name": model.name,
            "versions": sorted(versions[model.name]),
            "aliases": {alias: int(number) for alias, number in model.aliases.items()},
        }
        for model in _pages(backend.client.search_registered_models)
    ]


@_asking()
def run_status(backend: Backend, run_id: str) -> str:
    run = _find_run(backend, run_id)
    return run.info.status if run and run.info.lifecycle_stage == "active" else "DELETED"


@_asking()
def recipes_in_use(backend: Backend) -> list[Use]:
    """Those of the active runs and of registered versions' runs, even deleted ones. Raises if one is lost."""
    client = backend.client
    runs = {
        run.info.run_id: run
        for experiment in _pages(client.search_experiments)
        for run in _pages(partial(client.search_runs, [experiment.experiment_id]))
    }
    others = {version.run_id for version in _pages(client.search_model_versions) if version.run_id} - set(
        runs
    )
    alike = {}  # trials mostly share their inputs, so one download serves many
    for run in (*runs.values(), *filter(None, (_find_run(backend, run_id) for run_id in others))):
        decisive = frozenset(item for item in run.data.params.items() if item[0].startswith(_DECISIVE))
        if "data.decoder" in run.data.params:  # evaluations and other projects' runs log no recipe
            alike[decisive, run.info.status == "RUNNING"] = run.info.run_id
    return [Use(_recipe_of(backend, run_id), running) for (_, running), run_id in alike.items()]


def _recipe_of(backend: Backend, run_id: str) -> Recipe:
    try:
        with tempfile.TemporaryDirectory() as folder:
            return load_recipe(backend.client.download_artifacts(run_id, "recipe.yaml", folder))
    except (MlflowException, OSError, ActionrecError) as error:
        raise ActionrecError(f"The recipe of run {run_id} cannot be read: {error}") from error


def _find_run(backend: Backend, run_id: str) -> Run | None:
    try:
        return backend.client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
