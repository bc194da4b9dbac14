"""What an extractor is: a recipe's `extract` settings, with the code that makes a table's rows."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from actionrec.errors import BadSource
from actionrec.extract.playhead import Playhead
from actionrec.extract.sources import Source
from actionrec.recipe.inputs import Extraction

Capture = Any
"""What is read for a step. It is the row itself, unless a network is still to turn it into one."""
StepReader = Callable[[int], Capture | None]
"""Gives a step's capture, or None if the source has ended by then. Steps come in ascending order."""
Network = Callable[[Sequence[Capture]], Iterable[np.ndarray]]
"""Gives a row for each capture of one source. Several threads may call it at once."""


class Extractor(Extraction):
    """Extend this, declare the settings as fields, and write `reader`.

    A row must depend only on the source, the settings and the step, because ingest and prediction ask for
    different steps and start at different places. An extractor that cannot promise that sets `keeps_state`.
    """

    keeps_state: ClassVar[bool] = False
    """If true, one reader is given every step from the start of the source, whichever steps are wanted."""

    def reader(self, source: Source, playhead: Playhead) -> StepReader:
        """Begin one pass over `source`. Step k of a video is the frame `playhead.at(k / self.fps)`."""
        raise NotImplementedError(f"{type(self).__name__} must define reader(source, playhead).")

    @property
    def lead_seconds(self) -> float:
        """How far before a step's time its reader looks."""
        return 0.0

    @property
    def step_cost(self) -> float:
        """A rough guess at the core-seconds that a step takes, network included, for sizing jobs."""
        return 0.001

    def step_count(self, source: Source) -> int | None:
        """How many steps `source` has, if that can be told without reading any."""
        return None

    def for_counting(self) -> "Extractor":
        """An extractor that ends at the same step. Prediction reads its last few to find a video's length."""
        return self

    def fitted_to(self, sources: Collection[Source]) -> Self:
        """With the settings that depend on DATA filled in."""
        return self

    def for_demo(self, *, side: int) -> Self:
        """A form that needs no download and suits clips of `side` pixels."""
        return self


class NetworkExtractor(Extractor):
    """Its reader runs in a decoder process, and a frozen network then turns the captures into rows."""

    pretrained: bool = True
    """False gives seeded random weights, which need no download."""
    digest: str | None = None
    """The hash of the weights. Filled in when they are fetched."""

    def fetch_weights(self) -> bytes:
        """Download, read or draw the weights, as a safetensors file. The store and each model keep a copy."""
        raise NotImplementedError(f"{type(self).__name__} must define fetch_weights().")

    def network(self, weights: bytes, *, device: str | None, threads: int | None) -> Network:
        """Build the network from what `fetch_weights` gave.

        `device` is "cpu", "cuda" or the like, or None for a GPU if there is one. `threads` is how many one
        call should use: 1 in ingest, where each core has its own job, and None for all in prediction.
        """
        raise NotImplementedError(f"{type(self).__name__} must define network(weights, device, threads).")


def as_row(values: Any, extractor: Extractor) -> np.ndarray:
    """Numbers as the store holds them, so that prediction sees the same ones."""
    row = np.atleast_1d(np.asarray(values, np.float32))
    if not np.isfinite(row).all():
        raise BadSource(f"the extractor {extractor.kind} gave NaN or infinity")
    return row


def extractor_of(settings: Extraction) -> Extractor:
    """The layers below this one know an extractor only by its settings."""
    assert isinstance(settings, Extractor)
    return settings
