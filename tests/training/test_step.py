"""One optimiser step, on a model as a user would write it."""

import pytest
import torch
from torch import nn

from actionrec.models.base import ActionModel, InputSpec, Shapes
from actionrec.recipe import load_recipe
from actionrec.recipe.section import Section
from actionrec.recipe.training import StageSettings, Training
from actionrec.tasks.recognition import Recognition
from actionrec.training.hardware import Hardware
from actionrec.training.step import Step


class Own(ActionModel):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(Section(), Shapes({"x": InputSpec("features", (3,))}, classes=2))
        self.frozen = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).requires_grad_(False)
        self.norm = nn.BatchNorm1d(3, affine=False)
        self.first, self.second = nn.Parameter(torch.ones(3, 2)), nn.Parameter(torch.ones(3, 2))
        self.add = torch.add

    def classify(self, encoded, stage):
        return self.norm(self.frozen(encoded["x"])) @ self.add(self.first, self.second)


def learn(model, *, parts=1, is_replayed=False):
    hardware = Hardware.find(Training(device="cpu", precision="float32"))
    step = Step(
        model,
        "train",
        StageSettings(optimizer="sgd", lr=1, clip_norm=0.01),
        hardware,
        task=Recognition(load_recipe("tsn-rgb")),
        examples=(),
    )
    step.is_replayed = is_replayed
    inputs = torch.randn(parts, 4, 3, generator=torch.Generator().manual_seed(1))
    step(({"x": x} for x in inputs), [torch.tensor([0, 1, 1, 0])] * parts, clips=4 * parts, lr_factor=1)
    return model.state_dict()


def test_frozen_layers_stay_fixed_and_a_norm_without_weights_learns():
    before, after = Own().state_dict(), learn(Own())
    changed = {key.partition(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"norm", "first", "second"}


@pytest.mark.parametrize("parts", [1, 3])
def test_gradients_that_lie_in_a_graphs_memory_are_summed_and_clipped_once(parts):
    static = torch.empty(3, 2)

    class Replayed(torch.autograd.Function):
        """Hands out one buffer every time, and to both terms of a sum, as a CUDA graph does."""

        @staticmethod
        def forward(ctx, first, second):
            return first + second

        @staticmethod
        def backward(ctx, gradient):
            static.copy_(gradient)
            return static.detach(), static.detach()

    model = Own()
    model.add = Replayed.apply
    torch.testing.assert_close(learn(model, parts=parts, is_replayed=True), learn(Own(), parts=parts))
