import pytest
import timm
import torch
from safetensors.torch import load_file

from actionrec.errors import ActionrecError
from actionrec.models import resnet3d
from actionrec.models.base import InputSpec, Shapes
from actionrec.models.resnet3d import ResNet3D
from actionrec.models.resnet3d_blocks import Conv3d, FewAtATime
from tests.support.literal_resnet3d import literal_resnet3d
from tests.support.video_model_cases import (
    assert_same_training_step,
    assert_trains_in_bfloat16,
    build,
    count,
    random_inputs,
    randomise,
    variants,
)

HARA = {"stem_kernel": 7, "time_steps": 1, "cbam": "none", "temporal_head": "none"}


def frames(*shape, classes=4):
    return Shapes({"rgb": InputSpec("frames", shape)}, classes=classes)


@pytest.fixture
def inflate(monkeypatch):
    """Give a model the weights of a narrow random timm ResNet in place of a download, and return both."""

    def run(depth=18, **changes):
        model = build(ResNet3D, pretrained=True, stem_kernel=7, depth=depth, **changes)
        flat = timm.create_model(f"resnet{depth}", channels=(4, 8, 16, 32))
        flat.conv1, flat.bn1 = torch.nn.Conv2d(3, 4, 7, 2, 3, bias=False), torch.nn.BatchNorm2d(4)
        first = flat.layer1[0]
        first.conv1 = torch.nn.Conv2d(4, 4, first.conv1.kernel_size, padding="same", bias=False)
        first.downsample = timm.models.resnet.downsample_conv(4, 16, 1) if depth == 50 else None
        monkeypatch.setattr(resnet3d, "create_backbone", lambda name, pretrained: randomise(flat))
        model.load_pretrained()
        return model.eval(), flat.eval()

    return run


@pytest.fixture
def one_clip_at_a_time(monkeypatch):
    """As with clips of full size."""
    monkeypatch.setattr(FewAtATime, "values", 1)


@pytest.mark.parametrize("cbam", ["none", "channel_first"])
def test_reproduces_the_reference(real_data, cbam):
    data = load_file(real_data / "reference/resnet3d18.io.safetensors")
    model = build(ResNet3D, frames(16, 3, 48, 48, classes=7), **HARA | {"cbam": cbam}).eval()
    model.load_checkpoint(load_file(real_data / "reference/resnet3d18.weights.safetensors"))
    torch.testing.assert_close(model({"rgb": data["x"].transpose(1, 2)}), data["logits"], rtol=0, atol=1e-4)


# Depth 101 and the middle strides add no code path to depth 50 and one time step.
@pytest.mark.parametrize(
    "changes",
    [
        *(v for v in variants("resnet3d") if not v.keys() & {"depth", "time_steps", "width"}),
        HARA,
        {"depth": 50},
    ],
    ids=str,
)
def test_fast_form_matches_the_equations(changes, one_clip_at_a_time):
    model = randomise(build(ResNet3D, frames(4, 3, 36, 20), **changes)).double()
    inputs = random_inputs(model.task, dtype=torch.float64)
    assert_same_training_step(model, "train", lambda: model(inputs), lambda: literal_resnet3d(model, inputs))


def full_size(**options):
    with torch.device("meta"):
        return ResNet3D(ResNet3D.Options(**options), frames(16, 3, 112, 112, classes=101))


@pytest.mark.parametrize(
    ("depth", "expected"), [(18, 33_203_904), (34, 63_513_536), (50, 46_198_976), (101, 85_245_120)]
)
def test_trunks_have_the_published_size(depth, expected):
    assert count(full_size(depth=depth, stem_kernel=7).stages()["train"].groups["pretrained"]) == expected


def test_default_parameter_counts():
    model = full_size()
    parts = (model, model.stem_cbam, model.last_cbam, model.temporal.lstm)
    assert [count(part.parameters()) for part in parts] == [34_806_507, 629, 33_361, 1_576_960]


@pytest.mark.parametrize(
    "changes",
    [{"cbam": "none"}, {}, {"cbam": "spatial"}, {"cbam_position": "every_block"}, {"depth": 50}],
    ids=str,
)
def test_an_inflated_network_sees_a_still_clip_as_the_2d_one_does(inflate, changes):
    model, flat = inflate(temporal_head="none", **changes)
    model.fc = torch.nn.Identity()
    images = torch.randn(2, 3, 40, 40)
    expected = flat.forward_features(images).mean(dim=(2, 3))
    assert expected.std() > 0.01
    torch.testing.assert_close(model({"rgb": images[:, None].expand(-1, 4, -1, -1, -1)}), expected)


def test_neutral_attention_can_learn(inflate):
    model, _ = inflate()
    model.train_stage("train")
    model(random_inputs(model.task)).square().sum().backward()
    for cbam in (model.stem_cbam, model.last_cbam):
        assert all(gate.last.weight.grad.any() for gate in cbam.gates.values() if gate.last.weight.dim() == 4)
        assert cbam.gates["channel"].last.bias.grad.any()


def test_frozen_stages_are_encoded_exactly_and_left_out_of_training(inflate):
    model, _ = inflate(frozen_stages=2)
    model.layer2[1].conv1.weight.data[-1, -1, 0] = 1  # no longer a 2D kernel, though its first filter is
    inputs = random_inputs(model.task, dtype=torch.float64)
    model.double()
    assert_same_training_step(model, "train", lambda: model(inputs), lambda: literal_resnet3d(model, inputs))
    encoded = model.encode(inputs, "train")["rgb"]
    assert encoded.shape == (2, 8, 8, 4, 4)
    assert not encoded.requires_grad
    trained = {name.split(".")[0] for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert trained == {"layer3", "layer4", "last_cbam", "temporal", "fc"}


def test_loads_an_old_data_parallel_checkpoint_with_other_classes():
    source = randomise(build(ResNet3D, frames(16, 3, 32, 32, classes=700), **HARA)).eval()
    model = build(ResNet3D, **HARA | {"cbam": "channel_first"}).eval()
    head = model.fc.weight.clone()
    model.load_checkpoint({f"module.{k}": v for k, v in source.state_dict().items() if "tracked" not in k})
    assert model.fc.weight.equal(head)
    source.fc = model.fc
    inputs = random_inputs(model.task)
    torch.testing.assert_close(model(inputs), source(inputs))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stem_kernel": 3}, r"conv1.weight is \(4, 3, 3, 3, 3\).*stem_kernel"),
        ({"depth": 34}, "layer1.2.conv1.weight .* is absent.*model.depth"),
    ],
)
def test_refuses_a_checkpoint_of_another_network(changes, message):
    with pytest.raises(ActionrecError, match=message):
        build(ResNet3D, **HARA).load_checkpoint(build(ResNet3D, **HARA | changes).state_dict())


def test_other_refusals():
    with pytest.raises(ActionrecError, match=r"Set model\.stem_kernel=7"):
        build(ResNet3D, pretrained=True).load_pretrained()
    with pytest.raises(ActionrecError, match="colour frames"):
        build(ResNet3D, frames(16, 1, 32, 32))
    with pytest.raises(ActionrecError, match="no attention"):
        build(ResNet3D, cbam="channel", temporal_head="none").attention({})


@pytest.mark.parametrize("steps", [8, 4, 2, 1])
def test_attention_has_maps_and_weights_for_each_clip(steps, one_clip_at_a_time):
    model = randomise(build(ResNet3D, time_steps=steps)).eval()
    inputs = random_inputs(model.task)
    both, second = model.attention(inputs), model.attention({"rgb": inputs["rgb"][1:]})
    shapes = {title: maps.shape for title, maps in both.maps.items()}
    assert shapes == {"First CBAM": (2, 16, 16, 16), "Last CBAM": (2, steps, 1, 1)}
    assert both.weights.shape == (2, steps)
    torch.testing.assert_close(both.weights.sum(dim=1), torch.ones(2))
    torch.testing.assert_close(second.maps, {title: maps[1:] for title, maps in both.maps.items()})


def test_trains_in_bfloat16():
    assert_trains_in_bfloat16(randomise(build(ResNet3D)))


@pytest.mark.parametrize("kernel", [3, 7])
@pytest.mark.parametrize("stride", [(1, 1, 1), (1, 2, 2), (2, 2, 2)])
def test_bf16_weight_gradients_are_right_on_short_and_small_clips(kernel, stride):
    torch.manual_seed(0)
    conv = Conv3d(3 if kernel == 7 else 32, 32, kernel, stride=stride)
    for steps, side in [*((steps, 9) for steps in range(1, 10)), (4, 1), (8, 2), (4, 4), (8, 8)]:
        clip, gradients = torch.randn(2, conv.in_channels, steps, side, side), []
        for bf16 in (False, True):
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                gradients += torch.autograd.grad(conv(clip).float().square().sum(), conv.weight)
        assert (gradients[0] - gradients[1]).norm() < 0.03 * gradients[0].norm(), (steps, side)
