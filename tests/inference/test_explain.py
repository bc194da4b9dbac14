import numpy as np
import pytest
import torch
from PIL import Image

import actionrec
from actionrec.errors import ActionrecError
from actionrec.inference.attention import explain_clip
from tests.support.bundles import counter, folder_of, untrained
from tests.support.videos import numbered_video, read_number

IMAGE = {"size": 64, "fit": "stretch"}
LSTA = {"kind": "lsta", "backbone": "test_resnet", "memory": 4, "pool_size": 4}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return numbered_video(tmp_path_factory.mktemp("video"), "numbers.mp4", count=24, fps=10).path


def rgb(mode):
    return {
        "rgb": {
            "extract": {"kind": "frames", "fps": 10},
            "sample": {"mode": mode, "steps": 4},
            "image": IMAGE,
        }
    }


def test_lstas_own_maps_lie_over_the_frames_that_it_saw(video, tmp_path, monkeypatch):
    model = untrained(tmp_path, rgb("segments"), LSTA, {"rgb": (4, 3, 64, 64)})
    used, weights = [], model.network.rgb.weights
    monkeypatch.setattr(model.network.rgb, "weights", lambda each: used.append(weights(each)) or used[-1])
    answer = model.predict(video)
    found = explain_clip(model, video, at=None, fps=None)
    assert [read_number(frame) for frame in found.frames] == [3, 9, 15, 21]
    assert found.seconds == [0.3, 0.9, 1.5, 2.1] and found.answer == answer
    torch.testing.assert_close(torch.tensor(found.maps["Recurrent attention"]), used[0][0, :, 0])

    monkeypatch.chdir(tmp_path)
    assert actionrec.explain(folder_of(model), video)["output"] == str(tmp_path / "numbers-attention.png")
    assert np.asarray(Image.open("numbers-attention.png")).std() > 50


def test_a_3d_resnet_gives_a_clip_of_its_middle_window_with_weights_over_time(video, tmp_path):
    network = {"kind": "resnet3d", "width": 8, "lstm_width": 4, "time_steps": 8, "pretrained": False}
    model = untrained(tmp_path, rgb("window"), network, {"rgb": (4, 3, 64, 64)})
    result = actionrec.explain(folder_of(model), video, output=tmp_path / "a.mp4")
    assert result["seconds"] == [1.2, 1.3, 1.4, 1.5] and len(result["weights"]) == 4
    assert len(list(actionrec.read_video(tmp_path / "a.mp4"))) == 4


def test_attention_on_flow_lies_over_the_frame_where_its_stack_begins(video, tmp_path):
    sample = {"mode": "even", "steps": 3, "stack": 2}
    flow = {"extract": {"kind": "flow", "fps": 10, "method": "dis"}, "sample": sample, "image": IMAGE}
    found = explain_clip(
        untrained(tmp_path, {"flow": flow}, LSTA, {"flow": (3, 4, 64, 64)}), video, at=None, fps=None
    )
    assert [read_number(frame) for frame in found.frames] == [10]


def test_a_model_without_attention_and_a_wrong_output_are_refused(video, tmp_path):
    model = folder_of(counter(tmp_path, "ab", fps=10, steps=2))
    with pytest.raises(ActionrecError, match="no attention to draw"):
        actionrec.explain(model, video, output=tmp_path / "a.png")
    with pytest.raises(ActionrecError, match="overwrite an input"):
        actionrec.explain(model, video, output=video)
