"""Fixed-length descriptors of skeleton clips, for any set of joints in 2D or 3D.

Shapes use B clips, T time steps, P persons, J joints, C coordinates, and N = B·P tracks of one person each.
Poses are turned onto a template that is learnt from the training clips, so nothing here names a joint.
"""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

MAX_JOINTS, MAX_PAIRS, PROJECTIONS = 32, 150, 160
TEMPLATE_POSES = 4096


class SkeletonDescriptors(nn.Module):
    """Call `fit` once on training clips. What it learns is in the state dictionary, at fixed shapes.

    No descriptor depends on the origin, the unit, the body's size or the order of the persons. Only
    `orientation` depends on the camera's angle. It is for classes that differ in nothing else, such as a
    thumb up and a thumb down.
    """

    joints: Tensor
    """(J,) indices of the joints that are used."""
    template: Tensor
    """(J, C), the mean pose."""
    steadiness: Tensor
    """(J,) weights that add up to 1, largest for the joints that stray least from the template."""
    up: Tensor
    """(C,), the template's direction that points the same way in most training clips."""
    partners: Tensor
    """(J,), each joint's counterpart on the other side of the body."""
    reflection: Tensor
    """(C, C), which swaps the template's sides."""
    pairs: Tensor
    """(2, pairs) of joints whose distance is measured."""
    projections: Tensor

    def __init__(self, joints: int, coordinates: int) -> None:
        super().__init__()
        used, random = min(joints, MAX_JOINTS), torch.Generator().manual_seed(0)
        pairs = torch.triu_indices(used, used, offset=int(used > 1))
        buffers = {
            "joints": torch.arange(used),
            "template": torch.zeros(used, coordinates),
            "steadiness": torch.full((used,), 1 / used),
            "up": torch.eye(coordinates)[1],
            "partners": torch.arange(used),
            "reflection": torch.eye(coordinates),
            "pairs": pairs[:, torch.randperm(pairs.shape[1], generator=random)[:MAX_PAIRS]],
            "projections": torch.randn(2 * used * coordinates, PROJECTIONS, generator=random),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)

    @torch.no_grad()
    def fit(self, clips: Tensor) -> None:
        """Learn the template from (B, T, P, J, C) clips. It uses no labels; a few hundred clips suffice."""
        poses = clips.flatten(0, 2).float()
        poses = poses[poses.flatten(1).any(dim=1)]
        if not len(poses):
            return
        poses = poses[torch.linspace(0, len(poses) - 1, min(len(poses), TEMPLATE_POSES)).long()]
        self.joints = _spread_joints(poses, len(self.joints))
        poses = poses[:, self.joints]

        # Generalised Procrustes analysis (Gower, 1975), with each joint weighted by its inverse variance.
        template, weights = poses[len(poses) // 2], torch.full_like(self.steadiness, 1 / len(self.joints))
        for _ in range(6):
            centred = poses - _centre(poses, weights)
            centred = centred / _positive(_radius(centred))[:, None, None]
            turns = _nearest_rotation(centred.mT @ (template * weights[:, None]))
            template = (centred @ turns).mean(dim=0)
            variance = (centred @ turns - template).square().sum(dim=-1).mean(dim=0)
            weights = F.normalize(1 / (variance + 0.1 * variance.mean() + 1e-9), p=1, dim=0)
        self.template, self.steadiness = template - _centre(template, weights), weights
        self.up = torch.linalg.svd(turns.mean(dim=0)).Vh[0].clone()
        self.partners, self.reflection = _symmetry(self.template)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        """(B, T, P, J, C) clips, in which an absent person is all zero, to float32 (B, D) descriptors."""
        with torch.autocast(clips.device.type, enabled=False):
            tracks = _fill_absences(clips.float().transpose(1, 2).flatten(0, 1))[:, :, self.joints]
            present = tracks.flatten(1).any(dim=1).view(len(clips), -1)  # (B, P)
            centres = _centre(tracks, self.steadiness)
            size = _positive(_radius(tracks - centres).median(dim=1).values)
            size = size[:, None, None, None]
            poses, path = (tracks - centres) / size, (centres - centres.mean(dim=1, keepdim=True)) / size
            found = self._describe(poses, path)
            if present.shape[1] > 1:
                gaps = _gaps_to_others(tracks, present) / size[..., 0]
                found["interaction"] = _extremes(1 / (1 + gaps), parts=(1, 2, 4))
            # Persons count by how much they move, so that a bystander changes little.
            moved = (poses + path).diff(dim=1).norm(dim=-1).mean(dim=(1, 2)).view_as(present)
            shares = F.normalize((moved + 1e-6) * present, p=1, dim=1)[..., None]
            return {name: (each.unflatten(0, present.shape) * shares).sum(1) for name, each in found.items()}

    def _describe(self, poses: Tensor, path: Tensor) -> dict[str, Tensor]:
        """Describe centred (N, T, J, C) poses, whose centres follow the (N, T, 1, C) path."""
        match = poses.mT @ (self.template * self.steadiness[:, None])  # (N, T, C, C)
        turn = _nearest_rotation(match.mean(dim=1, keepdim=True))  # one for the whole clip
        orientation = torch.cat([_nearest_rotation(match), _signed_root(path)], dim=2)

        # Each step is also turned about the vertical alone, which keeps bending and drops the heading.
        vertical = (turn @ self.up)[..., None]  # (N, 1, C, 1), in the camera's coordinates
        headings = _nearest_rotation(match + 100 * vertical * self.up)
        upright = poses @ headings + (path @ vertical) * self.up

        timing = _even_in_motion(poses)
        poses, path, upright = (
            (timing @ each.flatten(2)).view_as(each) for each in (poses @ turn, path @ turn, upright)
        )
        either_side = self._either_side(upright)
        distances = (poses[:, :, self.pairs[0]] - poses[:, :, self.pairs[1]]).norm(dim=-1)
        return {
            "pose": _extremes(poses, parts=(1, 2, 4)),
            "pose_either_side": _extremes(either_side, parts=(1, 2, 3)),
            "distances": _extremes(distances, parts=(1, 2)),
            "velocity": _extremes(_signed_root(_velocity(poses + path)), parts=(1, 2, 4)),
            "movement": self._movement(upright),
            "movement_either_side": self._movement(either_side),
            "orientation": _extremes(orientation, parts=(1, 2)),
        }

    def _either_side(self, poses: Tensor) -> Tensor:
        """Poses that are the same for a left-handed and a right-handed performer.

        Of two partner joints, one holds their sum and the other the size of their difference.
        """
        mirrored = poses[:, :, self.partners] @ self.reflection
        is_first = torch.arange(len(self.partners), device=poses.device) <= self.partners
        return torch.where(is_first[:, None], poses + mirrored, (poses - mirrored).abs())

    def _movement(self, poses: Tensor) -> Tensor:
        """How far pose and velocity reach in random directions, which shows what joints do together."""
        states = torch.cat([poses, 3 * _velocity(poses)], dim=2).flatten(2)
        return _extremes(states @ self.projections, parts=(1, 2))


def _centre(poses: Tensor, weights: Tensor) -> Tensor:
    return (poses * weights[:, None]).sum(dim=-2, keepdim=True)


def _radius(centred: Tensor) -> Tensor:
    return centred.square().sum(dim=-1).mean(dim=-1).sqrt()


def _positive(size: Tensor) -> Tensor:
    """An absent person, or a single point, has no size to divide by."""
    return torch.where(size > 0, size, 1)


def _signed_root(values: Tensor) -> Tensor:
    """Like a square root, it shrinks a tracker's jumps. Unlike one, it does not enlarge rounding errors."""
    return values / (values.abs() + 1e-3).sqrt()


def _nearest_rotation(matrices: Tensor) -> Tensor:
    """Kabsch's solution. It is never a reflection, so left stays left."""
    left, _, right = torch.linalg.svd(matrices)
    last = left[..., -1:] * torch.linalg.det(left @ right).sign()[..., None, None]
    return torch.cat([left[..., :-1], last], dim=-1) @ right


def _spread_joints(poses: Tensor, count: int) -> Tensor:
    """`count` joints that are far apart, so that the many points of a face do not crowd out a body."""
    sample = poses[:: max(1, len(poses) // 256)]
    apart = torch.cdist(sample, sample).mean(dim=0).fill_diagonal_(-1)
    chosen = [int(apart.sum(dim=1).argmax())]
    while len(chosen) < count:
        chosen.append(int(apart[chosen].amin(dim=0).argmax()))
    return torch.tensor(sorted(chosen), device=poses.device)


def _symmetry(template: Tensor) -> tuple[Tensor, Tensor]:
    """The reflection across a principal axis that best maps joints onto other joints, and which those are."""
    centred = template - template.mean(dim=0)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors.T
    reflections = torch.eye(len(axes), device=axes.device) - 2 * axes[:, :, None] * axes[:, None, :]
    costs = torch.cdist(centred @ reflections, centred).square()  # (C, J, J)
    partners = torch.stack([torch.from_numpy(linear_sum_assignment(each)[1]) for each in costs.cpu()])
    partners = partners.to(axes.device)
    errors = costs.take_along_dim(partners[..., None], dim=-1).mean(dim=(1, 2))
    # A flat body is its own mirror image from front to back, but that pairs no joints.
    paired = (partners != torch.arange(len(template), device=axes.device)).float().mean(dim=1)
    best = (errors + 1e3 * (paired < 1 / 3)).argmin()
    return partners[best].clone(), reflections[best].clone()


def _fill_absences(tracks: Tensor) -> Tensor:
    """Give the steps of (N, T, J, C) tracks at which the person is absent the nearest pose that there is."""
    absent = (~tracks.flatten(2).any(dim=2)).float()
    # Resizing in time blends the steps beside an absence with its zeros, so those are avoided too.
    unfit = absent + F.max_pool1d(absent, 3, stride=1, padding=1)
    steps = torch.arange(tracks.shape[1], device=tracks.device)
    nearest = ((steps[:, None] - steps).abs() + len(steps) * unfit[:, None]).argmin(dim=-1)
    return tracks.take_along_dim(nearest[..., None, None], dim=1)


def _gaps_to_others(tracks: Tensor, present: Tensor) -> Tensor:
    """(N, T, J) distances from each joint to the nearest joint of another person, or infinity."""
    people = tracks.unflatten(0, present.shape)  # (B, P, T, J, C)
    gaps = torch.full_like(people[..., 0], torch.inf)
    for other in range(present.shape[1]):
        to_other = torch.cdist(people, people[:, other, None], compute_mode="donot_use_mm_for_euclid_dist")
        counts = present[:, other, None] & (torch.arange(present.shape[1], device=tracks.device) != other)
        gaps = torch.where(counts[..., None, None], gaps.minimum(to_other.amin(dim=-1)), gaps)
    return gaps.flatten(0, 1)


def _even_in_motion(poses: Tensor) -> Tensor:
    """(N, T, T) weights that resample each track at equal amounts of motion, so pace and pauses drop out."""
    steps = poses.shape[1]
    speed = _smooth(poses).diff(dim=1).square().mean(dim=(2, 3)).sqrt()
    speed = speed + 0.05 * speed.mean(dim=1, keepdim=True) + 1e-4
    speed = speed / speed.sum(dim=1, keepdim=True)
    wanted = torch.linspace(0, 1, steps, device=poses.device)[:, None]
    # An amount of motion is reached after as many steps as it has covered, wholly or in part.
    positions = ((wanted - (speed.cumsum(dim=1) - speed)[:, None]) / speed[:, None]).clamp(0, 1).sum(dim=-1)
    return (1 - (positions[..., None] - torch.arange(steps, device=poses.device)).abs()).clamp(min=0)


def _smooth(values: Tensor) -> Tensor:
    series = F.avg_pool1d(values.flatten(2).mT, 3, stride=1, padding=1, count_include_pad=False)
    return series.mT.reshape(values.shape)


def _velocity(values: Tensor) -> Tensor:
    return _smooth(values).diff(dim=1, prepend=values[:, :1])


def _extremes(values: Tensor, *, parts: tuple[int, ...]) -> Tensor:
    """The highest and lowest of each of the (N, T, ...) values, in each part of each division of time."""
    series = values.flatten(2).mT
    both = torch.cat([series, -series], dim=1)
    return torch.cat([F.adaptive_max_pool1d(both, count) for count in parts], dim=-1).flatten(1)
