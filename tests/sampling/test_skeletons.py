import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from actionrec.sampling.skeletons import skeleton_view


def view(sequence, *, seed=None, **changes):
    rng = None if seed is None else np.random.default_rng(seed)
    settings = {"steps": 12, "centre": False, "rotation": 0.0, "min_crop_steps": 1} | changes
    return skeleton_view(sequence, rng=rng, **settings)


def people(frames, coordinates=3):
    return np.random.default_rng(0).normal(size=(frames, 2, 5, coordinates)).astype(np.float32)


@given(st.integers(1, 130), st.integers(1, 130))
def test_testing_trims_and_resizes_as_torch_does(frames, steps):
    sequence = people(frames)
    trim = int(0.025 * frames)
    kept = torch.from_numpy(sequence[trim : frames - trim]).double().flatten(1).T[None]
    expected = torch.nn.functional.interpolate(kept, steps, mode="linear", align_corners=False)[0].T
    result = view(sequence, steps=steps, rotation=0.3)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected.numpy().reshape(steps, 2, 5, 3), atol=1e-5)


@pytest.mark.parametrize(
    ("frames", "minimum", "lengths"), [(10, 1, range(5, 10)), (10, 8, [8, 9]), (6, 8, [6])]
)
def test_training_draws_every_allowed_crop(frames, minimum, lengths):
    numbered = np.arange(1, frames + 1, dtype=np.float32).reshape(-1, 1, 1, 1).repeat(2, axis=3)
    ends = {tuple(view(numbered, seed=seed, min_crop_steps=minimum)[[0, -1], 0, 0, 0]) for seed in range(300)}
    assert ends == {(start + 1, start + n) for n in lengths for start in range(frames - n + 1)}


@pytest.mark.parametrize("coordinates", [2, 3])
def test_rotation_is_one_rigid_turn_within_the_limit(coordinates):
    sequence = people(12, coordinates)
    angles = []
    for seed in range(60):
        turned = view(sequence, seed=seed, rotation=0.3, min_crop_steps=12).reshape(-1, coordinates)
        matrix = np.eye(3)
        matrix[:coordinates, :coordinates] = np.linalg.lstsq(sequence.reshape(turned.shape), turned)[0].T
        np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-5)
        z, x = np.arctan2(matrix[1, 0], matrix[0, 0]), np.arctan2(matrix[2, 1], matrix[2, 2])
        angles.append([z, np.arcsin(-matrix[2, 0]), x][: 3 if coordinates == 3 else 1])
    np.testing.assert_allclose(np.max(angles, axis=0), 0.275, atol=0.025)
    np.testing.assert_allclose(np.min(angles, axis=0), -0.275, atol=0.025)


@given(st.floats(1, 500), st.floats(-900, 900), st.none() | st.integers(0, 99), st.sampled_from([2, 3]))
def test_centring_removes_unit_and_position(unit, offset, seed, coordinates):
    sequence = people(20, coordinates)
    moved = sequence * unit + (offset * np.linspace(1, 0.5, coordinates)).astype(np.float32)
    sequence[:3, 0] = moved[:3, 0] = sequence[9:, 1] = moved[9:, 1] = 0
    original = moved.copy()
    settings = {"seed": seed, "centre": True, "rotation": 0.3}
    np.testing.assert_allclose(view(moved, **settings), view(sequence, **settings), atol=1e-3)
    np.testing.assert_array_equal(moved, original)


def test_centring_gives_a_unit_first_skeleton_and_keeps_absent_people_zero():
    sequence = people(12) * 40 + 300
    sequence[:, 1] = 0
    result = view(sequence, centre=True)
    np.testing.assert_allclose(result[0, 0].mean(axis=0), 0, atol=1e-5)
    assert np.square(result[0, 0]).sum(axis=1).mean() == pytest.approx(1, abs=1e-5)
    assert not result[:, 1].any()


@pytest.mark.parametrize("seed", [None, 3])
def test_empty_frames_change_nothing(seed):
    sequence = people(20)
    padded = np.insert(sequence, [0, 0, 7, 20], 0, axis=0)
    np.testing.assert_array_equal(
        view(padded, seed=seed, centre=True), view(sequence, seed=seed, centre=True)
    )


@pytest.mark.parametrize(("frames", "value"), [(0, 0), (4, 0), (4, 7)])
def test_nobody_or_a_single_point_gives_zeros(frames, value):
    result = view(np.full((frames, 2, 5, 3), value, np.float32), seed=0, centre=True, rotation=0.3)
    np.testing.assert_array_equal(result, np.zeros((12, 2, 5, 3), np.float32), strict=True)
