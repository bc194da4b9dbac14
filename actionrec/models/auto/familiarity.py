"""Tells footage that is unlike any in training: of another subject, or far stiller than all of it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.models.auto.rows import Embedding, Motion
from actionrec.models.base import Inputs, InputSpec

NEIGHBOURS = 8
"""A clip's likeness to the training clips is its mean cosine with this many of the nearest."""
ALIKE = 0.51
"""A clip with this likeness is familiar. Of the same actions by other people in another place, 98% reach
it, and another subject scores 0.2 to 0.5. Training footage that varies more lowers the bar."""
RARE_LIKENESS = 0.03
"""The share of the training clips whose likeness to the other groups may be under the bar."""
STILLER = 0.4
"""A clip must change by at least this share of what the stillest training clips do."""


class Familiarity(nn.Module):
    """Judges clips, or windows of a recording, given as (B, T, ...) rows by input."""

    looks: Tensor
    """(M, 2·D), of the training clips."""
    least_likeness: Tensor
    least_change: Tensor
    """One for each input."""

    def __init__(self, inputs: dict[str, InputSpec]) -> None:
        super().__init__()
        self.kinds = {name: spec.kind for name, spec in inputs.items()}
        self.register_buffer("looks", torch.empty(0, 0, dtype=torch.float16))
        self.register_buffer("least_likeness", torch.tensor(0.0))
        self.register_buffer("least_change", torch.zeros(len(inputs)))

    def measure(self, inputs: Inputs) -> Tensor:
        """(B, inputs + 2·D): how much each input changes, and then how the clip looks, if it is video."""
        changes = [_change(inputs[name].float(), kind) for name, kind in self.kinds.items()]
        looks = []
        if pictured := [name for name, kind in self.kinds.items() if kind == "embeddings"]:
            scene, patches, _ = Embedding.of(inputs[pictured[0]].float().mean(dim=1))
            looks = [F.normalize(part, dim=1) / 2**0.5 for part in (scene, patches)]
        return torch.cat([torch.stack(changes, dim=1), *looks], dim=1)

    def fit(self, measures: Tensor, groups: Tensor, *, stillest: float = 0.005) -> None:
        """Take `measure` of up to a few thousand training clips, and the number of each one's group.

        `stillest` is the share of them that may be stiller than the ones that set the bar.
        """
        changes, looks = measures[:, : len(self.kinds)], measures[:, len(self.kinds) :]
        self.least_change = STILLER * changes.quantile(stillest, dim=0, interpolation="lower")
        self.looks = looks.half()
        if looks.numel():
            # How alike a new group's clips can be expected to be. One group alone tells nothing about that.
            nearest = _likeness((looks @ looks.T).masked_fill(groups[:, None] == groups, -2)).nan_to_num(
                ALIKE
            )
            self.least_likeness = nearest.quantile(RARE_LIKENESS, interpolation="lower").clamp(max=ALIKE)

    def forward(self, inputs: Inputs) -> Tensor:
        """(B,) whether each is unfamiliar."""
        with torch.autocast(self.looks.device.type, enabled=False):
            measures = self.measure(inputs)
            changes, looks = measures[:, : len(self.kinds)], measures[:, len(self.kinds) :]
            unfamiliar = (changes < self.least_change).any(dim=1)
            if self.looks.numel():
                unfamiliar |= _likeness(looks @ self.looks.float().T) < self.least_likeness
            return unfamiliar


def _likeness(cosines: Tensor) -> Tensor:
    """The mean of each row's highest. A value under -1 is left out."""
    highest = cosines.topk(min(NEIGHBOURS, cosines.shape[1]), dim=1).values
    return highest.masked_fill(highest < -1, torch.nan).nanmean(dim=1)


def _change(clips: Tensor, kind: str) -> Tensor:
    if kind == "motion":
        motion = Motion.of(clips)
        return motion.in_frame.sum(dim=(2, 3)).mean(dim=1) + motion.camera.abs().mean(dim=(1, 2))
    series = Embedding.of(clips).scene if kind == "embeddings" else clips.flatten(2)
    return (series - series.mean(dim=1, keepdim=True)).norm(dim=-1).mean(dim=1)
