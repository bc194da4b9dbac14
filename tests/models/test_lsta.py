from dataclasses import replace

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from actionrec.errors import ActionrecError
from actionrec.models import lsta
from actionrec.models.base import InputSpec, Shapes
from actionrec.models.lsta import LSTA
from actionrec.models.lsta_cell import AttentionRecurrence, MemoryCell, spatial_softmax
from tests.support.literal_lsta import literal_attention, literal_backbone, literal_lsta
from tests.support.video_model_cases import (
    CASES,
    assert_same_training_step,
    assert_trains_in_bfloat16,
    build,
    count,
    random_inputs,
    randomise,
)

TASK = CASES["lsta"]["task"]
RGB, FLOW = (replace(TASK, inputs={name: spec}) for name, spec in TASK.inputs.items())


def test_cell_reproduces_the_reference(real_data):
    data = load_file(real_data / "reference/lsta_cell.io.safetensors")
    weights = load_file(real_data / "reference/lsta_cell.weights.safetensors")

    def fused(gates, kind="weight"):
        return torch.cat([weights[f"conv_{gate}.{kind}"] for gate in gates.split()])

    attention, cell = AttentionRecurrence(), MemoryCell(16, 16, pool_size=10)
    attention.load_state_dict(
        {
            "from_map.weight": fused("i_cam f_cam o_cam a_cam"),
            "from_map.bias": fused("i_s f_s o_s a_s", "bias"),
            "from_state.weight": fused("i_s f_s o_s a_s"),
        }
    )
    cell.load_state_dict(
        {
            "from_input.weight": fused("i_x f_x c_x"),
            "from_input.bias": fused("i_x f_x c_x", "bias"),
            "from_hidden.weight": fused("i_c f_c c_c o_x"),
            "to_output.weight": fused("o_c"),
            "to_output.bias": fused("o_x", "bias"),
            "pooling.dictionary.weight": weights["c_classifier.weight"],
            "pooling.coupling.weight": weights["coupling_fc.weight"],
        }
    )
    x = data["x"].requires_grad_()
    memory = cell(x * spatial_softmax(data["m"] + attention(data["m"])))
    memory.square().sum().backward()
    for found, expected in ((memory, data["memory"]), (x.grad, data["grad_x"])):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * min(1, expected.abs().max().item()))


@pytest.mark.parametrize(
    ("stage", "changes"),
    [
        *((stage, {}) for stage in ("rgb_cell", "rgb_finetune", "flow_verbs", "flow_actions", "fusion")),
        ("rgb_finetune", {"attention": "static"}),
        ("fusion", {"attention": "none", "output_pooling": False}),
    ],
    ids=str,
)
def test_each_stage_matches_the_equations(stage, changes):
    model = randomise(build(LSTA, **changes)).double()
    # Batch statistics depend on how the stacks are batched, so they are not part of the comparison.
    for norm in model.flow.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.register_forward_pre_hook(lambda module, _: setattr(module, "training", False))
    inputs = random_inputs(TASK, dtype=torch.float64)
    inputs = {name: inputs[name] for name in model.stages()[stage].inputs}

    def fast():
        with torch.no_grad():  # as training runs it, so no trained layer may be in here
            encoded = model.encode(inputs, stage)
        return model.classify(encoded, stage)

    assert_same_training_step(model, stage, fast, lambda: literal_lsta(model, inputs, stage))


@pytest.mark.parametrize(
    ("task", "changes"),
    [(TASK, {}), (TASK, {"fusion": "late"}), (FLOW, {}), (RGB, {"backbone": "seresnet18"})],
    ids=["cross_modal", "late", "flow", "rgb"],
)
@torch.no_grad()
def test_finished_model_matches_the_equations_when_encoded_step_by_step(task, changes):
    model = randomise(build(LSTA, task, **changes)).eval()
    inputs = {name: torch.randn(2, 3, spec.shape[1], 70, 45) for name, spec in task.inputs.items()}
    encoded = {
        name: torch.cat([model.encode({name: step}, None)[name] for step in clip.split(1, dim=1)], dim=1)
        for name, clip in inputs.items()
    }
    expected = literal_lsta(model, inputs)
    torch.testing.assert_close(model.classify(encoded, None), expected, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(model(inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("side", [2, 7])
def test_without_either_pooling_it_is_a_plain_convlstm(side):
    stream = randomise(build(LSTA, RGB, attention="none", output_pooling=False)).eval().rgb
    cell, features = stream.cell, torch.randn(2, 4, stream.width + 1, side, side)
    kernel = torch.cat(
        [torch.cat([cell.from_input.weight, cell.to_output.weight]), cell.from_hidden.weight], 1
    )
    bias = torch.cat([cell.from_input.bias, cell.to_output.bias])
    h = c = torch.zeros(2, 8, side, side)
    for x in features[:, :, :-1].unbind(1):
        i, f, g, o = F.conv2d(torch.cat([x, h], dim=1), kernel, bias, padding=1).chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    torch.testing.assert_close(stream(features), stream.head(c.mean(dim=(2, 3))))


def test_parameter_counts():
    with torch.device("meta"):
        model = LSTA(LSTA.Options(), Shapes({"rgb": InputSpec("frames", (25, 3, 224, 224))}, classes=61))
    assert (count(model.rgb.net.parameters()), count(model.parameters())) == (21_797_672, 40_807_857)
    trained = [sum(map(count, stage.groups.values())) for stage in model.stages().values()]
    # The authors' counts include the coupling and the ImageNet bias, which never get a gradient.
    assert trained == [19_010_185 - 51_200, 32_499_313 - 51_200 - 1000]


@pytest.mark.parametrize(
    ("task", "changes", "expected"),
    [
        (TASK, {}, "rgb_cell rgb_finetune flow_verbs flow_actions fusion"),
        (replace(TASK, verbs=0), {"fusion": "late"}, "rgb_cell rgb_finetune flow_actions"),
        (RGB, {}, "rgb_cell rgb_finetune"),
        (FLOW, {}, "flow_verbs flow_actions"),
    ],
)
def test_only_the_stages_that_apply_exist(task, changes, expected):
    assert list(build(LSTA, task, **changes).stages()) == expected.split()


def test_fusion_starts_from_the_unchanged_rgb_stream():
    model = build(LSTA).eval()
    encoded = model.encode(random_inputs(TASK), None)
    rgb = 2 * model.classify(encoded, None) - model.fusion(encoded["rgb"], encoded["flow"])
    torch.testing.assert_close(rgb, model.classify(encoded, "rgb_cell"))


@pytest.mark.parametrize("verbs", [0, 3])
def test_pretrained_weights_reach_both_streams(monkeypatch, verbs):
    source = randomise(timm.create_model("test_resnet"))
    model = build(LSTA, replace(TASK, verbs=verbs), pretrained=True)
    monkeypatch.setattr(lsta, "create_backbone", lambda name, pretrained: source)
    model.load_pretrained()
    flow = model.flow.net
    torch.testing.assert_close(model.rgb.net.state_dict(), source.state_dict())
    torch.testing.assert_close(flow.layer4.state_dict(), source.layer4.state_dict())
    assert all(plane.equal(source.conv1[0].weight.mean(dim=1)) for plane in flow.conv1[0].weight.unbind(1))
    assert len(flow.fc.weight) == verbs if verbs else flow.fc.weight.equal(source.fc.weight)


def test_gates_are_drawn_with_their_own_fan_out():
    torch.manual_seed(0)
    weight = MemoryCell(32, 32, pool_size=4).from_hidden.weight
    assert weight.std().item() == pytest.approx((2 / (9 * 32 + 9 * 32)) ** 0.5, rel=0.03)


@torch.no_grad()
def test_attention_is_what_the_cell_uses():
    model = randomise(build(LSTA)).eval()
    inputs = random_inputs(TASK)
    maps = [literal_backbone(model.rgb.net, frame)[2] for frame in inputs["rgb"].unbind(1)]
    recurrences = {"Class activation": None, "Recurrent attention": model.rgb.recurrence}
    expected = {title: torch.cat(literal_attention(part, maps), dim=1) for title, part in recurrences.items()}
    torch.testing.assert_close(model.attention(inputs).maps, expected)

    flow = build(LSTA, FLOW).eval().attention(inputs)
    assert (flow.input, flow.maps["Flow attention"].shape) == ("flow", (2, 1, 2, 2))
    with pytest.raises(ActionrecError, match="attention=none"):
        build(LSTA, RGB, attention="none").attention(inputs)


def test_trains_in_bfloat16():
    assert_trains_in_bfloat16(build(LSTA))


@pytest.mark.parametrize(
    ("inputs", "changes", "message"),
    [
        ({"flow": InputSpec("features", (4, 8))}, {}, "one of each"),
        ({"flow": TASK.inputs["rgb"]}, {}, "one of each"),
        ({"rgb": InputSpec("frames", (1, 3, 64, 64))}, {}, "two frames"),
        ({"rgb": InputSpec("frames", (4, 1, 64, 64))}, {}, "in colour"),
        ({"flow": InputSpec("flow", (1, 10, 64, 64))}, {}, "fusion=late"),
        ({"flow": InputSpec("flow", (2, 10, 32, 32))}, {}, "frames' size"),
        ({}, {"backbone": "resnet14t"}, "basic blocks"),
        ({}, {"backbone": "test_vit"}, "basic blocks"),
    ],
)
def test_refusals(inputs, changes, message):
    with pytest.raises(ActionrecError, match=message), torch.device("meta"):
        build(LSTA, replace(TASK, inputs=TASK.inputs | inputs), **changes)
