"""What the extractors that run on torch share."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from actionrec.extract.base import Capture
from actionrec.models.weights import serialise


def choose_device(device: str | None) -> torch.device:
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def seeded_weights(fetch: Callable[[], dict[str, Tensor]]) -> bytes:
    """Random weights are the same every time, so that their table is reused."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return serialise(fetch())


class TorchNetwork:
    """Calls `forward` on batches. torch spreads each call over the cores itself, so calls take turns."""

    _turn = threading.Lock()

    def __init__(
        self,
        module: nn.Module,
        forward: Callable[[Sequence[Capture], torch.device], Tensor],
        *,
        device: str | None,
        cpu_batch: int,
    ) -> None:
        self.forward, self.device = forward, choose_device(device)
        self.batch = cpu_batch * (4 if self.device.type == "cuda" else 1)
        module.to(self.device).eval()

    @torch.inference_mode()
    def __call__(self, captures: Sequence[Capture]) -> list[np.ndarray]:
        batches = (captures[start : start + self.batch] for start in range(0, len(captures), self.batch))
        # TF32 would give a GPU's store other rows than `predict` computes.
        with self._turn, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return [row for each in batches for row in self.forward(each, self.device).float().cpu().numpy()]
