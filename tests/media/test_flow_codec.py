import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from hypothesis import given
from hypothesis import strategies as st

from actionrec.media.flow_codec import FLOW_ZERO, decode_flow, decode_planes, encode_flow


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 100))
def test_no_motion_is_stored_exactly(height, width, quality):
    data = encode_flow(np.zeros((height, width, 2), np.float32), bound=20, quality=quality)

    np.testing.assert_array_equal(
        decode_planes(data), np.full((2, height, width), FLOW_ZERO, np.uint8), strict=True
    )
    assert not decode_flow(data, bound=20).any()


@pytest.mark.parametrize(("vector", "values"), [((5, -2), (160, 115)), ((-300, 21), (1, 255))])
def test_x_is_stored_above_y_and_clipped(vector, values):
    data = encode_flow(np.full((16, 24, 2), vector, np.float32), bound=20, quality=100)

    image = simplejpeg.decode_jpeg(data, colorspace="GRAY")
    assert image.shape == (32, 24, 1)
    assert (image[:16] == values[0]).all()
    assert (image[16:] == values[1]).all()


@pytest.mark.parametrize("bound", [5, 20])
def test_smooth_flow_returns_within_a_step(bound):
    y, x = np.indices((45, 67), dtype=np.float32)
    flow = np.dstack([np.sin(x / 20), np.cos(y / 15)]) * bound * 0.9

    decoded = decode_flow(encode_flow(flow, bound=bound, quality=90), bound=bound)

    assert (decoded.shape, decoded.dtype) == (flow.shape, np.float32)
    assert np.abs(decoded - flow).mean() < bound / 127


def test_ringing_stays_within_the_bound():
    flow = np.random.default_rng(0).choice([-99.0, 99.0], (16, 16, 2))

    assert np.abs(decode_flow(encode_flow(flow, bound=20, quality=50), bound=20)).max() == pytest.approx(20)


def test_reading_flow_does_not_import_numba():
    script = "import sys, actionrec.media.flow_codec; sys.exit('numba' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
