"""What a run leaves behind about a scored split: metrics, per-clip predictions and the report."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from actionrec.datasets import Clip
from actionrec.errors import BadSource
from actionrec.evaluation.metrics import Predictions, summarize
from actionrec.evaluation.report import render_report
from actionrec.extract.capture import capture
from actionrec.extract.sources import find_source
from actionrec.fs import files
from actionrec.models.catalog import model_class, model_options
from actionrec.recipe import Recipe
from actionrec.recipe.inputs import Frames
from actionrec.tracking.runs import Run
from actionrec.training.checkpoints import Record
from actionrec.workspace import Workspace

NON_CAUSAL = (
    "Non-causal: in this model every horizon sees the steps up to the nearest one, so these "
    "figures overstate how early the model can tell."
)
_THUMBNAILS = Frames(fps=10, short_side=120, quality=70)


def is_non_causal(recipe: Recipe) -> bool:
    return not model_class(recipe.model).is_causal(model_options(recipe.model))


def log_results(
    workspace: Workspace,
    run: Run,
    predictions: Predictions,
    recipe: Recipe,
    *,
    split: str,
    facts: Mapping[str, str],
    history: list[Record],
) -> tuple[dict[str, Any], str]:
    """Returns the metrics and the report's location."""
    metrics: dict[str, Any] = summarize(predictions)
    run.log_metrics(metrics, prefix=f"final_{split}_" if split == "val" else f"{split}_")
    run.log_predictions("predictions.parquet", predictions)
    if is_non_causal(recipe):
        run.set_tags({"non_causal": "true"})
        metrics["non_causal"] = True
    page = render_report(
        predictions,
        title=f"{recipe.name} on {'test' if split == 'test' else 'validation'} clips",
        facts={**facts, "Run": run.id},
        curves=history,
        pictures=functools.partial(_pictures, before=bool(recipe.history)),
        warning=NON_CAUSAL if is_non_causal(recipe) else None,
    ).encode(errors="replace")
    run.log_file("report.html", page)
    report = f"{workspace.reports}/{recipe.name}-{run.id[:8]}.html"
    files.write_bytes(report, page)
    return metrics, report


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
        # A pass for each, which seeks instead of decoding all that lies between.
        return [row for step in steps.tolist() for _, _, row in capture(source, {_THUMBNAILS: [step]})]
    except (BadSource, OSError):
        return []
