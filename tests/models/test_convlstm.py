import pytest
import torch

from actionrec.errors import ActionrecError
from actionrec.models.base import InputSpec, Shapes
from actionrec.models.convlstm import ConvLSTM
from tests.support.literal_convlstm import literal_convlstm
from tests.support.video_model_cases import (
    assert_same_training_step,
    assert_trains_in_bfloat16,
    build,
    count,
    random_inputs,
    randomise,
    variants,
)


def one_input(kind, *shape):
    return Shapes({"clip": InputSpec(kind, shape)}, classes=6)


def assert_matches_literal(model):
    inputs = random_inputs(model.task, dtype=torch.float64)
    randomise(model).double()
    assert_same_training_step(model, "train", lambda: model(inputs), lambda: literal_convlstm(model, inputs))


@pytest.mark.parametrize("changes", variants("convlstm"), ids=str)
def test_fast_form_matches_the_equations(changes):
    assert_matches_literal(build(ConvLSTM, **changes))


@pytest.mark.parametrize("pool", [4, 6])
def test_the_papers_six_groups_match_the_equations(pool):
    groups = ConvLSTM.Options().groups
    assert_matches_literal(build(ConvLSTM, groups=groups, width=1 / 128, temporal_pool_at=pool))


@pytest.mark.parametrize("shape", [(2, 10, 9, 7), (3, 2, 1, 5)])
def test_short_odd_flow_clips_match_the_equations(shape):
    assert_matches_literal(build(ConvLSTM, one_input("flow", *shape), groups=[[[1, 5]], [[3, 3]]]))


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"order": 0}, 7_480_046), ({"order": 1}, 7_483_526), ({}, 7_487_006), ({"width": 1}, 114_020_966)],
)
def test_parameter_counts(options, expected):
    with torch.device("meta"):
        model = ConvLSTM(ConvLSTM.Options(**options), one_input("frames", 10, 1, 128, 128))
    assert count(model.parameters()) == expected


def test_orders_agree_at_the_start_and_only_the_forget_gate_has_a_bias():
    models = [build(ConvLSTM, order=order) for order in (0, 2)]
    inputs = random_inputs(models[0].task)
    torch.testing.assert_close(models[0](inputs), models[1](inputs))
    assert models[0].groups[0][0].from_input.bias.tolist() == [0] * 4 + [1] * 4 + [0] * 8


def test_trains_in_bfloat16():
    assert_trains_in_bfloat16(randomise(build(ConvLSTM)))


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        (one_input("features", 8, 16), {}, "one input, of frames or flow.*features"),
        (one_input("frames", 1, 1, 8, 8), {}, "two time steps"),
        (one_input("frames", 2, 1, 8, 8), {"temporal_pool_at": 1}, "three with temporal pooling"),
        (None, {"temporal_pool_at": 4}, "has 3 pools"),
        (None, {"groups": [[[8, 2]]]}, "must be odd"),
    ],
)
def test_refusals(task, changes, message):
    with pytest.raises(ActionrecError, match=message):
        build(ConvLSTM, task, **changes)
