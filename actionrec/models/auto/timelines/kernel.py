"""A second opinion on each step, from the training steps that are most like it: kernel ridge regression."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

WINDOWS = ((-14, -7, 0.5), (-6, -3, 0.8), (-2, -1, 1), (0, 0, 1), (1, 2, 1), (3, 6, 0.8))
"""The first and last step of each stretch of context that is averaged, and how much it counts."""
BEHIND, AHEAD = -WINDOWS[0][0], WINDOWS[-1][1]
MOST_EXAMPLES, STEPS_AT_ONCE = 2500, 2048
SHARPNESS, RIDGE, LEAST_SCORE = 1.5, 0.3, 0.01


class KernelSteps(nn.Module):
    """It reads only how features differ from their level. Its mistakes are not those of the networks."""

    examples: Tensor
    coefficients: Tensor
    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("examples", torch.empty(0, dtype=torch.float16))
        self.register_buffer("coefficients", torch.empty(0))
        self.register_buffer("mean", torch.empty(0))

    def fit(self, features: Tensor, places: np.ndarray, shares: Tensor, weights: Tensor) -> None:
        """Learn the (N, S) `shares` of N `places` in (T, 2·D) `features`. The first are the examples."""
        steps = torch.from_numpy(places)
        self.examples = _in_context(features, steps[:MOST_EXAMPLES]).half()
        self.mean = weights @ shares / weights.sum()
        gram = RIDGE * self._likeness(self.examples.float()).double() + 1e-3 * torch.eye(len(self.examples))
        sums = torch.zeros(len(gram), shares.shape[1], dtype=torch.float64)
        for part in torch.arange(len(steps)).split(STEPS_AT_ONCE):
            likeness = self._likeness(_in_context(features, steps[part]))
            weighted = (likeness * weights[part, None]).T.double()
            gram += weighted @ likeness.double()
            sums += weighted @ (shares[part] - self.mean).double()
        self.coefficients = torch.linalg.solve(gram, sums).float().contiguous()

    def forward(self, features: Tensor) -> Tensor:
        """(T, S) logits from (T, 2·D) features."""
        likeness = self._likeness(_in_context(features, torch.arange(len(features), device=features.device)))
        return ((likeness @ self.coefficients + self.mean).clamp(min=0) + LEAST_SCORE).log()

    def _likeness(self, vectors: Tensor) -> Tensor:
        return (SHARPNESS * (vectors @ self.examples.float().T - 1)).exp()


def _in_context(features: Tensor, steps: Tensor) -> Tensor:
    """Vectors of unit length for these steps."""
    around = steps[:, None] + torch.arange(-BEHIND, AHEAD + 1, device=steps.device)
    inside = around.clamp(0, len(features) - 1)
    changes = features[:, : features.shape[1] // 2][inside].float() * (around == inside)[..., None]
    parts = [
        changes[:, BEHIND + first : BEHIND + last + 1].sum(dim=1) * weight / (last - first + 1) ** 0.75
        for first, last, weight in WINDOWS
    ]
    return F.normalize(torch.cat(parts, dim=1), dim=1)
