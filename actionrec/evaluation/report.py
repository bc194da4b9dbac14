"""An evaluation as one HTML page that needs no network and runs no script."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from actionrec.datasets.clips import Clip
from actionrec.evaluation import metrics
from actionrec.evaluation.charts import Chart, line_chart
from actionrec.evaluation.metrics import Predictions, Result
from actionrec.evaluation.strips import draw_strips
from actionrec.evaluation.timelines import summarize_timelines, tally_by_label

MATRIX_CLASSES = 20
CONFUSED_PAIRS = 10
MISTAKES = 12
PICTURED_SUSPECTS = 12

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}

Pairs = Counter[tuple[str, str | None]]
"""Clips by (true class, predicted class or None)."""


@dataclass(frozen=True)
class Mistake:
    clip: Clip
    predicted: str
    confidence: float
    true_probability: float | None
    """None if the model lacks the clip's class."""
    frames: list[str]
    """JPEG files in base 64."""


class Suspect(NamedTuple):
    """A training clip whose label the model doubts."""

    clip: Clip
    suggested: str


@dataclass(frozen=True)
class Details:
    """What a run knows besides its predictions."""

    class_sizes: Mapping[str, Counter[str]] = field(default_factory=dict)
    """The clips in each class, by split."""
    rejected: Sequence[tuple[str, str]] = ()
    """Each file or segment that could not be used, with the reason."""
    suspects: Sequence[Suspect] = ()
    """Likeliest first."""
    doubted_gaps: Sequence[Mapping[str, Any]] = ()
    """The `path`, `start_seconds`, `stop_seconds` and `events` of each gap that training left out."""
    cross_validation: Predictions | None = None


def render_report(
    predictions: Predictions,
    *,
    title: str,
    facts: dict[str, str],
    curves: list[dict[str, Any]],
    pictures: Callable[[Clip], list[bytes]],
    warning: str | None = None,
    details: Details | None = None,
) -> str:
    """Return the page, to be saved as UTF-8.

    `curves` has an entry per epoch, in order: `stage`, `train_loss`, `train_top1` and, where there was
    validation, `val_loss` and `val_top1`. `pictures` gives a few JPEG frames of a clip, or none, and is
    called only for the mistakes and suspects that are shown.
    """
    details = details or Details()
    pooled = details.cross_validation
    classes = metrics.per_class(predictions)
    sizes = {result.name: result.count for result in classes}
    labels = (clip.label for clip in predictions.dataset.clips)
    pairs: Pairs = Counter(zip(labels, predictions.predicted, strict=True))
    confusions = [(true, guess, n) for (true, guess), n in pairs.most_common() if guess not in (true, None)]
    return TEMPLATES.get_template("report.html.jinja").render(
        title=title,
        facts=facts,
        warning=warning,
        predictions=predictions,
        summary=metrics.summarize(predictions),
        unknown=int((predictions.truth < 0).sum()),
        unscored=predictions.predicted.count(None),
        horizon_charts=_horizon_charts(predictions),
        learning_charts=_learning_charts(curves),
        classes=_worst_first(classes),
        groups=_worst_first(metrics.per_group(predictions)),
        subsets=_worst_first(metrics.per_subset(predictions)),
        sizes=sizes,
        pairs=pairs,
        matrix=_matrix_classes(predictions, confusions, sizes),
        confusions=confusions[:CONFUSED_PAIRS],
        mistakes=_worst_mistakes(predictions, pictures),
        doubt=metrics.doubt(pooled or predictions),
        details=details,
        suspect_frames=[_encoded(pictures(each.clip)) for each in details.suspects[:PICTURED_SUSPECTS]],
        timelines=_timelines(predictions),
        pooled=pooled and metrics.summarize(pooled),
        pooled_timeline=summarize_timelines(pooled.recordings) if pooled and pooled.recordings else None,
        pooled_classes=pooled and _worst_first(metrics.per_class(pooled)),
        pooled_groups=pooled and _worst_first(metrics.per_group(pooled)),
    )


def _timelines(predictions: Predictions) -> dict[str, Any] | None:
    if not (recordings := predictions.recordings):
        return None
    tallies = tally_by_label(recordings)
    return {
        "figures": summarize_timelines(recordings),
        "tallies": sorted(tallies.items(), key=lambda item: item[1].f1),
        # Steps of the golden angle keep hues apart. Every fifth is alike, so its shade differs.
        "colours": {
            label: f"hsl({round(215 + 137.5 * index) % 360} 65% {(78, 62, 88)[index // 5 % 3]}%)"
            for index, label in enumerate(tallies)
        },
        "strips": draw_strips(recordings),
    }


def _encoded(jpegs: list[bytes]) -> list[str]:
    return [base64.b64encode(jpeg).decode() for jpeg in jpegs]


def _worst_first(results: list[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (result.top1, -result.count))


def _matrix_classes(
    predictions: Predictions, confusions: list[tuple[str, str, int]], sizes: dict[str, int]
) -> list[str]:
    """Every class if the matrix stays readable, or else those of the commonest confusions, side by side."""
    every = list(dict.fromkeys([*predictions.dataset.labels, *sizes]))
    if len(every) <= MATRIX_CLASSES:
        return every
    confused = [name for true, guess, _ in confusions for name in (true, guess)]
    return list(dict.fromkeys([*confused, *sizes]))[:MATRIX_CLASSES]


def _worst_mistakes(predictions: Predictions, pictures: Callable[[Clip], list[bytes]]) -> list[Mistake]:
    """The most confident wrong answers, taking each kind of confusion in turn so that none fills the page."""
    dataset, truth, guesses = predictions.dataset, predictions.truth, predictions.guesses[:, 0]
    scores = predictions.scores[:, predictions.headline]
    wrong = np.flatnonzero(~predictions.correct & (guesses >= 0))
    seen: Counter[tuple[str, int]] = Counter()
    turns = {}
    for i in wrong[np.argsort(-scores[wrong, guesses[wrong]], kind="stable")].tolist():
        kind = dataset.clips[i].label, guesses[i]
        seen[kind] += 1
        turns[i] = seen[kind]
    mistakes = [
        Mistake(
            dataset.clips[i],
            predicted=dataset.labels[guesses[i]],
            confidence=float(scores[i, guesses[i]]),
            true_probability=float(scores[i, truth[i]]) if truth[i] >= 0 else None,
            frames=_encoded(pictures(dataset.clips[i])),
        )
        for i in sorted(turns, key=turns.__getitem__)[:MISTAKES]
    ]
    return sorted(mistakes, key=lambda mistake: -mistake.confidence)


def _horizon_charts(predictions: Predictions) -> list[Chart]:
    if not predictions.horizons_seconds:
        return []
    found = predictions.by_horizon
    kinds = {"Action": "", "Verb": "verb_", "Noun": "noun_"}
    return [
        line_chart(
            f"Top-{k} accuracy",
            {name: found[f"{kind}top{k}"].tolist() for name, kind in kinds.items() if f"{kind}top1" in found},
            x_title="Seconds before the action",
            x_labels=[f"{seconds:.3g}" for seconds in predictions.every_horizon.seconds],
            percent=True,
        )
        for k in (1, 5)
        if k == 1 or k < len(predictions.dataset.labels)
    ]


def _learning_charts(curves: list[dict[str, Any]]) -> list[Chart]:
    if len(curves) < 2:
        return []
    splits = {"Training": "train", "Validation": "val"}
    return [
        line_chart(
            title,
            {name: [epoch.get(f"{split}_{metric}") for epoch in curves] for name, split in splits.items()},
            x_title="Epoch",
            x_labels=[str(i + 1) for i in range(len(curves))],  # counted through all stages
            percent=metric == "top1",
            stages=[str(epoch["stage"]) for epoch in curves],
        )
        for title, metric in (("Loss", "loss"), ("Top-1 accuracy", "top1"))
    ]
