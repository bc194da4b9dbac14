"""One input's rows, at their own rate, as a few well-scaled features for each of the model's steps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actionrec.models.auto.rows import Motion
from actionrec.models.auto.timelines.poses import PoseFeatures, signed_root
from actionrec.models.base import InputSpec

COMPONENTS, POSE_COMPONENTS = 96, 24
"""The principal components that are kept of each kind of feature."""
MOST_SIGNALS = 128
"""Rows no wider than this are taken to be measurements, whose changes are features too."""


class RowPlan(NamedTuple):
    """Which rows some consecutive steps need."""

    rows: range
    bounds: Tensor
    """(2, T): the first row of each step and the row after its last, counted from `rows.start`."""

    @classmethod
    def of(cls, steps: range, *, rows_per_step: float, length: int) -> "RowPlan":
        """A step has the rows that are nearer to it than to any other step, and at least those beside it."""
        places = torch.arange(steps.start, steps.stop, dtype=torch.float64) * rows_per_step
        half = rows_per_step / 2
        stops = torch.maximum((places + half - 1e-6).ceil(), (places - 1e-6).ceil() + 1).clamp(max=length)
        starts = torch.minimum((places - half - 1e-6).ceil(), (places + 1e-6).floor()).clamp(0, length - 1)
        rows = range(max(0, int(starts[0]) - 1), min(length, int(stops[-1]) + 1))  # one more, for changes
        return cls(rows, torch.stack([starts, stops]).long() - rows.start)

    def pooled(self, rows: Tensor) -> Tensor:
        """The (T, D) mean of each step's (R, D) rows."""
        starts, stops = self.bounds.to(rows.device)[..., None]
        places = starts + torch.arange(int((stops - starts).max()), device=rows.device)  # (T, most rows)
        weights = (places < stops) / (stops - starts)
        return F.embedding_bag(places.minimum(stops - 1), rows, per_sample_weights=weights, mode="sum")


class StepFeatures(nn.Module):
    mean: Tensor
    projection: Tensor

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        self.is_motion = spec.kind == "motion"
        self.poses = PoseFeatures(*spec.shape[2:]) if spec.kind == "skeletons" else None
        self.register_buffer("mean", torch.empty(0))
        self.register_buffer("projection", torch.empty(0))

    def fit(self, sample: Sequence[tuple[RowPlan, Tensor]]) -> list[int]:
        """Learn from some pieces with their rows. Returns how many features each kind gives."""
        if self.poses:
            rows = torch.cat([rows for _, rows in sample])
            self.poses.fit(rows[:: max(1, len(rows) // 4096)])
        kinds = list(zip(*(self._kinds(piece, rows) for piece, rows in sample), strict=True))
        components = POSE_COMPONENTS if self.poses else COMPONENTS
        projections = [_principal_components(pieces, components) for pieces in kinds]
        self.mean = torch.cat([torch.cat(pieces).mean(dim=0) for pieces in kinds])
        self.projection = torch.block_diag(*projections)
        return [each.shape[1] for each in projections]

    def forward(self, piece: RowPlan, rows: Tensor) -> Tensor:
        """(T, D) from the piece's rows."""
        return (torch.cat(self._kinds(piece, rows), dim=1) - self.mean) @ self.projection

    def _kinds(self, piece: RowPlan, rows: Tensor) -> list[Tensor]:
        if self.poses:
            return [piece.pooled(each) for each in self.poses(rows)]
        if self.is_motion:
            motion = Motion.of(
                piece.pooled(signed_root(rows, least=1e-6).flatten(1)).view(-1, *rows.shape[1:])
            )
            cells = torch.cat([motion.in_frame, motion.around_actor], dim=1).flatten(1)
            # Halfway to unit length, so that a slow performer or a distant camera changes less.
            cells = cells / (cells.norm(dim=1, keepdim=True) + 1e-6).sqrt()
            return [torch.cat([cells, motion.speeds, motion.place, motion.camera], dim=1)]
        kinds = [rows := rows.flatten(1)]
        if rows.shape[1] <= MOST_SIGNALS:  # a mean alone would hide a vibration that is faster than the steps
            kinds.append(signed_root(rows.diff(dim=0, prepend=rows[:1]).abs()))
        return list(map(piece.pooled, kinds))


def _principal_components(pieces: Sequence[Tensor], count: int) -> Tensor:
    """A (D, count) projection to features of about unit size, in which the weaker components are raised.

    Most of each piece's mean is taken out first, so that the components describe what changes within a
    recording more than what sets one recording apart from another.
    """
    values = torch.cat([each - 0.8 * each.mean(dim=0) for each in pieces])
    values = values - values.mean(dim=0)
    scale = values.square().mean(dim=0).sqrt()
    scale = scale + 0.1 * scale.mean() + 1e-6
    count = min(count, *values.shape)
    _, strengths, directions = torch.svd_lowrank(values / scale, q=min(count + 8, *values.shape))
    strengths = strengths[:count] / len(values) ** 0.5
    gains = (strengths + 0.02 * strengths[0] + 1e-6) ** -0.25
    size = (strengths * gains).square().mean().sqrt()
    # What never varied in training says nothing, and must not swamp the rest if it varies later.
    return directions[:, :count] * gains / scale[:, None] * (1 / size if size > 1e-2 else 0)
