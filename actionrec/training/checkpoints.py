"""A run's saved state. It holds no random state, because every step seeds its own."""

import io
import pickle
import time
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from actionrec.console import say
from actionrec.fs import files
from actionrec.fs.formats import check_format

FORMAT_VERSION = 1
MAX_SHARE_OF_TIME = 0.03

Record = dict[str, Any]
"""One epoch's stage, number, rates and metrics."""


@dataclass
class Progress:
    stage: int = 0
    step: int = 0
    """Optimiser steps taken in the stage."""
    totals: Tensor = field(default_factory=lambda: torch.zeros(3))
    """The unfinished epoch's summed loss, right answers and clips, on all ranks together."""
    optimiser: dict[str, Any] | None = None
    best_weights: dict[str, Tensor] | None = None
    best_merit: tuple[float, ...] = ()
    history: list[Record] = field(default_factory=list)
    seeds_by_content: bool = False
    """Whether `cached_views` are drawn by a clip's content. A checkpoint of 0.1.0 drew them by its index."""


class Checkpoints:
    def __init__(self, folder: str, *, every_seconds: float) -> None:
        self.uri = f"{folder}/checkpoint.pt"
        self.every_seconds = every_seconds
        self._due = time.monotonic() + every_seconds

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, model: nn.Module, progress: Progress) -> None:
        began, buffer = time.monotonic(), io.BytesIO()
        torch.save({"format_version": FORMAT_VERSION, "model": model.state_dict(), **vars(progress)}, buffer)
        files.write_bytes(self.uri, buffer.getvalue())
        now = time.monotonic()
        self._due = now + (self.every_seconds and max(self.every_seconds, (now - began) / MAX_SHARE_OF_TIME))

    def load(self, model: nn.Module) -> Progress | None:
        """Restore the model from the last checkpoint, if there is one."""
        if not files.stat(self.uri):
            return None
        saved = io.BytesIO(files.read_bytes(self.uri))
        try:
            state = torch.load(saved, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
            say(f"The checkpoint {self.uri} is damaged, so training starts again from the beginning.")
            return None
        check_format(state.pop("format_version"), known=FORMAT_VERSION, what=f"The checkpoint {self.uri}")
        model.load_state_dict(state.pop("model"))
        return Progress(**state)
