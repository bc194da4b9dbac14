"""What a skeleton is doing at each row, whatever its joints, unit and camera angle."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_JOINTS = 32


class PoseFeatures(nn.Module):
    """Call `fit` once on training rows. Rows are (R, persons, J joints, C coordinates)."""

    up: Tensor
    """(C,), the direction in which the mean pose is longest. Headings cancel in the mean; height does not."""
    bones: Tensor
    """(2, J) pairs of joints whose distance varies least. Their mean length is a body's size."""

    def __init__(self, joints: int, coordinates: int) -> None:
        super().__init__()
        self.used = slice(None, None, -(-joints // MAX_JOINTS))
        count = len(range(joints)[self.used])
        self.register_buffer("up", torch.eye(coordinates)[1])
        self.register_buffer("bones", torch.zeros(2, count, dtype=torch.int64))

    def fit(self, rows: Tensor) -> None:
        poses = rows[:, :, self.used].flatten(0, 1)
        poses = poses[poses.flatten(1).any(dim=1)]
        if len(poses) < 2:
            return
        poses = F.normalize((poses - poses.mean(dim=1, keepdim=True)).flatten(1), dim=1).view_as(poses)
        self.up = torch.linalg.svd(poses.mean(dim=0)).Vh[0].clone()
        distances = _distances(poses, poses)
        variation = (distances.std(dim=0) / distances.mean(dim=0)).nan_to_num(torch.inf)
        self.bones = torch.stack([torch.arange(len(variation)), variation.argmin(dim=1)])

    def forward(self, rows: Tensor) -> list[Tensor]:
        """Several (R, D) kinds of feature. A row's depend on the rows just before and after it."""
        joints = rows[:, :, self.used]
        present = joints.flatten(2).any(dim=2)[..., None]  # (R, P, 1)
        apart = _distances(joints, joints)
        size = apart[:, :, self.bones[0], self.bones[1]].mean(dim=-1)[..., None, None] * 3
        size = torch.where(size > 0, size, 1)
        centre = joints.mean(dim=2, keepdim=True)
        pose = (joints - centre) / size
        steady = present & _before(present) & _after(present)

        def change(values: Tensor) -> Tensor:
            """Appearing and vanishing are not movement."""
            return ((_after(values) - _before(values)).flatten(2) * steady).view_as(values) / 2

        first, second = torch.triu_indices(pose.shape[2], pose.shape[2], offset=int(pose.shape[2] > 1))
        distances = (apart / size)[:, :, first, second]
        height, reach = pose @ self.up, pose.norm(dim=-1)
        sideways = (pose - height[..., None] * self.up).norm(dim=-1)
        velocity = change(joints) / size
        rising, leading = velocity @ self.up, (change(centre) / size * pose).sum(dim=-1)
        movements = [rising, change(sideways), change(reach), change(pose).norm(dim=-1), leading]
        kinds = [
            distances,
            height,
            signed_root(change(distances)),
            signed_root(torch.cat([rising, velocity.norm(dim=-1), leading], dim=-1)),
            # Sorted over the joints, these are the same whichever hand does the work.
            torch.stack([height, sideways, reach], dim=2).sort().values.flatten(2),
            signed_root(torch.stack(movements, dim=2).sort().values.flatten(2)),
        ]
        if rows.shape[1] > 1:
            kinds.append(1 / (1 + _gaps_to_others(joints, present) / size[..., 0]))
        return [_over_persons(each, present) for each in kinds]


def signed_root(values: Tensor, *, least: float = 1e-3) -> Tensor:
    """It shrinks large values as a square root would, but does not enlarge errors below `least`."""
    return values / (values.abs() + least).sqrt()


def _before(values: Tensor) -> Tensor:
    return torch.cat([values[:1], values[:-1]])


def _after(values: Tensor) -> Tensor:
    return torch.cat([values[1:], values[-1:]])


def _distances(joints: Tensor, others: Tensor) -> Tensor:
    return torch.cdist(joints, others, compute_mode="donot_use_mm_for_euclid_dist")


def _gaps_to_others(joints: Tensor, present: Tensor) -> Tensor:
    """(R, P, J) distances from each joint to the nearest joint of another person, or infinity."""
    gaps = [
        _distances(joints, joints.roll(shift, 1)).amin(dim=-1).masked_fill(~present.roll(shift, 1), torch.inf)
        for shift in range(1, joints.shape[1])
    ]
    return torch.stack(gaps).amin(dim=0)


def _over_persons(values: Tensor, present: Tensor) -> Tensor:
    """(R, P, D) values as their mean over those who are there, and how far they differ from it."""
    shares = present / present.sum(dim=1, keepdim=True).clamp(min=1)
    mean = (values * shares).sum(dim=1)
    if values.shape[1] == 1:
        return mean
    return torch.cat([mean, ((values - mean[:, None]).abs() * shares).sum(dim=1)], dim=1)
