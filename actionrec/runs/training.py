"""A tracked training run: resuming it, following its epochs, and registering its model."""

import os
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from actionrec.console import plural, say
from actionrec.datasets import BACKGROUND
from actionrec.datasets.text import examples
from actionrec.evaluation.metrics import Predictions
from actionrec.evaluation.report import Details, Suspect
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.inference.bundle import write_bundle
from actionrec.recipe import Recipe
from actionrec.recipe.loading import Overrides, RecipeName, parse_overrides
from actionrec.runs.held_out import TEST_SPLIT, HeldOut
from actionrec.runs.prepare import Prepared
from actionrec.runs.rejects import list_rejects
from actionrec.runs.results import SPLIT_TITLES, is_non_causal, log_results
from actionrec.runs.timelines import judged
from actionrec.runs.workers import run
from actionrec.tracking.registry import register
from actionrec.tracking.runs import Run
from actionrec.training.checkpoints import Record
from actionrec.training.job import Job
from actionrec.workspace import Location, Workspace

SECONDS_BETWEEN_LINES = 3
CLASSES_SHOWN = 12


def run_folder(workspace: Workspace, names: Sequence[str]) -> str:
    """The folder of an unfinished run by any of these names, or else one for the first."""
    folders = [f"{workspace.runs}/{name}" for name in names]
    return next((folder for folder in folders if files.stat(f"{folder}/run_id")), folders[0])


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


class Request(NamedTuple):
    """What the user asked for, in their own words."""

    data: str
    recipe: str

    @classmethod
    def of(cls, data: Location, recipe: RecipeName | Recipe, overrides: Overrides) -> "Request":
        name = recipe.name if isinstance(recipe, Recipe) else os.path.basename(recipe)
        changes = (f"{key}={value}" for key, value in parse_overrides(overrides).items())
        return cls(files.absolute(data), files.as_text(textwrap.shorten(" ".join([name, *changes]), 140)))


def describe_run(tracked: Run, prepared: Prepared, request: Request) -> None:
    tracked.log_recipe(prepared.card.recipe)
    sizes = {f"{split}_clips": len(samples) for split, samples in prepared.splits.items()}
    tracked.set_tags({"data": request.data, "data_fingerprint": prepared.data_fingerprint} | sizes)


def publish(
    workspace: Workspace,
    tracked: Run,
    prepared: Prepared,
    job: Job,
    history: list[Record],
    request: Request,
    *,
    pooled: Predictions | None = None,
) -> dict[str, Any]:
    """Log the results of a job that has run, with any that folds `pooled`, and register its model."""
    recipe, lineage = prepared.card.recipe, prepared.lineage
    scored: dict[str, Predictions] = {split: judged(workspace, prepared, job, split) for split in job.scored}
    scored |= {"cross_validation": pooled} if pooled else {}
    findings, train = job.findings(), prepared.splits["train"].dataset
    details = Details(
        class_sizes=_class_sizes(prepared),
        rejected=list_rejects(prepared.ingested),
        suspects=[
            Suspect(train.clips[each["item"]], train.labels[each["suggested"]])
            for each in findings.get("suspects", ())
        ],
        doubted_gaps=findings.get("doubted_gaps", ()),
        cross_validation=pooled,
    )
    chosen = dict(findings.get("chosen", {}))
    for line in _describe_findings(chosen, details):
        say(line)
    facts = {"Data": request.data, "Recipe": request.recipe, "Model": recipe.model.kind, **chosen}
    facts["Training clips"] = f"{len(train.clips):,}"
    result: dict[str, Any] = {"run_id": tracked.id, "model": None, "test": None, "report": None}
    result |= log_results(workspace, tracked, scored, recipe, facts=facts, history=history, details=details)
    result |= {
        "chosen": chosen,
        "suspect_labels": [
            {"path": clip.path, "start_seconds": clip.start_seconds, "label": clip.label, "suggested": other}
            for clip, other in details.suspects
        ],
        "doubted_gaps": list(details.doubted_gaps),
    }
    summary = ", ".join([request.recipe, *(_headline(split, result[split]) for split in scored)])
    tracked.extend_name(summary)
    tracked.log_file(TEST_SPLIT, HeldOut.of_run(prepared, workspace=workspace.root).to_json())
    tags = {
        "actionrec_version": prepared.card.actionrec_version,
        "data": files.as_text(request.data),
        "data_fingerprint": prepared.data_fingerprint,
        **({"parents": ", ".join(lineage.parents)} if lineage.parents else {}),
        **({"non_causal": "true"} if is_non_causal(recipe) else {}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "bundle")
        write_bundle(bundle, prepared.card, lineage, weights=job.weights_uri, extractors=workspace.extractors)
        result["model"] = register(tracked, recipe.name, bundle, tags=tags, description=summary).uri
    return result


def _class_sizes(prepared: Prepared) -> dict[str, Counter[str]]:
    splits = ((split, samples) for split, samples in prepared.splits.items() if samples)
    return {SPLIT_TITLES[split]: Counter(c.label for c in each.dataset.clips) for split, each in splits}


def _describe_classes(prepared: Prepared) -> str:
    """Of many classes, those with the fewest training clips are shown."""
    sizes, labels = _class_sizes(prepared), prepared.card.labels
    labels = [label for label in labels if label != BACKGROUND or any(each[label] for each in sizes.values())]
    if len(labels) > CLASSES_SHOWN:
        labels = sorted(labels, key=sizes[SPLIT_TITLES["train"]].__getitem__)
    counts = [f"{label} {'/'.join(f'{each[label]:,}' for each in sizes.values())}" for label in labels]
    return f"Clips in each class ({'/'.join(sizes).lower()}): {examples(counts, limit=CLASSES_SHOWN)}."


def _describe_findings(chosen: Mapping[str, str], details: Details) -> Iterator[str]:
    yield from (f"{title}: {text}" for title, text in chosen.items())
    if details.suspects:
        yield f"The report lists {plural(len(details.suspects), 'training clip')} whose label may be wrong."
    if details.doubted_gaps:
        yield (
            f"Training left out {plural(len(details.doubted_gaps), 'gap')} where events seem to lack their "
            "annotations. See the report."
        )


def _headline(split: str, metrics: Mapping[str, Any]) -> str:
    text = f"{SPLIT_TITLES[split].lower()} top-1 {metrics['top1']:.1%}"
    return text + (f" and F1@50 {metrics['timeline']['f1_50']:.1%}" if "timeline" in metrics else "")


def fit(workspace: Workspace, job: Job, tracked: Run, prepared: Prepared) -> list[Record]:
    sizes = {split: len(samples) for split, samples in prepared.splits.items()}
    say(
        f"Training {job.recipe.name} on {plural(sizes['train'], 'clip')} "
        f"of {plural(job.task.classes, 'class')}, "
        f"with {sizes['val']:,} for validation and {sizes['test']:,} for testing."
    )
    say(_describe_classes(prepared))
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
