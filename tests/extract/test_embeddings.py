"""The extractors of `auto`."""

import cv2
import numpy as np
import pytest
import timm
import torch

from actionrec.extract import vision_transformer
from actionrec.extract.capture import capture, count_steps
from actionrec.extract.kinds.embeddings import Embeddings
from actionrec.extract.kinds.motion import Motion
from actionrec.extract.sources import find_source
from actionrec.media.flow.histograms import describe_flow
from actionrec.models.auto import rows
from actionrec.recipe.inputs import Input
from actionrec.sampling.images import IMAGENET_MEAN, IMAGENET_STD
from actionrec.sampling.timing import sparse_length
from tests.support.motions import write_edge_clips
from tests.support.videos import write_video

SETTINGS = Embeddings(fps=10)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = write_edge_clips(tmp_path_factory.mktemp("edge"), edge="left", per_class=1)
    return [each for *_, each in capture(find_source(str(folder / "action/000.mp4")), {SETTINGS: [2, 9, 15]})]


def network(weights, monkeypatch, *, bf16):
    monkeypatch.setattr(vision_transformer, "has_bf16", lambda device: bf16)
    return SETTINGS.network(weights, device="cpu", threads=None)


def relative_errors(found, expected):
    return np.linalg.norm(np.subtract(found, expected), axis=-1) / np.linalg.norm(expected, axis=-1)


@pytest.mark.slow
def test_rows_are_timms_in_either_precision_and_in_any_batch(pictures, monkeypatch):
    pixels = torch.from_numpy(np.stack([each.pixels for each in pictures]))
    pixels = (pixels / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    public = timm.create_model(SETTINGS.backbone, pretrained=True, img_size=tuple(pixels.shape[1:3])).eval()
    with torch.no_grad():
        tokens = public.forward_features(pixels.permute(0, 3, 1, 2)).numpy()
    patches, moving = tokens[:, 5:], np.stack([each.moving.ravel() for each in pictures])
    expected = np.stack([tokens[:, 0], patches.mean(1), np.einsum("bp,bpd->bd", moving, patches)], axis=1)

    weights = SETTINGS.fetch_weights()
    exact = network(weights, monkeypatch, bf16=False)
    assert relative_errors(exact(pictures), expected).max() < 0.03  # from rounding the weights to bf16
    assert relative_errors(exact(pictures[1:2]), exact(pictures)[1:2]).max() < 1e-4
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        assert (
            relative_errors(network(weights, monkeypatch, bf16=True)(pictures), exact(pictures)).max() < 0.03
        )


def test_plain_layers_give_the_rows_of_packed_ones(pictures, monkeypatch):
    weights = vision_transformer.tiny_weights()
    packed = network(weights, monkeypatch, bf16=False)(pictures)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    assert relative_errors(network(weights, monkeypatch, bf16=False)(pictures), packed).max() < 1e-4


def test_the_whole_frame_is_seen_and_its_moving_edge_is_weighted(pictures):
    for each in pictures:
        assert each.pixels.shape == (8 * 14, 14 * 14, 3)
        assert each.pixels[:, :28].max() > 190 > each.pixels[:, 40:].max()
        assert each.moving[:, :3].sum() > 0.8


@pytest.mark.parametrize("size", [(240, 320), (1920, 1080), (500, 500), (16, 4000)])
def test_a_frame_of_any_shape_costs_about_the_same(size):
    grid = SETTINGS.grid(size)
    assert 95 <= np.prod(grid) <= 120
    assert np.sign(grid[0] - grid[1]) == np.sign(size[0] - size[1])


@pytest.mark.parametrize("direction", range(8))
def test_histograms_find_the_direction_the_place_and_the_camera(direction):
    flow = np.zeros((48, 64, 2), np.float32)
    flow[2:10, 50:60] = 1.6 * np.cos(direction * np.pi / 4), 1.6 * np.sin(direction * np.pi / 4)
    motion = rows.Motion.of(torch.from_numpy(describe_flow(flow + np.float32([3, -1]))))
    assert divmod(int(motion.in_frame[:, :8].argmax()), 8) == (3, direction)
    assert motion.place[:2].tolist() == pytest.approx([6 / 48, 55 / 64], abs=0.01)
    assert motion.camera.tolist() == [3, -1]
    assert motion.speeds[:8].tolist() == pytest.approx(
        [0, 0, 0, 0, 0, 80 / flow[..., 0].size, 0, 0], abs=1e-4
    )


def test_motion_is_the_same_at_any_size_and_frame_rate(tmp_path):
    scene = cv2.resize(np.random.default_rng(0).integers(0, 255, (24, 48, 3), np.uint8), (1152, 576))
    found = []
    for side, fps in ((288, 30), (72, 15), (144, 5)):
        crops = (scene[:, (x := round(120 * n / fps)) : x + 768] for n in range(fps))
        frames = (cv2.resize(each, (side * 4 // 3, side), interpolation=cv2.INTER_AREA) for each in crops)
        write_video(tmp_path / f"{side}.mp4", frames, fps=fps)
        ((*_, row),) = capture(find_source(str(tmp_path / f"{side}.mp4")), {Motion(fps=5): [1]})
        found += rows.Motion.of(torch.from_numpy(row)).camera.tolist()
    assert found == pytest.approx([-2, 0] * 3, abs=0.15)  # 12 of 576 pixels in a tenth of a second, at 96


def test_the_duration_tells_how_many_steps_a_real_video_has(real_data):
    for path in sorted((real_data / "videos").iterdir()):
        source = find_source(str(path))
        for fps in (10, 160):
            spec, seconds = Input(extract=Embeddings(fps=fps), sample={"mode": "spread"}), source.seconds()
            assert sparse_length(spec, seconds=seconds) == count_steps(
                source, spec.extract, seconds=seconds
            ), path
