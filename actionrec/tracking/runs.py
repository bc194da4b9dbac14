"""An MLflow run."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from actionrec.recipe import Recipe
from actionrec.recipe.loading import recipe_fields, recipe_yaml
from actionrec.tracking.backend import Backend
from actionrec.training.checkpoints import Record


class Run:
    """As a context, it closes with the status that its block earned."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self.backend, self.client, self.id = backend, backend.client, run_id
        self._epochs_logged: int | None = None

    @classmethod
    def start(
        cls, backend: Backend, experiment: str, *, name: str, tags: Mapping[str, str] | None = None
    ) -> Self:
        created = backend.client.create_run(
            backend.experiment(experiment), tags=dict(tags or {}), run_name=name
        )
        return cls(backend, created.info.run_id)

    @classmethod
    def reopen(cls, backend: Backend, run_id: str) -> Self | None:
        """The run, running again, or None if it has been deleted."""
        try:
            if backend.client.get_run(run_id).info.lifecycle_stage != "active":
                return None
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        backend.client.update_run(run_id, status="RUNNING")
        return cls(backend, run_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close("FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED")

    def close(self, status: str) -> None:
        self.client.set_terminated(self.id, status)

    def set_tags(self, tags: Mapping[str, object]) -> None:
        for name, value in tags.items():
            self.client.set_tag(self.id, name, value)

    def log_recipe(self, recipe: Recipe) -> None:
        """The whole recipe as a file, and its fields as parameters. A resumed run keeps its first ones."""
        self.log_file("recipe.yaml", recipe_yaml(recipe).encode())
        if not self.client.get_run(self.id).data.params:
            fields = {name: part for name, part in recipe_fields(recipe).items() if name != "search"}
            params = [Param(name, str(value)[:MAX_PARAM_VAL_LENGTH]) for name, value in _flatten(fields)]
            self.client.log_batch(self.id, params=params)

    def log_metrics(self, metrics: Mapping[str, float], *, prefix: str = "") -> None:
        now = int(time.time() * 1000)
        self.client.log_batch(self.id, metrics=[Metric(prefix + k, v, now, 0) for k, v in metrics.items()])

    def log_history(self, history: list[Record]) -> None:
        """Log the epochs that this run does not have yet, counting on through the stages."""
        if self._epochs_logged is None:
            self._epochs_logged = len(self.client.get_metric_history(self.id, "train_loss"))
        now = int(time.time() * 1000)
        metrics = [
            Metric(name, value, now, step)
            for step, record in enumerate(history[self._epochs_logged :], self._epochs_logged + 1)
            for name, value in record.items()
            if name not in ("stage", "epoch", "epochs")
        ]
        if metrics:
            self.client.log_batch(self.id, metrics=metrics)
            self._epochs_logged = len(history)

    def log_file(self, name: str, data: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, name).write_bytes(data)
            self.client.log_artifacts(self.id, folder)


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value
