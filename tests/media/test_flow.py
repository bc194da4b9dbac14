import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actionrec
from actionrec.errors import ActionrecError
from actionrec.media.flow import tvl1_kernels as kernels
from actionrec.media.flow.estimator import METHODS, FlowEstimator, optical_flow
from tests.support.flow_pairs import end_point_error, middlebury_pairs, video_pairs, warped

every_method = pytest.mark.parametrize("method", sorted(METHODS))
sides = st.integers(1, 70)


def texture(height, width, seed=0):
    noise = np.random.default_rng(seed).normal(size=(height, width))
    image = sum(sigma * cv2.GaussianBlur(noise, (0, 0), sigma) for sigma in (1, 3, 9))
    return cv2.normalize(image, None, 20, 230, cv2.NORM_MINMAX).astype(np.uint8)


def panned(height, width, dx, dy):
    scene = texture(height + 40, width + 40)
    return [scene[20 - y :, 20 - x :][:height, :width] for x, y in ((0, 0), (dx, dy))]


def mean_error(pairs, method):
    return np.mean([end_point_error(optical_flow(pair[:2], method=method)[0], pair.truth) for pair in pairs])


@every_method
@pytest.mark.parametrize("shift", [(1, 0), (0, -2), (-7, 4)])
def test_a_pan_is_measured_in_pixels_x_then_y(method, shift):
    flow = optical_flow(panned(97, 131, *shift), method=method)

    assert (flow.shape, flow.dtype) == ((1, 97, 131, 2), np.float32)
    assert np.linalg.norm(flow - shift, axis=-1).mean() < 0.1


@pytest.mark.parametrize("shape", [(8, 8), (9, 31), (33, 12), (24, 28)])
def test_a_pan_is_found_in_tiny_frames(shape):
    assert np.linalg.norm(optical_flow(panned(*shape, 1, -1)) - (1, -1), axis=-1).mean() < 0.25


def test_an_object_moves_in_its_own_row_and_place():
    frames = np.stack([texture(96, 128)] * 4)
    for frame, left in zip(frames, (40, 40, 45, 45), strict=True):
        frame[30:62, left : left + 32] = texture(32, 32, seed=1)

    flow = optical_flow(frames)

    assert not flow[[0, 2]].any()
    assert np.abs(flow[1, 34:58, 44:68] - (5, 0)).mean() < 0.1
    assert np.abs(flow[1, :, :30]).mean() < 0.02


def test_a_change_of_exposure_is_not_motion():
    faint = texture(96, 128) // 4

    assert np.abs(optical_flow([faint, faint + 6])).max() < 0.05


@every_method
@given(sides, sides)
def test_any_size_works_and_still_frames_give_exactly_zero(method, height, width):
    first, second = np.random.default_rng(0).integers(0, 256, (2, height, width, 3), np.uint8)

    flow = optical_flow([first, second, second], method=method)

    assert flow.shape == (2, height, width, 2)
    assert np.isfinite(flow).all()
    assert not flow[1].any()


@every_method
@given(sides, sides)
def test_a_pair_does_not_depend_on_earlier_pairs(method, height, width):
    def flow_of(estimator, frames):
        return estimator.between(*map(estimator.prepare, frames))

    used, pair = FlowEstimator(method), panned(height, width, 2, 1)
    flow_of(used, panned(width, height + 1, 3, 3))
    earlier = flow_of(used, np.random.default_rng(0).integers(0, 256, (2, height, width), np.uint8))
    kept = earlier.copy()

    np.testing.assert_array_equal(flow_of(used, pair), flow_of(FlowEstimator(method), pair))
    np.testing.assert_array_equal(earlier, kept)


@every_method
def test_a_decoder_may_reuse_its_buffer(method):
    estimator, frames = FlowEstimator(method), panned(64, 64, 2, 0)
    buffer = frames[0].copy()
    first = estimator.prepare(buffer)
    buffer[:] = frames[1]

    flow = estimator.between(first, estimator.prepare(buffer))

    np.testing.assert_array_equal(flow, optical_flow(frames, method=method)[0])


def test_colour_is_rgb():
    frames = np.stack([panned(40, 50, *shift) for shift in ((2, 0), (0, 1), (-1, 0))], axis=-1)
    grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]

    np.testing.assert_array_equal(optical_flow(frames), optical_flow(grey))


def test_the_banded_solver_equals_whole_sweeps_in_numpy():
    height, width, margin = 150, 76, kernels.MARGIN
    inside, stride = (slice(margin, -margin),) * 2, width + 2 * margin
    assert height * stride > 2 * kernels.BAND
    first, second = (np.pad(f, margin, "edge").astype(np.float32) for f in panned(height, width, 1, 0))
    work = np.zeros((kernels.PLANES, *first.shape), np.float32)
    work[kernels.WARPED], work[kernels.RADIUS][inside] = second, kernels.THETA

    kernels.refine(work.reshape(len(work), -1), first.ravel(), height, width, stride)

    gradient, offset = work[[kernels.GX, kernels.GY]], work[kernels.OFFSET]
    flow, dual = np.zeros((2, *first.shape)), np.zeros((2, 2, *first.shape))
    limit = kernels.LAMBDA * kernels.THETA
    for _ in range(kernels.ITERATIONS):
        flow -= ((gradient * flow).sum(0) + offset).clip(-limit, limit) * gradient
        flow += np.diff(dual[0], axis=2, prepend=0) + np.diff(dual[1], axis=1, prepend=0)
        dual += kernels.TAU * np.stack([np.diff(flow, axis=axis, append=0) for axis in (2, 1)])
        dual *= np.minimum(1, work[kernels.RADIUS] / np.sqrt((dual**2).sum((0, 1)) + 1e-12))
    for plane, expected in zip((kernels.U, kernels.V), flow, strict=True):
        expected = np.pad(expected[inside], margin, "edge")
        for axis in (1, 0):
            expected = np.median(np.lib.stride_tricks.sliding_window_view(expected, 5, axis), axis=-1)
        np.testing.assert_allclose(work[plane][inside], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ("clip.mp4", "Got a str"),
        (iter([]), "Got a list_iterator"),
        ([], "Got 0 frame"),
        (np.zeros((1, 8, 8), np.uint8), "Got 1 frame"),
        (np.zeros((8, 8), np.uint8), r"shape \(8, 8\)"),
        (np.zeros((8, 8, 3), np.uint8), r"shape \(8, 8, 3\)"),
        (np.zeros((2, 3, 8, 8), np.uint8), "colour last"),
        (np.zeros((2, 0, 8), np.uint8), r"shape \(2, 0, 8\)"),
        (np.zeros((2, 8, 8), np.float32), "Frame 0 is float32"),
        ([np.zeros((8, 8), np.uint8), np.zeros((8, 9), np.uint8)], r"Frame 1 has shape \(8, 9\)"),
    ],
)
def test_bad_frames_are_refused(frames, message):
    with pytest.raises(ActionrecError, match=message):
        optical_flow(frames)


def test_an_estimator_refuses_what_it_cannot_compare():
    estimator, frame = FlowEstimator("tvl1"), texture(8, 8)
    with pytest.raises(ActionrecError, match="Did you mean 'tvl1'"):
        FlowEstimator("tv-l1")
    with pytest.raises(ActionrecError, match="H×W grey uint8"):
        estimator.prepare(np.dstack([frame] * 3))
    with pytest.raises(ActionrecError, match=r"\(8, 8\) and \(7, 8\)"):
        estimator.between(estimator.prepare(frame), estimator.prepare(frame[1:]))
    with pytest.raises(ActionrecError, match="prepared for 'tvl1' and 'dis'"):
        estimator.between(estimator.prepare(frame), FlowEstimator("dis").prepare(frame))


def test_middlebury_error(real_data):
    pairs = middlebury_pairs(real_data)

    assert mean_error(pairs, "tvl1") < min(0.33, mean_error(pairs, "dis"))


@pytest.mark.parametrize("peak", [2, 20])
def test_warped_video_frames_beat_dis(real_data, peak):
    rng = np.random.default_rng(peak)
    pairs = [warped(pair.first, peak, rng) for pair in video_pairs(real_data / "ucf6", 10, rng)]

    assert mean_error(pairs, "tvl1") <= mean_error(pairs, "dis")


@pytest.mark.slow
def test_it_runs_with_nowhere_to_cache_compiled_code(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(actionrec.__file__).parent, tmp_path / "actionrec", ignore=ignore)
    # A file where a folder is needed stops even root from writing.
    blocked = package / "media" / "flow" / "__pycache__"
    blocked.touch()
    folders = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    script = (
        "from actionrec.media.flow import estimator as flow, tvl1_kernels; import numpy as np;"
        "print(flow.optical_flow(np.zeros((2, 8, 8), 'uint8')).shape, tvl1_kernels.refine.stats.cache_path)"
    )

    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | folders)

    assert printed.strip() == b"(1, 8, 8, 2) None"
