"""What a run leaves behind about a scored split: metrics, per-clip predictions and the report."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from actionrec.console import say
from actionrec.datasets import Clip
from actionrec.errors import BadSource
from actionrec.evaluation.metrics import Predictions, doubt
from actionrec.evaluation.report import Details, render_report
from actionrec.evaluation.timelines import plain_figures, summarize_timelines
from actionrec.extract.capture import capture
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.sources import find_source
from actionrec.fs import files
from actionrec.models.catalog import model_class, model_options
from actionrec.recipe import Recipe
from actionrec.tasks import task_of
from actionrec.tracking.runs import Run
from actionrec.training.checkpoints import Record
from actionrec.workspace import Workspace

NON_CAUSAL = (
    "Non-causal: in this model every horizon sees the steps up to the nearest one, so these "
    "figures overstate how early the model can tell."
)
SPLIT_TITLES = {
    "train": "Training",
    "val": "Validation",
    "test": "Test",
    "cross_validation": "Cross-validation",
}
_ONE_PASS_SECONDS = 8
_THUMBNAILS = Frames(fps=10, short_side=120, quality=70)


def is_non_causal(recipe: Recipe) -> bool:
    return not model_class(recipe.model).is_causal(model_options(recipe.model))


def log_results(
    workspace: Workspace,
    run: Run,
    scored: Mapping[str, Predictions],
    recipe: Recipe,
    *,
    facts: Mapping[str, str],
    history: list[Record],
    details: Details,
) -> dict[str, Any]:
    """Returns the metrics of each part of `scored`, by its name, and where the `report` on the first is."""
    if not scored:
        return {}
    result: dict[str, Any] = {}
    non_causal = is_non_causal(recipe)
    for split, predictions in scored.items():
        metrics = task_of(recipe).metrics(predictions)
        timeline = summarize_timelines(predictions.recordings) if predictions.recordings else {}
        run.log_metrics(
            metrics | plain_figures(timeline), prefix=f"final_{split}_" if split == "val" else f"{split}_"
        )
        run.log_predictions(f"{split}_predictions.parquet" if result else "predictions.parquet", predictions)
        result[split] = metrics | ({"timeline": timeline} if timeline else {})
        result[split] |= {"non_causal": True} if non_causal else {}
    if non_causal:
        run.set_tags({"non_causal": "true"})
    split, predictions = next(iter(scored.items()))
    if warning := doubt(details.cross_validation or predictions):
        say(warning)
    page = render_report(
        predictions,
        title=f"{recipe.name} on {SPLIT_TITLES[split].lower()} clips",
        facts={**facts, "Run": run.id},
        curves=history,
        pictures=functools.partial(_pictures, before=task_of(recipe).looks_ahead),
        warning=NON_CAUSAL if non_causal else None,
        details=details,
    ).encode(errors="replace")
    run.log_file("report.html", page)
    report = f"{workspace.reports}/{recipe.name}-{run.id[:8]}.html"
    files.write_bytes(report, page)
    return result | {"report": report}


def _pictures(clip: Clip, *, before: bool) -> list[bytes]:
    """Four frames of a clip, or of the seconds `before` it. A report does without those it cannot get."""
    try:
        source = replace(find_source(clip.path), fps=clip.fps)
        if source.kind not in _THUMBNAILS.reads:
            return []
        start = clip.start_seconds or 0
        start, stop = (
            (max(0, start - 3), start) if before else (start, clip.stop_seconds or source.seconds() or 0)
        )
        steps = np.unique(((start + (stop - start) * np.arange(1, 8, 2) / 8) * _THUMBNAILS.fps).astype(int))
        # A pass for each seeks, instead of decoding all of a long clip that lies between them.
        passes = [steps] if stop - start <= _ONE_PASS_SECONDS else steps[:, None]
        return [row for part in passes for _, _, row in capture(source, {_THUMBNAILS: part.tolist()})]
    except (BadSource, OSError):
        return []
