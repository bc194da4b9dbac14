"""Tiny STTFormer and anticipation models that have every stage, and what their tests share."""

import functools
import math

import torch

from actionrec.models.base import InputSpec, Shapes


def feature_task(classes, *, steps=14, **sizes):
    return Shapes({name: InputSpec("features", (steps, size)) for name, size in sizes.items()}, classes)


def skeleton_task(classes, *shape):
    return Shapes({"skeletons": InputSpec("skeletons", shape)}, classes)


CASES: dict[str, dict] = {
    "sttformer": {
        "options": {
            "streams": {"joint": 0.6, "bone": 0.6, "joint_motion": 0.4, "bone_motion": 0.4},
            "blocks": [[6, 2], [8, 3]],
            "tuple_length": 2,
        },
        "task": skeleton_task(5, 6, 2, 17, 3),
        "switches": {
            "streams": [{"joint": 1}, {"bone": 1}, {"joint_motion": 1}, {"bone_motion": 1}],
            "bones": [[[1, 0], [2, 1], [3, 2], [16, 3]]],
            "blocks": [[[6, 2], [6, 2], [9, 3]]],
            "tuple_length": [1, 3],
            "heads": [1],
            "token_kernel": [3],
            "tuple_kernel": [1],
            "tuple_conv": [True],
            "pe": ["once", "none"],
            "value_projection": [True],
            "attention": ["per_tuple"],
            "scale": ["sqrt"],
            "static_attention": [False],
            "iffa": [False],
            "iffa_residual": ["input"],
        },
    },
    "anticipation": {
        "options": {"horizons": 3, "width": 16, "feed_forward": 12, "dropout": 0.1},
        "task": feature_task(5, steps=6, rgb=16, flow=18, objects=7),
        "switches": {
            "normalise": [True],
            "encoder": [False],
            "attention_mask": ["none"],
            "positional_encoding": [False],
            "heads": [2],
            "feed_forward": [6],
            "recurrence": ["rolling_unrolling"],
            "width": [12],
            "fusion": ["per_modality", "late"],
        },
    },
}


def switched(name):
    """No change, then each switch's other values one at a time, as option overrides."""
    return [{}] + [{key: value} for key, values in CASES[name]["switches"].items() for value in values]


def random_case(model_class, case, **changes):
    """The case's model in evaluation mode, with no weight left at a special value, and a batch for it."""
    torch.manual_seed(0)
    model = model_class(model_class.Options(**case["options"] | changes), case["task"]).eval()
    for key, value in model.state_dict().items():
        if value.is_floating_point():
            value.add_(torch.rand_like(value) if "running_var" in key else 0.1 * torch.randn_like(value))
    torch.manual_seed(1)
    return model, {key: torch.randn(3, *spec.shape) for key, spec in case["task"].inputs.items()}


def assert_matches_literal(model, literal, inputs, stage=None):
    """Compare logits, and the gradient of every trainable parameter, in float64."""
    model.double()
    inputs = {name: x.double() for name, x in inputs.items()}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    results = []
    for logits in (model(inputs, stage), literal(model, inputs, stage)):
        gradients = torch.autograd.grad(logits.square().mean(), trainable)
        results.append((logits, torch.cat([gradient.flatten() for gradient in gradients])))
    torch.testing.assert_close(*results)


@functools.cache
def literal_positions(length, width):
    def entry(position, column):
        wave = math.cos if column % 2 else math.sin
        return wave(position / 10000 ** (2 * (column // 2) / width))

    return torch.tensor([[entry(position, column) for column in range(width)] for position in range(length)])
