"""What a search and its Ray Tune trials say to each other, and where trials are compared."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol

from actionrec.recipe import Recipe
from actionrec.training.checkpoints import Record

Outcome = Literal["finished", "pruned", "failed"]
RUNGS = (0.25, 0.5)
"""The shares of its deciding epochs after which a trial is compared with the others."""


class Order(NamedTuple):
    """A trial to run."""

    number: int
    variant: int
    """Which of the search's jobs has the data for it."""
    recipe: Recipe
    folder: str
    epochs: int
    """Over all stages."""
    undecided_epochs: int
    """Those before the last stage that the search names. Until then some of its fields have no effect."""


class Rung(NamedTuple):
    stage: str
    merit: float


class News(NamedTuple):
    """A trial's state, as its worker reports it."""

    history: list[Record]
    rungs: list[Rung]
    seconds: float
    val: dict[str, float] | None = None
    """The finished model's validation metrics."""
    error: str | None = None


class Searching(Protocol):
    """The driver's side of a search."""

    def next_order(self) -> Order | None: ...

    def hear(self, number: int, news: News) -> None: ...

    def end(self, number: int, outcome: Outcome, *, error: str | None = None) -> None: ...

    def rungs_so_far(self) -> dict[int, list[Rung]]:
        """Those of the trials that have ended, by number."""


def merit(metrics: Mapping[str, float], metric: str, *, prefix: str = "") -> float:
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
            rungs.append(Rung(record["stage"], merit(record, metric, prefix="val_")))
    return rungs
