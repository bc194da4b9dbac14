"""What a search sends to its Ray Tune trials, what they report back, and when they are compared."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from actionrec.recipe import Recipe
from actionrec.training.checkpoints import Record

RUNGS = (0.25, 0.5)
"""The shares of its deciding epochs after which a trial is compared with the others."""


@dataclass(frozen=True)
class TrialPlan:
    number: int
    variant: int
    """Which of the search's jobs has the data for it."""
    recipe: Recipe = field(repr=False)
    folder: str
    epochs: int
    """Over all stages."""
    undecided_epochs: int
    """Those before the last stage that the search names. Until then some of its fields have no effect."""


class Rung(NamedTuple):
    stage: str
    score: float


class TrialStatus(NamedTuple):
    history: list[Record]
    rungs: list[Rung]
    seconds: float
    val: dict[str, float] | None = None
    """The finished model's validation metrics."""
    error: str | None = None


class TrialKeeper(Protocol):
    """The driver's side of a search."""

    def start_next(self) -> TrialPlan | None: ...

    def update(self, number: int, status: TrialStatus) -> bool:
        """Record how a trial stands. Returns whether it is to go on."""

    def fail(self, number: int, error: str) -> None: ...


def score_of(metrics: Mapping[str, float], metric: str, *, prefix: str = "") -> float:
    """Higher is better. Accuracies on few clips often tie, and the loss then decides."""
    loss = metrics[f"{prefix}loss"]
    if metric == "auto":
        metric = "f1_50" if f"{prefix}f1_50" in metrics else "top1"
    return -loss if metric == "loss" else metrics.get(prefix + metric, 0) - 1e-7 * loss


def find_rungs(history: list[Record], *, epochs: int, metric: str) -> list[Rung]:
    """The first validation at or after each of `RUNGS` that the trial has reached."""
    rungs = []
    for share in RUNGS:
        later = history[max(0, math.ceil(share * epochs) - 1) :]
        if record := next((record for record in later if "val_loss" in record), None):
            rungs.append(Rung(record["stage"], score_of(record, metric, prefix="val_")))
    return rungs
