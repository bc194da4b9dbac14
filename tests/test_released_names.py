"""What the user docs of actionrec 0.1.0 name still works. See `data/format-1/write_names.py`."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml

import actionrec
from actionrec.cli import app

WRITTEN = Path(__file__).parent / "data/format-1"
NAMES = json.loads((WRITTEN / "names.json").read_text())
OWN_MODEL = """
from torch import nn

from actionrec.models.base import ActionModel
from actionrec.recipe.section import Section


class MeanMotion(ActionModel):
    class Options(Section):
        gain: float = 1

    def __init__(self, options, task):
        super().__init__(options, task)
        self.gain = options.gain
        self.head = nn.Linear(task.inputs["flow"].shape[1], task.classes)

    def classify(self, encoded, stage):  # flow is (clips, steps, channels, height, width)
        return self.gain * self.head(encoded["flow"].abs().mean(dim=(1, 3, 4)))
"""
OWN_RECIPE = """
extends: convlstm-small
model: {kind: "motion.py:MeanMotion", inputs: [flow], gain: 2}
"""


def assert_takes(function, positional, keyword):
    signature = inspect.signature(function)
    assert (
        list(signature.bind(*positional, **dict.fromkeys(keyword)).arguments)[: len(positional)] == positional
    )
    signature.bind(**dict.fromkeys(positional + keyword))


def test_every_command_takes_its_options():
    commands = typer.main.get_command(app).commands
    for name, options in NAMES["commands"].items():
        assert set(options) <= {option for each in commands[name].params for option in each.opts}, name


def test_every_function_takes_its_arguments():
    assert issubclass(actionrec.ActionrecError, Exception)
    for name, arguments in NAMES["functions"].items():
        assert_takes(getattr(actionrec, name), **arguments)
    for name, arguments in NAMES["methods"].items():
        assert_takes(getattr(type(actionrec.load(WRITTEN / "model")), name), **arguments)


def test_every_built_in_recipe_exists_and_its_printed_copy_loads(tmp_path):
    assert NAMES["recipes"].keys() <= actionrec.recipes().keys()
    for name, printed in NAMES["recipes"].items():
        (tmp_path / "saved.yaml").write_text(yaml.safe_dump(printed, sort_keys=False))
        assert actionrec.recipes(tmp_path / "saved.yaml")["name"] == name


def test_stored_flow_can_be_decoded():
    import pyarrow.parquet as pq

    from actionrec.media.flow_codec import decode_flow

    row = pq.read_table(next(WRITTEN.glob("store/flow-*/shards/*.parquet"))).to_pylist()[0]
    flow = decode_flow(next(value for value in row.values() if isinstance(value, bytes)), bound=20)
    assert (flow.shape, flow.dtype) == ((32, 32, 2), np.float32)


@pytest.mark.slow
def test_the_manuals_own_model_trains_and_predicts(tmp_path):
    (tmp_path / "motion.py").write_text(OWN_MODEL)
    (tmp_path / "own.yaml").write_text(OWN_RECIPE)
    settings = {"train.epochs": 1, "data.val_fraction": 0, "data.test_fraction": 0}
    result = actionrec.train(WRITTEN / "clips", tmp_path / "own.yaml", settings, workspace=tmp_path / "work")
    model, clip = actionrec.load(result["model"], workspace=tmp_path / "work"), WRITTEN / "clips/jump/0.mp4"
    model.bf16 = False
    assert model.predict(clip).keys() >= {"path", "label", "scores"}
    assert model.predict(clip.read_bytes(), start_seconds=0, stop_seconds=1)["scores"].keys() == {
        "jump",
        "wave",
    }
    assert model.timeline(clip)["segments"][0].keys() >= {"start_seconds", "stop_seconds", "label", "score"}
