"""What `auto`'s skeleton descriptors ignore, and what they tell apart."""

import pytest
import torch
from scipy.spatial.transform import Rotation

from actionrec.models.auto.skeletons import SkeletonDescriptors

STEPS = 32
# Hips, neck, head, then the left and right shoulder, hand and foot.
BODY = torch.tensor(
    [[0, 0, 0], [0, 5, 0], [0, 7, 1], [2, 5, 0], [-2, 5, 0], [4, 1, 2], [-4, 1, 2], [1, -8, 0], [-1, -8, 0]]
).float()
PARTNERS = [0, 1, 2, 4, 3, 6, 5, 8, 7]
LEFT_HAND = 5


def wandering(body, *, clips=8, persons=1, seed=0):
    """(B, T, P, J, C) clips in which each joint, and the whole body, drifts at random."""
    random = torch.Generator().manual_seed(seed)
    shape = (clips, STEPS, persons, *body.shape)
    joints = 0.1 * torch.randn(shape, generator=random).cumsum(dim=1)
    return body + joints + torch.randn((*shape[:3], 1, shape[4]), generator=random).cumsum(dim=1) / 3


def raising_left_hand(amounts):
    clip = BODY.repeat(1, STEPS, 1, 1, 1)
    clip[0, :, 0, LEFT_HAND, 1] += 7 * amounts
    return clip


def fitted(clips):
    describe = SkeletonDescriptors(*clips.shape[-2:])
    describe.fit(clips)
    return describe


def changed(describe, clips, others, *, by=0.01):
    """The descriptors that move by more than a share of their length, for any clip."""
    before, after = describe(clips), describe(others)
    return {k for k in before if ((before[k] - after[k]).norm(dim=1) > by * before[k].norm(dim=1)).any()}


@pytest.mark.parametrize("persons", [1, 2])
@pytest.mark.parametrize("coordinates", [2, 3])
def test_only_orientation_sees_the_camera_and_none_the_origin_or_unit(coordinates, persons):
    clips = wandering(BODY[:, :coordinates], persons=persons)
    describe = fitted(clips)
    angles = [0.4, 2.0, -1.1] if coordinates == 3 else [0, 0, 2.0]
    turn = torch.tensor(Rotation.from_rotvec(angles).as_matrix()).float()[:coordinates, :coordinates]

    assert changed(describe, clips, clips * 40 + 500) == set()
    assert changed(describe, clips, clips @ turn) == {"orientation"}


def test_left_differs_from_right_except_where_it_is_meant_not_to():
    training = wandering(BODY)
    mirror = torch.tensor([-1, 1, 1])
    describe = fitted(torch.cat([training, training[..., PARTNERS, :] * mirror]))
    left = raising_left_hand(torch.linspace(0, 1, STEPS))

    assert describe.partners.tolist() == PARTNERS
    differing = changed(describe, left, left[..., PARTNERS, :] * mirror, by=0.05)
    assert differing >= {"pose", "distances", "velocity", "movement"}
    assert not differing & {"pose_either_side", "movement_either_side"}


def test_a_reversed_clip_differs_and_one_with_a_pause_hardly_does():
    describe = fitted(wandering(BODY))
    steady = raising_left_hand(torch.linspace(0, 1, STEPS))
    late = raising_left_hand(torch.linspace(-1, 1, STEPS).clamp(min=0))
    own, paused, backwards = describe(steady), describe(late), describe(steady.flip(1))

    for name in own.keys() - {"orientation"}:
        assert (own[name] - backwards[name]).norm() > 2 * (own[name] - paused[name]).norm(), name


def test_persons_may_come_in_any_order_and_an_absent_one_changes_nothing():
    clips = wandering(BODY, persons=2)
    describe = fitted(clips)
    alone = clips[:, :, :1]

    assert changed(describe, clips, clips.flip(2)) == set()
    assert changed(describe, alone, torch.cat([torch.zeros_like(alone), alone], dim=2)) == set()


def test_interaction_sees_how_near_the_persons_are():
    clips = wandering(BODY, persons=2)
    apart = clips.clone()
    apart[:, :, 1] += 20

    assert changed(fitted(clips), clips, apart) == {"interaction"}


def test_a_person_who_enters_late_did_not_come_from_the_origin():
    clips = wandering(BODY) + 100
    clips[:, :12] = clips[:, 11:12]
    late = clips.clone()
    late[:, :10] = 0
    late[:, 10] /= 2  # as resizing in time leaves it

    assert changed(fitted(clips), clips, late) == set()


@pytest.mark.parametrize(
    ("persons", "joints", "coordinates"), [(1, 1, 2), (1, 2, 3), (1, 25, 3), (5, 133, 3)]
)
def test_any_layout_gives_few_finite_values_that_survive_saving_and_ignore_the_batch(
    persons, joints, coordinates
):
    body = torch.randn(joints, coordinates, generator=torch.Generator().manual_seed(1))
    clips = wandering(body, persons=persons)
    clips[1], clips[2] = 0, clips[2, :1]  # nobody, and no movement
    describe = fitted(clips)
    loaded = SkeletonDescriptors(joints, coordinates)
    loaded.load_state_dict(describe.state_dict())
    together = describe(clips)

    assert sum(each.shape[1] for each in together.values()) < 7500
    with torch.autocast("cpu", torch.bfloat16):
        alone = loaded(clips[:1])
    for name, values in together.items():
        assert values.isfinite().all()
        torch.testing.assert_close(alone[name], values[:1], atol=0.02, rtol=0.01)
