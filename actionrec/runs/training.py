"""A tracked training run: resuming it, following its epochs, and registering its model."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from actionrec.console import plural, say
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.inference.bundle import write_bundle
from actionrec.runs.held_out import TEST_SPLIT, HeldOut
from actionrec.runs.prepare import Prepared
from actionrec.runs.results import is_non_causal, log_results
from actionrec.runs.workers import run
from actionrec.tracking.registry import register
from actionrec.tracking.runs import Run
from actionrec.training.checkpoints import Record
from actionrec.training.job import Job
from actionrec.workspace import Workspace

SECONDS_BETWEEN_LINES = 3


@contextmanager
def working_in(workspace: Workspace, folder: str, start: Callable[[], Run]) -> Iterator[Run]:
    """A run whose work stays in `folder` until it succeeds. This machine's commands take turns there."""
    lock = FileLock(Path(tempfile.gettempdir(), f"actionrec-{os.getuid()}-{fingerprint(folder)}.lock"))
    try:
        turn = lock.acquire(blocking=False)
    except Timeout:
        say("The same command is running in another process. Waiting for it to end.")
        turn = lock.acquire()
    with turn:
        with _open_run(workspace, folder, start) as tracked:
            yield tracked
        files.delete(folder)


def _open_run(workspace: Workspace, folder: str, start: Callable[[], Run]) -> Run:
    """The MLflow run that an unfinished `folder` belongs to, or a new one."""
    name, marker = workspace.tracking.name, f"{folder}/run_id"
    files.write_bytes(f"{workspace.trackers}/{fingerprint(name)}.txt", name.encode(), replace=False)
    if files.stat(marker) and (tracked := Run.reopen(workspace.tracking, files.read_bytes(marker).decode())):
        say(f"Resuming run {tracked.id}.")
        return tracked
    tracked = start()
    files.write_bytes(marker, tracked.id.encode())
    return tracked


def describe_run(tracked: Run, prepared: Prepared, *, data: str) -> None:
    tracked.log_recipe(prepared.card.recipe)
    sizes = {f"{split}_clips": len(samples) for split, samples in prepared.splits.items()}
    tracked.set_tags({"data": data, "data_fingerprint": prepared.data_fingerprint} | sizes)


def publish(
    workspace: Workspace, tracked: Run, prepared: Prepared, job: Job, history: list[Record], *, data: str
) -> dict[str, Any]:
    """Log the results of a job that has run, and register its model."""
    recipe, lineage = prepared.card.recipe, prepared.lineage
    result: dict[str, Any] = {"run_id": tracked.id, "model": None, "test": None, "report": None}
    for split in job.scored:
        facts = {
            "Data": data,
            "Model": recipe.model.kind,
            "Training clips": f"{len(prepared.splits['train']):,}",
        }
        result[split], result["report"] = log_results(
            workspace, tracked, job.predictions(split), recipe, split=split, facts=facts, history=history
        )
    tracked.log_file(TEST_SPLIT, HeldOut.of_run(prepared, workspace=workspace.root).to_json())
    tags = {
        "actionrec_version": prepared.card.actionrec_version,
        "data": files.as_text(data),
        "data_fingerprint": prepared.data_fingerprint,
        **({"parents": ", ".join(lineage.parents)} if lineage.parents else {}),
        **({"non_causal": "true"} if is_non_causal(recipe) else {}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "bundle")
        write_bundle(bundle, prepared.card, lineage, weights=job.weights_uri, extractors=workspace.extractors)
        result["model"] = register(tracked, recipe.name, bundle, tags=tags).uri
    return result


def fit(workspace: Workspace, job: Job, tracked: Run, prepared: Prepared) -> list[Record]:
    sizes = {split: len(samples) for split, samples in prepared.splits.items()}
    say(
        f"Training {job.recipe.name} on {plural(sizes['train'], 'clip')} "
        f"of {plural(job.task.classes, 'class')}, "
        f"with {sizes['val']:,} for validation and {sizes['test']:,} for testing."
    )
    history: list[Record] = []
    shown_at = 0.0

    def report(so_far: list[Record]) -> None:
        nonlocal shown_at
        new, history[:] = so_far[len(history) :], so_far
        due = time.monotonic() - shown_at > SECONDS_BETWEEN_LINES
        for record in new:
            if record["epoch"] == record["epochs"] or (due and record is new[-1]):
                say(describe_epoch(record))
                tracked.log_history(so_far)
                shown_at = time.monotonic()

    run(workspace, job, report)
    tracked.log_history(history)
    return history


def describe_epoch(record: Mapping[str, Any]) -> str:
    line = f"  {record['stage']} {record['epoch']}/{record['epochs']}: loss {record['train_loss']:.3f}"
    if "val_top1" in record:
        line += f", validation top-1 {record['val_top1']:.1%}"
    return f"{line}, {record['clips_per_second']:,.0f} clips/s"
