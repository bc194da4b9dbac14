"""The area filter, against one in floating point, and its compiled form against its plain one."""

import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actionrec.media.video import scaling
from actionrec.media.video.colour import TO_FULL_RANGE
from actionrec.media.video.scaling import Levels, scale

sizes = st.tuples(st.integers(1, 150), st.integers(1, 150))
all_levels = st.sampled_from([Levels(), *TO_FULL_RANGE])


def scale_with(*arguments, compiled):
    with mock.patch.object(scaling, "COMPILE_AFTER_VALUES", 0 if compiled else math.inf):
        return scale(*arguments)


def noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def mean_of_areas(plane, size):
    """Cut every pixel into equal parts, so that each new pixel covers a whole number of them."""
    for new in size:
        plane = plane.repeat(new, axis=0).reshape(new, len(plane), -1).mean(axis=1).T
    return plane


@given(sizes, st.floats(0.1, 1), st.floats(0.1, 1), all_levels)
def test_shrinking_gives_the_mean_of_each_area(size, down, across, levels):
    plane, new = noise(*size), (math.ceil(size[0] * down), math.ceil(size[1] * across))
    expected = (mean_of_areas(plane, new) * levels.gain - levels.black).clip(0, 255)
    errors = scale_with([plane], size[1], new, levels, compiled=False)[0] - expected
    assert np.abs(errors).max() < 4
    # Each pass rounds ties up, which adds a quarter of a level when it halves a side exactly.
    assert abs(errors.mean()) < 0.5 + 3 / math.sqrt(errors.size)


def test_enlarging_is_bilinear():
    assert scale([np.uint8([[0, 200]])], 2, (1, 4), Levels()).tolist() == [[[0, 50, 150, 200]]]


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (299, 400), (310, 512)])
@pytest.mark.parametrize(
    ("levels", "shown"),
    [
        (Levels(), {0: 0, 77: 77, 255: 255}),
        (TO_FULL_RANGE[0], {0: 0, 16: 0, 235: 255, 255: 255}),
        (TO_FULL_RANGE[1], {0: 0, 16: 0, 128: 128, 240: 255, 255: 255}),
    ],
)
def test_flat_planes_stay_flat_and_ignore_their_padding(size, levels, shown):
    planes = noise(len(shown), 300, 448)
    planes[..., :401] = np.reshape(list(shown), (-1, 1, 1))
    assert [np.unique(each).tolist() for each in scale(list(planes), 401, size, levels)] == [
        [level] for level in shown.values()
    ]


@settings(max_examples=200)
@given(sizes, sizes, st.integers(0, 40), all_levels)
def test_the_compiled_loop_gives_the_same_bytes(size, new, padding, levels):
    planes = list(noise(2, size[0], size[1] + padding))
    plain, compiled = (scale_with(planes, size[1], new, levels, compiled=each) for each in (False, True))
    assert np.array_equal(compiled, plain)
    assert scaling._compiled().signatures
