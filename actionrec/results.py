"""What the public functions return. Each is a plain dictionary, with the keys that `--json` prints.

Accuracies and scores are in 0..1, and times are in seconds from the start of the file.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict


class LabelRow(TypedDict):
    path: str
    label: str
    group: str | None
    split: str | None
    start_seconds: float | None
    stop_seconds: float | None


class LabelsResult(TypedDict):
    rows: list[LabelRow]
    notes: list[str]


class FileReason(TypedDict):
    path: str
    reason: str


class SkippedSegment(FileReason):
    start_seconds: float | None


class IngestResult(TypedDict):
    stored: int
    reused: int
    rejected: list[FileReason]
    skipped_segments: list[SkippedSegment]
    """The unusable segments of files whose other segments are usable."""


class TimelineMetrics(TypedDict):
    frame_accuracy: float
    edit: float
    f1_10: float
    f1_25: float
    f1_50: float
    mean_average_precision: NotRequired[float]
    """This and the next are there where labels overlap."""
    f1_50_by_label: NotRequired[dict[str, float]]


class Metrics(TypedDict):
    """Data with verbs, nouns, horizons or subsets add figures named for them, such as `top1_at_0.50s`."""

    count: int
    classes: int
    top1: float
    top1_low: float
    """With `top1_high`, the 95% interval."""
    top1_high: float
    top5: float
    mean_class_accuracy: float
    mean_top5_recall: NotRequired[float]
    mean_average_precision: NotRequired[float]
    chance: float
    """The top-1 of always naming the commonest class."""
    loss: float
    calibration_error: float
    timeline: NotRequired[TimelineMetrics]
    """Where DATA has segments of recordings."""
    non_causal: NotRequired[bool]


class EvaluateResult(Metrics):
    seen_in_training: int
    run_id: str
    report: str


class SuspectLabel(TypedDict):
    path: str
    start_seconds: float | None
    label: str
    suggested: str


class TrainResult(TypedDict):
    run_id: str
    model: str
    """The registered version, as `models:/NAME/VERSION`."""
    test: Metrics | None
    val: NotRequired[Metrics]
    """Where there are no test clips."""
    cross_validation: NotRequired[Metrics]
    """With `data.folds`."""
    report: str | None
    chosen: dict[str, str]
    """What the model chose for itself, in words."""
    suspect_labels: list[SuspectLabel]
    """The likeliest mistake comes first."""
    doubted_gaps: list[dict[str, Any]]
    """Stretches between annotations that seem to hold an event, and were left out of training."""


class TrialRow(TypedDict):
    trial: int
    settings: dict[str, Any]
    outcome: str
    """`finished`, `pruned` or `failed`."""
    best: bool
    epochs: int
    seconds: float
    val: dict[str, float] | None
    error: str | None
    run_id: str | None


class TuneResult(TrainResult):
    best: dict[str, Any]
    """The best trial's settings, by their dotted names."""
    trials: list[TrialRow]
    table: str


class PredictedSegment(TypedDict):
    start_seconds: float
    stop_seconds: float
    label: str
    score: float


class MissingStretch(TypedDict):
    start_seconds: float
    stop_seconds: float
    cause: str


class Prediction(TypedDict):
    path: str
    label: str | None
    """None for an input that a batch rejected."""
    scores: Mapping[str, float]
    """By class, with the likeliest first."""
    unfamiliar: NotRequired[bool]
    """Whether the footage is unlike any in training, from models that can tell."""
    gaps: NotRequired[list[MissingStretch]]
    """The stretches that have no readable picture, if there are any."""
    start_seconds: NotRequired[float]
    stop_seconds: NotRequired[float]
    segments: NotRequired[list[PredictedSegment]]
    """This and the next two are there in a timeline."""
    window_seconds: NotRequired[float]
    stride_seconds: NotRequired[float]
    reason: NotRequired[str]
    """Why a batch rejected the input."""


class DemoResult(TrainResult):
    prediction: Prediction
    expected: str
    data: str


class ExplainResult(Prediction):
    output: str
    seconds: list[float]
    """The times of the frames that were drawn."""
    weights: list[float] | None
    """The model's attention to each of them, if it has attention over time."""


class RollbackResult(TypedDict):
    version: int
    previous_champion: int | None
    reason: str
    run_id: str


class PromoteResult(RollbackResult):
    promoted: bool
    forced: bool
    evidence: dict[str, Any]
    """The figures behind `reason`."""


class TableSummary(TypedDict):
    name: str
    path: str
    format_version: int | None
    algorithm_version: int | None
    decoder: str | None
    settings: dict[str, Any] | None
    sources: int
    rows: int
    shards: int
    bytes: int
    last_used: str


class StoredReject(FileReason):
    table: str | None
    """None if the file is unusable for every table."""


class ModelSummary(TypedDict):
    name: str
    versions: list[int]
    descriptions: dict[str, str]
    """Each version's recipe and accuracy, by its number."""
    aliases: dict[str, int]


class FolderSummary(TypedDict):
    path: str
    bytes: int
    last_written: str


class UnfinishedRun(FolderSummary):
    run_id: str
    status: str


class Removed(FileReason):
    kind: str
    bytes: int


class InspectResult(TypedDict):
    """The keys that are always there describe the workspace as it was found. Each option adds its own."""

    workspace: str
    empty: bool
    bytes: int
    tables: list[TableSummary]
    rejected: list[StoredReject]
    models: list[ModelSummary]
    unfinished_runs: list[UnfinishedRun]
    predictions: list[FolderSummary]
    scratch: list[FolderSummary]
    sheet: NotRequired[str]
    damaged: NotRequired[list[FileReason]]
    removed: NotRequired[list[Removed]]
    kept: NotRequired[list[FileReason]]
    forgotten: NotRequired[int]
    dry_run: NotRequired[bool]
