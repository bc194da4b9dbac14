import pytest
import torch
from safetensors.torch import load_file

from actionrec.errors import ActionrecError
from actionrec.models.anticipation import Anticipation
from actionrec.models.base import Shapes
from tests.support.literal_anticipation import literal_anticipation
from tests.support.sequence_model_cases import (
    CASES,
    assert_matches_literal,
    feature_task,
    random_case,
    skeleton_task,
    switched,
)

CASE = CASES["anticipation"]
RULSTM = {"encoder": False, "recurrence": "rolling_unrolling"}


def rulstm(*, classes=11, options=None, **sizes):
    options = RULSTM | {"width": 16} | (options or {})
    return Anticipation(Anticipation.Options(**options), feature_task(classes, **sizes)).eval()


@pytest.fixture
def saved(real_data):
    return load_file(real_data / "reference/rulstm.weights.safetensors")


@pytest.mark.parametrize("forward", [Anticipation.forward, literal_anticipation])
@pytest.mark.parametrize("horizons", [14, 8])
@pytest.mark.parametrize("order", [("rgb", "flow", "objects"), ("flow", "objects", "rgb")])
def test_reproduces_rulstm(real_data, saved, forward, horizons, order):
    expected = load_file(real_data / "reference/rulstm.io.safetensors")
    model = rulstm(options={"horizons": horizons}, **{name: expected[name].shape[2] for name in order})
    model.load_checkpoint({f"module.{key}": value for key, value in saved.items()})
    logits = forward(model, {name: expected[name] for name in order})
    torch.testing.assert_close(logits, expected["logits"][:, -horizons:], rtol=0, atol=1e-4)


def test_single_branch_checkpoint_goes_to_the_branch_of_its_size(saved):
    objects = {key.removeprefix("branches.2."): value for key, value in saved.items() if "branches.2." in key}
    model = rulstm(classes=4, rgb=24, things=8)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    model.load_checkpoint(objects)
    changed = {key for key, value in model.state_dict().items() if not torch.equal(value, before[key])}
    assert changed == {key for key in before if "things" in key and "classifier" not in key}
    assert torch.equal(model.branches["things"].unrolling.weight_hh, objects["unrolling_lstm.weight_hh_l0"])
    with pytest.raises(ActionrecError, match=r"\(64, 8\) in the file but \(64, 24\)"):
        rulstm(rgb=24).load_checkpoint(objects)


@pytest.mark.parametrize(("sizes", "name"), [({"flow": 24}, "flow"), ({"a": 24, "b": 24, "c": 8}, "b")])
def test_fusion_checkpoint_is_matched_by_name_or_else_by_position(saved, sizes, name):
    model = rulstm(**sizes)
    model.load_checkpoint(saved)
    assert torch.equal(model.branches[name].classifier.weight, saved["branches.1.classifier.1.weight"])


def test_unsuitable_checkpoints_are_refused(saved):
    with pytest.raises(ActionrecError, match="3 branches, but the model's inputs are a, b"):
        rulstm(a=24, b=24).load_checkpoint(saved)
    with pytest.raises(ActionrecError, match=r"needs model\.encoder=false"):
        rulstm(options={"encoder": True}, rgb=24).load_checkpoint(saved)
    with pytest.raises(ActionrecError, match="RU-LSTM's own code"):
        rulstm(rgb=24).load_checkpoint({"fc.weight": torch.zeros(3, 3)})


@pytest.mark.parametrize(("options", "count"), [({}, 59_529_174), (RULSTM, 63_224_694)])
def test_parameter_count(options, count):
    task = feature_task(2513, rgb=1024, flow=1024, objects=352)
    with torch.device("meta"):
        weights = Anticipation(Anticipation.Options(**options), task).parameters()
    assert sum(weight.numel() for weight in weights) == count


@pytest.mark.parametrize(
    "changes",
    [*switched("anticipation"), RULSTM | {"horizons": 1}, {"fusion": "late", "late_weights": {"flow": 3}}],
    ids=str,
)
def test_matches_the_literal_form(changes):
    model, inputs = random_case(Anticipation, CASE, dropout=0, encoder_dropout=0, **changes)
    assert_matches_literal(model, literal_anticipation, inputs)
    for name, stage in model.stages().items():
        model.train_stage(name)
        assert_matches_literal(model, literal_anticipation, {key: inputs[key] for key in stage.inputs}, name)


def logits_before_and_after_changing_the_last_two_steps(model, inputs):
    changed = {
        name: torch.cat([x[:, :-2], 50 * torch.randn_like(x[:, -2:])], 1) for name, x in inputs.items()
    }
    return model(inputs), model(changed)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("recurrence", ["single", "rolling_unrolling"])
@pytest.mark.parametrize("fusion", ["attention", "per_modality", "late"])
def test_later_steps_leave_earlier_logits_bit_identical(fusion, recurrence, bfloat16):
    model, inputs = random_case(Anticipation, CASE, fusion=fusion, recurrence=recurrence, horizons=5)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        before, after = logits_before_and_after_changing_the_last_two_steps(model, inputs)
    assert torch.equal(before[:, :-2], after[:, :-2])
    assert not torch.equal(before[:, -2], after[:, -2])


def test_without_the_mask_later_steps_leak():
    model, inputs = random_case(Anticipation, CASE, attention_mask="none")
    before, after = logits_before_and_after_changing_the_last_two_steps(model, inputs)
    assert (before[:, 0] - after[:, 0]).abs().max() > 1e-3


@pytest.mark.parametrize("size", [1, 18, 91, 352])
def test_one_branch_of_any_size(size):
    model, inputs = random_case(Anticipation, CASE | {"task": feature_task(5, scores=size)})
    assert list(model.stages()) == ["scores"]
    assert model(inputs).shape == (3, 3, 5)
    assert torch.equal(model(inputs), model(inputs, "scores"))


@pytest.mark.parametrize(("fusion", "last"), [("attention", ["fusion"]), ("late", [])])
def test_stages(fusion, last):
    model, _ = random_case(Anticipation, CASE, fusion=fusion)
    assert list(model.stages()) == ["rgb", "flow", "objects", *last]


@pytest.mark.parametrize(
    ("changes", "task", "message"),
    [
        ({"horizons": 7}, None, "horizons=7 is more than the 6 steps"),
        ({"fusion": "late", "late_weights": {"flwo": 1}}, None, "Did you mean 'flow'"),
        ({"late_weights": {"flow": 2}}, None, "needs model.fusion=late"),
        ({"fusion": "late", "late_weights": {"rgb": 0}}, feature_task(5, rgb=8), "all 0"),
        ({}, feature_task(5, fusion=8), "cannot be named 'fusion'"),
        ({}, skeleton_task(5, 6, 2, 17, 3), "needs inputs of features"),
        ({}, Shapes(CASE["task"].inputs | feature_task(5, extra=8).inputs, 5), r"\[6, 14\] steps"),
    ],
)
def test_refusals(changes, task, message):
    with pytest.raises(ActionrecError, match=message):
        random_case(Anticipation, {"options": CASE["options"], "task": task or CASE["task"]}, **changes)
