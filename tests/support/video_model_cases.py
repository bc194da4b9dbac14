"""The video models at their smallest, with every other value of each switch, and checks that they share."""

import torch
from torch import nn

from actionrec.models.base import InputSpec, Shapes

CASES = {
    "lsta": {
        "options": {"backbone": "test_resnet", "pretrained": False, "memory": 8, "pool_size": 5},
        # 64 pixels leave a 2×2 map: over a single position, attention could change nothing.
        "task": Shapes(
            {"rgb": InputSpec("frames", (3, 3, 64, 64)), "flow": InputSpec("flow", (2, 10, 64, 64))},
            classes=4,
            verbs=3,
        ),
        "switches": {
            "attention": ["static", "none"],
            "output_pooling": [False],
            "pool_size": [3],
            "memory": [6],
            "fusion": ["late"],
        },
    },
    "resnet3d": {
        "options": {"width": 4, "lstm_width": 6, "pretrained": False},
        "task": Shapes({"rgb": InputSpec("frames", (16, 3, 32, 32))}, classes=4),
        "switches": {
            "depth": [34, 50, 101],
            "width": [6],
            "stem_kernel": [7],
            "time_steps": [4, 2, 1],
            "cbam": ["spatial_first", "parallel", "channel", "spatial", "none"],
            "cbam_position": ["every_block"],
            "lambda": [0.0, 1.0],
            "spatial_pool": ["mean_max"],
            "temporal_head": ["bilstm_mean", "none"],
        },
    },
    "convlstm": {
        # Untrained batch norms let the signal fade, so a deeper stack would score every clip alike.
        "options": {"groups": [[[4, 3]], [[3, 1]], [[4, 3]]], "width": 1.0, "lstm_width": 6},
        "task": Shapes({"grey": InputSpec("frames", (5, 1, 17, 14))}, classes=4),
        "switches": {"order": [1, 0], "temporal_pool_at": [1, 2, 3], "width": [1.5]},
    },
}


def variants(name):
    """The case's own options, then each single change."""
    return [{}, *({key: value} for key, values in CASES[name]["switches"].items() for value in values)]


def build(model_class, task=None, **changes):
    case = CASES[model_class.__name__.lower()]
    torch.manual_seed(0)
    return model_class(model_class.Options(**case["options"] | changes), task or case["task"])


@torch.no_grad()
def randomise(model):
    """Move every weight, so that none that starts at zero hides a path, while keeping signals at scale."""
    for parameter in model.parameters():
        scale = 1.5 if parameter.dim() == 2 else 0.3
        parameter.add_(torch.randn_like(parameter), alpha=scale * parameter[0].numel() ** -0.5)
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(1, 2)
    return model


def random_inputs(task, clips=2, dtype=torch.float32):
    return {name: torch.randn(clips, *spec.shape, dtype=dtype) for name, spec in task.inputs.items()}


def count(parameters):
    return sum(parameter.numel() for parameter in parameters)


def assert_same_training_step(model, stage, fast, literal):
    """Two forms give the same logits, and the same gradient for every parameter that `stage` trains."""
    model.train_stage(stage)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    trained = [parameter for group in model.stages()[stage].groups.values() for parameter in group]
    results = []
    for form in (fast, literal):
        torch.manual_seed(0)
        logits = form()
        results.append((logits, *torch.autograd.grad(logits.square().sum(), trained)))
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-8)


def assert_trains_in_bfloat16(model):
    """Under autocast the scores stay near float32's, and each stage's parameters get finite gradients."""
    inputs = random_inputs(model.task)
    with torch.no_grad():
        exact = model.eval()(inputs)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            torch.testing.assert_close(model(inputs).float(), exact, rtol=0.05, atol=0.05)
    for name, stage in model.stages().items():
        model.train_stage(name)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            logits = model({key: inputs[key] for key in stage.inputs}, name)
        trained = [parameter for group in stage.groups.values() for parameter in group]
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(logits.float().sum(), trained))
