"""An MLflow run."""

import os
import re
import socket
import tempfile
import textwrap
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import pyarrow.parquet as pq
from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH

from actionrec.evaluation.metrics import BLOCK_VALUES, Predictions, predictions_table
from actionrec.fs.files import as_text
from actionrec.recipe import Recipe
from actionrec.recipe.loading import recipe_fields, recipe_yaml
from actionrec.tracking.backend import Backend, pages
from actionrec.training.checkpoints import Record

PROCESS = "process"
"""A tag that says which process has the run open, as host:pid."""
_DESCRIPTION_LENGTH = 5000
_NAME_LENGTH = 250
_AT_HORIZON = re.compile(r"(.+)_at_([\d.]+)s")


class Run:
    """As a context, it closes with the status that its block earned."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self.backend, self.client, self.id = backend, backend.client, run_id
        self._epochs_logged: int | None = None

    @classmethod
    def start(
        cls, backend: Backend, experiment: str, *, name: str, tags: Mapping[str, str] | None = None
    ) -> Self:
        tags = {**(tags or {}), PROCESS: this_process()}
        created = backend.client.create_run(backend.experiment(experiment), tags=tags, run_name=name)
        return cls(backend, created.info.run_id)

    @classmethod
    def reopen(cls, backend: Backend, run_id: str) -> Self | None:
        """The run, running again, or None if it has been deleted."""
        found = backend.find_run(run_id)
        if not found or found.info.lifecycle_stage != "active":
            return None
        backend.client.update_run(run_id, status="RUNNING")
        backend.client.set_tag(run_id, PROCESS, this_process())
        return cls(backend, run_id)

    def start_child(self, name: str) -> Self:
        experiment = self.client.get_experiment(self.client.get_run(self.id).info.experiment_id)
        return self.start(self.backend, experiment.name, name=name, tags={"mlflow.parentRunId": self.id})

    def child_statuses(self) -> dict[str, str]:
        experiment = self.client.get_run(self.id).info.experiment_id
        children = pages(self.client.search_runs, [experiment], f"tags.mlflow.parentRunId = '{self.id}'")
        return {child.info.run_id: child.info.status for child in children}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close("FINISHED" if error is None else "FAILED" if isinstance(error, Exception) else "KILLED")

    def close(self, status: str) -> None:
        self.client.set_terminated(self.id, status)

    def set_tags(self, tags: Mapping[str, object]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(name, as_text(str(each))) for name, each in tags.items()])

    def extend_name(self, text: str) -> None:
        """Add `text` after the verb that names the run. MLflow's list of runs shows little else."""
        verb = self.client.get_run(self.id).info.run_name.partition(":")[0]
        self.client.update_run(self.id, name=f"{verb}: {as_text(text)}"[:_NAME_LENGTH])

    def describe(self, text: str) -> None:
        """Put `text` at the top of the run's page. Indenting it keeps it from being read as Markdown."""
        self.set_tags({"mlflow.note.content": textwrap.indent(text, "    ")[:_DESCRIPTION_LENGTH]})

    def log_recipe(self, recipe: Recipe) -> None:
        """The whole recipe as a file, and its fields as parameters. A resumed run keeps its first ones."""
        self.log_file("recipe.yaml", recipe_yaml(recipe).encode())
        if not self.client.get_run(self.id).data.params:
            fields = {name: part for name, part in recipe_fields(recipe).items() if name != "search"}
            params = {_key(name): str(value)[:MAX_PARAM_VAL_LENGTH] for name, value in _flatten(fields)}
            self.client.log_batch(self.id, params=[Param(*each) for each in params.items()])

    def log_metrics(self, metrics: Mapping[str, float], *, prefix: str = "") -> None:
        """A metric's horizons make one curve over milliseconds ahead. MLflow would draw a chart for each."""
        now, batch = int(time.time() * 1000), []
        for name, value in metrics.items():
            at = _AT_HORIZON.fullmatch(name)
            key, step = (f"{at[1]}_by_ms_ahead", round(1000 * float(at[2]))) if at else (name, 0)
            batch.append(Metric(_key(prefix + key), value, now, step))
        self._log(batch)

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
            self._log(metrics)
            self._epochs_logged = len(history)

    def _log(self, metrics: list[Metric]) -> None:
        """In another thread, since MLflow would tie them to this one's active model, which is the user's."""
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.client.log_batch, self.id, metrics).result()

    def log_predictions(self, name: str, predictions: Predictions) -> None:
        # Writing a row group takes several times its size in memory.
        rows = max(1, BLOCK_VALUES // len(predictions.dataset.labels))
        with self._new_file(name) as path:
            pq.write_table(predictions_table(predictions), path, row_group_size=rows)

    def log_file(self, name: str, data: bytes) -> None:
        with self._new_file(name) as path:
            path.write_bytes(data)

    @contextmanager
    def _new_file(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, name)
            self.backend.files_of(self.id).log_artifacts(folder)


def close_abandoned(backend: Backend, experiment: str) -> None:
    """Close the runs that were left open by a process of this machine that has since been killed."""
    # In a list, because closing a run would shift the later pages.
    for run in list(
        pages(backend.client.search_runs, [backend.experiment(experiment)], "status = 'RUNNING'")
    ):
        if has_ended(run.data.tags.get(PROCESS, "")):
            Run(backend, run.info.run_id).close("KILLED")


def has_ended(process: str) -> bool:
    """Whether a process that `this_process` named is gone, which only its own machine can tell."""
    host, _, pid = process.rpartition(":")
    if host != socket.gethostname():
        return False
    try:
        os.getpgid(int(pid))
    except ProcessLookupError:
        return True
    return False


def this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def _key(name: str) -> str:
    """A name that MLflow accepts. Users name inputs, and their own models' options may hold any text."""
    return re.sub(r"[^\w.\- ]", "_", name)[:MAX_ENTITY_KEY_LENGTH]


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value
