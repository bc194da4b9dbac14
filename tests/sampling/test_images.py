import numpy as np
import pytest
import simplejpeg
import torch
from hypothesis import given
from hypothesis import strategies as st

from actionrec.extract.kinds.flow import Flow
from actionrec.extract.kinds.frames import Frames
from actionrec.media.flow_codec import encode_flow
from actionrec.recipe.inputs import Image
from actionrec.sampling.images import IMAGENET_MEAN, IMAGENET_STD, choose_box, normalised, picture_view

FLOW = Flow(fps=10, bound=20)


def floats(view):
    return normalised(*map(torch.from_numpy, view)).numpy()


def flow_in_pixels(flow, image, rng=None):
    """(2, H, W), by a normalisation that undoes the stored scale."""
    image = image.model_copy(update={"std": (127 / 255 / FLOW.bound,)})
    return floats(picture_view([[encode_flow(flow, bound=FLOW.bound, quality=95)]], FLOW, image, rng=rng))[0]


def test_mirroring_negates_horizontal_flow():
    flow = np.zeros((32, 32, 2), np.float32)
    flow[:, :16] = (3, 2)
    image = Image(size=32, augment="none")
    plain = flow_in_pixels(flow, image)
    samples = [flow_in_pixels(flow, image, np.random.default_rng(seed)) for seed in range(8)]
    mirrored = [sample for sample in samples if not np.array_equal(sample, plain)]
    assert 0 < len(mirrored) < 8
    np.testing.assert_allclose(plain[:, 0, 0], (3, 2), atol=0.1)
    for sample in mirrored:
        np.testing.assert_allclose(sample, plain[..., ::-1] * np.array([-1, 1])[:, None, None], atol=1e-5)


def test_flow_is_rescaled_with_the_picture():
    flow = np.full((32, 64, 2), (4, 2), np.float32)
    resized = flow_in_pixels(flow, Image(size=(64, 16), fit="stretch"))
    np.testing.assert_allclose(resized.mean(axis=(1, 2)), (1, 4), atol=0.15)


def test_frames_are_centre_cropped_and_normalised():
    picture = np.zeros((32, 96, 3), np.uint8)
    picture[:, 32:64] = (200, 100, 50)
    view = floats(
        picture_view([[simplejpeg.encode_jpeg(picture, 100)]], Frames(fps=1), Image(size=16), rng=None)
    )
    expected = (np.array([200, 100, 50]) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    assert view.shape == (1, 3, 16, 16)
    np.testing.assert_allclose(view.mean(axis=(0, 2, 3)), expected, atol=0.05)


def test_a_clips_frames_share_one_augmentation():
    picture = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    stacks = [[simplejpeg.encode_jpeg(picture, quality)] for quality in (99, 100)]
    view = picture_view(stacks, Frames(fps=1), Image(size=16, brightness=0.3), rng=np.random.default_rng(1))
    assert np.abs(np.diff(view.pixels.astype(int), axis=0)).mean() < 3


@pytest.mark.parametrize("augment", ["area", "corners", "none"])
@given(
    st.tuples(st.integers(1, 500), st.integers(1, 500)), st.sampled_from(["crop", "stretch"]), st.integers(0)
)
def test_a_crop_lies_within_the_frame(augment, size, fit, seed):
    box = choose_box(size, Image(size=(24, 32), fit=fit, augment=augment), np.random.default_rng(seed))
    assert 0 <= box.top < box.top + box.height <= size[0]
    assert 0 <= box.left < box.left + box.width <= size[1]
