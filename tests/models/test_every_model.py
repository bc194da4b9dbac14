"""What every entry of the model dictionary must do."""

import copy

import pytest
import torch

from actionrec.models.catalog import MODELS, build_model, model_class
from actionrec.models.fitted import FittedModel
from actionrec.recipe.schema import ModelSettings
from actionrec.training.checkpoints import Checkpoints, Progress
from actionrec.training.hardware import Hardware
from actionrec.training.loop import StageLoop
from tests.support.jobs import CASES, tiny_job
from tests.support.video_model_cases import random_inputs, randomise

# Models that fit themselves have no stages and no random weights, and have tests of their own.
STAGED = [
    name for name in sorted(MODELS) if not issubclass(model_class(ModelSettings(kind=name)), FittedModel)
]
every_model = pytest.mark.parametrize("name", STAGED)


def random_model(name, **changes):
    torch.manual_seed(0)
    settings = ModelSettings(kind=name, **CASES[name]["options"] | changes)
    return randomise(build_model(settings, CASES[name]["task"])).eval()


@every_model
@torch.no_grad()
def test_every_switch_changes_the_output(name):
    base = random_model(name)
    inputs = random_inputs(base.task)
    expected, weights = base(inputs), base.state_dict()
    for switch, values in CASES[name]["switches"].items():
        for value in values:
            other = random_model(name, **{switch: value})
            # With the same weights wherever they fit, a switch that did nothing would give the same output.
            own = other.state_dict()
            other.load_state_dict(
                {k: v for k, v in weights.items() if k in own and own[k].shape == v.shape}, strict=False
            )
            assert not torch.allclose(other(inputs), expected, rtol=1e-5, atol=1e-6), (switch, value)


@every_model
@torch.no_grad()
def test_scores_do_not_depend_on_the_batch(name):
    model = random_model(name)
    inputs = random_inputs(model.task, clips=3)
    alone = model({key: value[1:2] for key, value in inputs.items()})
    torch.testing.assert_close(alone, model(inputs)[1:2], rtol=1e-4, atol=1e-4)


@every_model
def test_each_stage_changes_just_its_own_parameters(name, tmp_path):
    # Weight decay moves even a parameter whose gradient is zero, but not one that gets none.
    job, model = tiny_job(name, tmp_path, {"train.weight_decay": 0.5}), random_model(name)
    for stage, declared in model.stages().items():
        named = {parameter for group in declared.groups.values() for parameter in group}
        before = copy.deepcopy(model.state_dict())
        loop = StageLoop(model, stage, job.recipe, job.train, job.val, Hardware.find(job.recipe.train))
        loop.run(Progress(), Checkpoints(job.folder, every_seconds=60), lambda history: None)
        changed = {key for key, value in model.state_dict().items() if not torch.equal(value, before[key])}
        parameters = dict(model.named_parameters())
        assert changed & parameters.keys() == {key for key, value in parameters.items() if value in named}, (
            stage
        )
        for statistic in changed - parameters.keys():
            assert parameters[statistic.rpartition(".")[0] + ".weight"] in named, (stage, statistic)


@pytest.mark.parametrize("name", ["tsn", "lsta"])
@torch.no_grad()
def test_a_stepwise_model_encodes_each_step_alone(name):
    model = random_model(name)
    inputs = random_inputs(model.task)
    whole, last = model.encode(inputs, None), model.encode({k: v[:, -1:] for k, v in inputs.items()}, None)
    assert model.stepwise
    torch.testing.assert_close(last, {k: v[:, -1:] for k, v in whole.items()}, rtol=1e-4, atol=1e-4)
