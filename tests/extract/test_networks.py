import numpy as np
import pytest
import simplejpeg
import torch

from actionrec.errors import ActionrecError
from actionrec.extract.detectors import _class_sums
from actionrec.extract.kinds.features import Features
from actionrec.extract.kinds.objects import Objects
from actionrec.extract.networks import Networks, keep_weights

PICTURE = simplejpeg.encode_jpeg(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))


def rows(settings, pictures, folder):
    digest = keep_weights(settings.fetch_weights(), folder=str(folder))
    return np.array(
        Networks(str(folder), "cpu").rows(settings.model_copy(update={"digest": digest}), pictures)
    )


def test_confidences_are_summed_by_class():
    found = {"labels": torch.tensor([2, 0, 2]), "scores": torch.tensor([0.5, 0.1, 0.25])}
    nothing = {"labels": torch.zeros(0, dtype=torch.long), "scores": torch.zeros(0)}
    torch.testing.assert_close(
        _class_sums([found, nothing], classes=3), torch.tensor([[0.1, 0, 0.75], [0, 0, 0]])
    )


def test_untrained_weights_are_the_same_every_time_so_their_table_is_reused():
    settings = Features(fps=1, backbone="test_resnet", pretrained=False)
    assert settings.fetch_weights() == settings.fetch_weights()


@pytest.mark.slow
def test_a_faster_rcnn_weights_file_sets_the_classes(tmp_path):
    from torchvision.models import get_model

    detector = get_model(Objects(fps=1).detector, weights_backbone=None, num_classes=5)
    detector.roi_heads.box_predictor.cls_score.bias.data[3] = 20
    torch.save({"model": detector.state_dict()}, tmp_path / "kitchen.pth")
    settings = Objects(fps=1, weights=str(tmp_path / "kitchen.pth"), short_side=64)
    (found,) = rows(settings, [PICTURE], tmp_path)
    assert found.shape == (4,) and found[2] == found.sum() > 0
    with pytest.raises(ActionrecError, match="does not hold the weights of a fasterrcnn_resnet50_fpn"):
        settings.model_copy(update={"detector": "fasterrcnn_resnet50_fpn"}).fetch_weights()


@pytest.mark.slow
def test_detr_finds_the_two_people_in_a_real_frame(real_data, tmp_path):
    import actionrec

    _, frame = next(actionrec.read_video(real_data / "ut_interaction/set1/0_1_4.avi"))
    settings = Objects(fps=1, detector="facebook/detr-resnet-50", min_confidence=0.5)
    (found,) = rows(settings, [simplejpeg.encode_jpeg(frame)], tmp_path)
    person = 1  # in COCO
    assert found.argmax() == person and 1.5 < found[person] < 2.5
