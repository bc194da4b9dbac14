"""A clip's rows over time, (B, T, ...), as a few vectors (B, D) that each describe one thing about it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actionrec.errors import ActionrecError
from actionrec.models.auto.rows import Embedding, Motion
from actionrec.models.base import InputSpec

Descriptors = dict[str, Tensor]
NOISE = 0.005
"""A change in an embedding that is smaller than this share of it is not scaled up."""


class Describer(nn.Module):
    def fit(self, clips: Tensor) -> None:
        """Learn what is needed from a few hundred training clips, without their labels."""


class AppearanceDescriptors(Describer):
    def __init__(self, *, follows_motion: bool) -> None:
        super().__init__()
        self.follows_motion = follows_motion

    def forward(self, clips: Tensor) -> Descriptors:
        scene, patches, actor = Embedding.of(clips)
        detail, name = (actor, "actor") if self.follows_motion else (patches, "patches")
        noise = NOISE * scene.norm(dim=-1).mean(dim=1, keepdim=True)
        centred = detail - detail.mean(dim=1, keepdim=True)
        found = {
            "scene": scene.mean(dim=1),
            name: detail.mean(dim=1),
            f"change of the {name}": (centred.square().mean(dim=1) + 1e-8).sqrt(),
            "order of the scene": _order(scene),
            f"order of the {name}": _order(detail),
        }
        if self.follows_motion:
            found["actor against the scene"] = (actor - patches).mean(dim=1)
        return {title: _shortened(vector, noise) for title, vector in found.items()}


class MotionDescriptors(Describer):
    def forward(self, clips: Tensor) -> Descriptors:
        motion = Motion.of(clips)
        speeds = [_in_parts(motion.speeds, 5).sqrt(), _in_parts((motion.camera / 2).tanh(), 5) / 2]
        return {
            "motion in the frame": _shortened(_in_parts(motion.in_frame.sqrt(), 3), 0.01),
            "motion of the actor": _shortened(_in_parts(motion.around_actor.sqrt(), 3), 0.01),
            "motion to either side": _shortened(_in_parts(_either_side(motion.around_actor).sqrt(), 5), 0.01),
            "speeds": torch.cat(speeds, dim=1),
        }


class FeatureDescriptors(Describer):
    """For a user's own features, whose columns may each have another unit."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, clips: Tensor) -> None:
        std, self.mean = torch.std_mean(clips, dim=(0, 1), correction=0)
        self.std = torch.where(std > 1e-6 * self.mean.abs(), std, 1)

    def forward(self, clips: Tensor) -> Descriptors:
        clips = ((clips - self.mean) / self.std).clamp(-10, 10)
        return {
            "mean": clips.mean(dim=1),
            "peak": clips.amax(dim=1),
            "change": torch.cat([clips.std(dim=1, correction=0), clips.diff(dim=1).abs().mean(dim=1)], dim=1),
            "order": _order(clips),
        }


def describer_for(spec: InputSpec, *, follows_motion: bool) -> nn.Module:
    match spec.kind:
        case "embeddings":
            return AppearanceDescriptors(follows_motion=follows_motion)
        case "motion":
            return MotionDescriptors()
        case "skeletons":
            from actionrec.models.auto.skeletons import SkeletonDescriptors

            return SkeletonDescriptors(*spec.shape[2:])
        case "features" if len(spec.shape) == 2:
            return FeatureDescriptors(spec.shape[1])
    raise ActionrecError(
        f"The model auto reads embeddings, motion, skeletons or a vector a step, not {spec.kind} of shape "
        f"{spec.shape[1:]}. Change the input's extract.kind, or choose another recipe."
    )


def _either_side(cells: Tensor) -> Tensor:
    """(B, T, 16, 24) histograms added to their mirror image. Its two halves are alike, so one is kept."""
    grid, turns = cells.unflatten(2, (4, 4)).unflatten(-1, (3, 8)), torch.arange(8)
    flow, across, down = grid.flip(3).unbind(-2)
    # Mirroring negates x. For the gradient of the flow's x component, which is negated too, that leaves y.
    mirrored = [flow[..., (4 - turns) % 8], across[..., -turns % 8], down[..., (4 - turns) % 8]]
    return (grid + torch.stack(mirrored, dim=-2))[:, :, :, :2]


def _order(series: Tensor) -> Tensor:
    """The first three cosine coefficients over time. Playing a clip backwards negates the odd ones."""
    steps = series.shape[1]
    times = (torch.arange(steps, device=series.device) + 0.5) / steps
    waves = torch.cos(math.pi * torch.arange(1, 4, device=series.device)[:, None] * times) / steps
    return (waves @ (series - series.mean(dim=1, keepdim=True))).flatten(1)


def _in_parts(series: Tensor, count: int) -> Tensor:
    """The means over `count` overlapping parts of the time."""
    steps = series.shape[1]
    places = (torch.arange(steps, device=series.device) + 0.5) / steps * count - 0.5
    weights = (1 - (places - torch.arange(count, device=series.device)[:, None]).abs()).clamp(min=0)
    return (F.normalize(weights, p=1, dim=1) @ series.flatten(2)).flatten(1)


def _shortened(vectors: Tensor, noise: Tensor | float) -> Tensor:
    """To unit length, except that a vector no longer than `noise` stays short."""
    return vectors / (vectors.square().sum(dim=-1, keepdim=True) + noise**2 + 1e-12).sqrt()
