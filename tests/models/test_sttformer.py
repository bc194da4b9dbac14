import pytest
import torch
from safetensors.torch import load_file

from actionrec.errors import ActionrecError
from actionrec.models.bones import PARENTS, find_parents
from actionrec.models.sttformer import STTFormer
from tests.support.literal_sttformer import literal_sttformer
from tests.support.sequence_model_cases import (
    CASES,
    assert_matches_literal,
    feature_task,
    random_case,
    skeleton_task,
    switched,
)

CASE = CASES["sttformer"]
AS_DESCRIBED = {
    "tuple_conv": True,
    "pe": "once",
    "value_projection": True,
    "attention": "per_tuple",
    "scale": "sqrt",
    "static_attention": False,
    "iffa_residual": "input",
}


def reference_model(classes=7, **changes):
    options = {"blocks": [(8, 4), (16, 4), (16, 8)], "tuple_length": 3} | changes
    return STTFormer(STTFormer.Options(**options), skeleton_task(classes, 12, 2, 25, 3)).eval()


@pytest.fixture
def authors_weights(real_data):
    return load_file(real_data / "reference/sttformer.weights.safetensors")


@pytest.mark.parametrize("forward", [STTFormer.forward, literal_sttformer])
@pytest.mark.parametrize("prefix", ["", "module."])
def test_reproduces_the_authors_code(real_data, authors_weights, forward, prefix):
    expected = load_file(real_data / "reference/sttformer.io.safetensors")
    model = reference_model()
    model.load_checkpoint({prefix + key: value for key, value in authors_weights.items()})
    logits = forward(model, {"skeletons": expected["x"].permute(0, 2, 4, 3, 1)})
    torch.testing.assert_close(logits, expected["logits"], rtol=0, atol=1e-4)
    # In float32, a processor's own rounding could move an activation across LeakyReLU's corner.
    x = expected["x"].double().requires_grad_()
    forward(model.double(), {"skeletons": x.permute(0, 2, 4, 3, 1)}).square().sum().backward()
    torch.testing.assert_close(x.grad.float(), expected["grad_x"], rtol=0, atol=1e-5)


def test_checkpoint_with_other_classes_starts_every_stream(authors_weights):
    model = reference_model(classes=4, streams={"joint": 1, "bone": 1})
    head = model.streams["bone"].classifier.weight.clone()
    model.load_checkpoint(authors_weights)
    assert torch.equal(model.streams["bone"].classifier.weight, head)
    for stream in model.streams.values():
        assert torch.equal(stream.blocks[2].attention.static, authors_weights["blocks.2.att0s"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tuple_length": 2}, r"\(1, 3, 75, 75\) in the file but \(1, 3, 50, 50\)"),
        ({"tuple_conv": True}, "the file lacks tuple_conv"),
        ({"iffa": False}, "the model has no blocks.0.aggregate"),
    ],
)
def test_checkpoint_of_another_shape_is_refused(authors_weights, changes, message):
    with pytest.raises(ActionrecError, match=message):
        reference_model(**changes).load_checkpoint(authors_weights)


@pytest.mark.parametrize(("classes", "count"), [(60, 6_233_588), (120, 6_249_008)])
def test_parameter_count(classes, count):
    with torch.device("meta"):
        model = STTFormer(STTFormer.Options(), skeleton_task(classes, 120, 2, 25, 3))
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.mark.parametrize("changes", [*switched("sttformer"), AS_DESCRIBED], ids=str)
def test_matches_the_literal_form(changes):
    model, inputs = random_case(STTFormer, CASE, **{"streams": {"bone_motion": 0.5}} | changes)
    inputs["skeletons"][1:, :, 1] = 0
    assert_matches_literal(model, literal_sttformer, inputs)
    [stage] = model.stages()
    model.train_stage(stage)
    assert_matches_literal(model, literal_sttformer, inputs, stage)


def test_ensemble_is_the_weighted_sum_of_its_stages():
    model, inputs = random_case(STTFormer, CASE, streams={"joint": 0.6, "bone": 0, "joint_motion": 0.4})
    assert list(model.stages()) == ["joint", "joint_motion"]
    torch.testing.assert_close(
        model(inputs), 0.6 * model(inputs, "joint") + 0.4 * model(inputs, "joint_motion")
    )


def test_absent_people_are_computed_once_in_evaluation():
    model, inputs = random_case(STTFormer, CASE)
    inputs["skeletons"][:, :, 1] = 0
    rows = []
    model.streams["joint"].embed.register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    model(inputs, "joint")
    assert rows == [3 + 1]


def test_joint_streams_take_any_2d_skeleton_under_autocast():
    case = CASE | {"task": skeleton_task(5, 6, 1, 7, 2)}
    model, inputs = random_case(STTFormer, case, streams={"joint": 1, "joint_motion": 1})
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(inputs)
    torch.testing.assert_close(logits.float(), model(inputs), rtol=0.05, atol=0.1)


@pytest.mark.parametrize("name", PARENTS)
def test_layout_is_one_tree_found_by_its_joint_count(name):
    parents = find_parents(int(name[-2:]), layout="auto", bones=())
    assert parents == list(PARENTS[name])
    ancestors = set(parents)
    for _ in parents:
        ancestors = {parents[joint] for joint in ancestors}
    assert len(ancestors) == 1


def test_joints_without_a_bone_are_roots():
    assert find_parents(4, layout="auto", bones=[(1, 0), (3, 1)]) == [0, 0, 2, 1]


@pytest.mark.parametrize(
    ("changes", "task", "message"),
    [
        ({"tuple_length": 4}, None, "does not divide the 6 frames.*1, 2, 3, 6"),
        ({"token_kernel": 4}, None, "token_kernel=4 must be odd"),
        ({"streams": {"joint": 0}}, None, "no stream"),
        ({"layout": "ntu25"}, None, "17 joints, but model.layout=ntu25 has 25"),
        ({"layout": "coco17", "bones": [(1, 0)]}, None, "both set"),
        ({"bones": [(17, 16)]}, None, "Count joints from 0"),
        ({"bones": [(0, 1), (0, 2)]}, None, "joint 0 two parents"),
        ({}, skeleton_task(5, 6, 2, 7, 3), "7 joints, but no layout.*model.bones"),
        ({}, skeleton_task(5, 6, 2, 17, 4), r"2 or 3 coordinates.*\(6, 2, 17, 4\)"),
        ({}, feature_task(5, rgb=8), "needs one input, of skeletons"),
    ],
)
def test_refusals(changes, task, message):
    with pytest.raises(ActionrecError, match=message):
        random_case(STTFormer, CASE | {"task": task or CASE["task"]}, **changes)
