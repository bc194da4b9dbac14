"""What a user asks for stands, and what is worked out for them is worked out afresh."""

import numpy as np
import pytest
import timm
import yaml

import actionrec
from actionrec.datasets import Dataset
from actionrec.errors import ActionrecError
from actionrec.extract.sources import find_source
from actionrec.models.base import ActionModel
from actionrec.models.catalog import MODELS, model_class
from actionrec.recipe import load_recipe
from actionrec.recipe.loading import recipe_yaml, work_out
from actionrec.recipe.schema import ModelSettings
from actionrec.resolution import FITTED_MODELS, checked_recipe, normalise_frames, resolve
from actionrec.runs.results import is_non_causal
from actionrec.workspace import Workspace
from tests.support.tiny import QUICK, QUICK_RGB
from tests.support.videos import write_video

OWN_MODEL = """
from actionrec.models.base import ActionModel
from actionrec.recipe.section import Section

class Own(ActionModel):
    class Options(Section):
        version: int = {version}
"""
FITTING_MODEL = """
import statistics
from torch import nn
from actionrec.models.base import ActionModel

class Fitting(ActionModel):
    @classmethod
    def fit_recipe(cls, recipe, data):
        seconds = statistics.median(clip.seconds for clip in data.clips)
        return {"inputs.rgb.extract.fps": round(4 / seconds), "inputs.rgb.sample.steps": 4}

    def __init__(self, options, task):
        super().__init__(options, task)
        self.head = nn.Linear(3, task.classes)

    def classify(self, encoded, stage):
        return self.head(encoded["rgb"].mean(dim=(1, 3, 4)))
"""
VIT, CLIP_VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "vit_base_patch32_clip_224.openai"


def test_edits_to_a_model_file_count_after_its_recipe_is_printed_and_saved(tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODEL.format(version=1))
    (tmp_path / "own.yaml").write_text("extends: demo\nmodel: {kind: own.py:Own}\n")
    printed = actionrec.recipes(tmp_path / "own.yaml")
    del printed["model"]["version"]
    as_a_run_logs_it = {"kind": "own.py:Own", "code": OWN_MODEL.format(version=1)}
    (tmp_path / "printed.yaml").write_text(yaml.safe_dump(printed))
    (tmp_path / "logged.yaml").write_text(yaml.safe_dump(printed | {"model": as_a_run_logs_it}))

    (tmp_path / "own.py").write_text(OWN_MODEL.format(version=2))
    for saved in ("printed.yaml", "logged.yaml"):
        assert actionrec.recipes(tmp_path / saved)["model"]["version"] == 2
    (tmp_path / "own.py").unlink()
    assert actionrec.recipes(tmp_path / "logged.yaml")["model"]["version"] == 1


def test_naming_another_model_file_drops_the_first_ones_text(tmp_path):
    (tmp_path / "v2.py").write_text(OWN_MODEL.format(version=2))
    first = checked_recipe("demo", {"model": {"kind": "v1.py:Own", "code": OWN_MODEL.format(version=1)}})
    assert actionrec.recipes(first, {"model.kind": f"{tmp_path}/v2.py:Own"})["model"]["version"] == 2


def test_the_users_values_stand_over_those_worked_out(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "extends: tsn-rgb\ninputs: {rgb: {extract: {fps: 5}}}\nmodel: {inputs: null}"
    )
    asked = load_recipe(tmp_path / "own.yaml", ["train.epochs=3"])
    changes = {
        "inputs.rgb.extract": {"fps": 80, "short_side": 64},
        "model": {"kind": "convlstm", "inputs": ["rgb"]},
        "train.stages.train.epochs": 50,
    }
    fitted = work_out(asked, changes, keep_asked=True)
    assert (fitted.inputs["rgb"].extract.fps, fitted.inputs["rgb"].extract.short_side) == (5, 64)
    assert (fitted.model.kind, fitted.model.inputs, fitted.train.stage("train").epochs) == (
        "convlstm",
        ("rgb",),
        3,
    )
    assert work_out(load_recipe(asked, ["model.kind=tsn"]), changes, keep_asked=True).model == asked.model


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("tsn-rgb", "train.sample.rgb={stack: 5}", "at train.sample.rgb: sample.stack is for flow"),
        ("tsn-rgb", "train.stages.rgb.sample.rgb={mode: resize}", "only for them"),
        ("tsn-rgb", "train.sample.rbg={steps: 2}", "Did you mean 'rgb'"),
        ("tsn-two-stream", "train.stages.flow.sample.flow={steps: 1}", "stack is 1, but .* for 5"),
        ("anticipation-small", "train.sample.rgb={mode: even}", "mode is even, but"),
        ("anticipation-small", "train.sample.rgb={mode: history, steps: 20, step_seconds: 1}", "steps is 20"),
        ("tsn-rgb", "inputs.rgb.image.mean=[0.1, 0.9]", "image.mean: expected one value, or three"),
        ("tsn-two-stream", "inputs.flow.image.std=[1, 1, 1]", "two for x and y"),
        ("convlstm-kth", "inputs.grey.image.mean=[0.4, 0.4, 0.4]", "one value for grey"),
        ("anticipation-small", "inputs.rgb.extract.image.std=[]", "extract.image.std"),
    ],
)
def test_fields_that_do_not_suit_each_other_are_refused_at_once(recipe, override, message):
    with pytest.raises(ActionrecError, match=message):
        actionrec.recipes(recipe, [override])


def test_a_model_records_its_backbones_own_normalisation(clips, workspace, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))
    settings = QUICK_RGB | {"model.pretrained": True, "train.epochs": 1, "name": "halves"}
    actionrec.train(clips, "tsn-rgb", settings, workspace=workspace)
    image = actionrec.load("halves", workspace=workspace).inputs["rgb"].image
    assert image.mean == image.std == (0.5, 0.5, 0.5)  # test_resnet's


def test_normalisation_follows_the_backbone_unless_the_user_gives_it():
    def image(recipe):
        return normalise_frames(recipe).inputs["rgb"].image

    vit = normalise_frames(load_recipe("tsn-rgb", {"model.backbone": VIT}))
    assert image(load_recipe(vit, {"model.backbone": CLIP_VIT})).mean == pytest.approx(
        (0.481, 0.458, 0.408), abs=1e-3
    )
    assert image(load_recipe(vit, {"model.backbone": "resnet18"})).mean is None  # ImageNet's
    own = image(load_recipe(vit, {"inputs.rgb.image.mean": [0.25]}))
    assert (own.mean, own.std) == ((0.25,), (0.5, 0.5, 0.5))
    assert image(load_recipe(vit, {"inputs.rgb.image.grey": True})).std == (0.5,)


def test_a_backbone_that_cannot_take_the_pictures_fails_before_ingest(clips, workspace):
    tables = sorted((workspace / "store").iterdir())
    settings = QUICK_RGB | {"model.backbone": "inception_v3"}
    with pytest.raises(ActionrecError, match="The model tsn fails on rgb of 4×3×32×32"):
        actionrec.train(clips, "tsn-rgb", settings, workspace=workspace)
    extract = {"backbone": "inception_v3", "pretrained": False, "image": {"size": 32}}
    with pytest.raises(ActionrecError, match="inception_v3 fails on pictures of 3×32×32"):
        actionrec.ingest(clips, "anticipation-small", {"inputs.rgb.extract": extract}, workspace=workspace)
    assert sorted((workspace / "store").iterdir()) == tables


def test_an_extractor_gets_its_backbones_normalisation_and_weights(clips, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))

    def resolved(recipe, backbone):
        asked = load_recipe(recipe, {"model.inputs": ["rgb"], "inputs.rgb.extract.backbone": backbone})
        sources = [find_source(str(clips / "wave/wave_000.mp4"))]
        return resolve(asked, Workspace(tmp_path), Dataset([], []), sources, examine=dict)

    first = resolved("anticipation-small", "test_resnet")
    assert first.inputs["rgb"].extract.image.std == (0.5, 0.5, 0.5)
    (tmp_path / "saved.yaml").write_text(recipe_yaml(first))
    edited = resolved(tmp_path / "saved.yaml", "test_convnext")
    assert edited.inputs["rgb"].extract.digest != first.inputs["rgb"].extract.digest


def test_a_model_fits_its_recipe_once_and_alike_in_ingest_and_train(workspace, tmp_path):
    def write_clips(name, *, fps):
        for number in range(8):
            path = tmp_path / name / "ab"[number % 2] / f"{number}.mp4"
            write_video(path, np.full((10, 16, 16, 3), 30 * number, np.uint8), fps=fps)
        return tmp_path / name

    quick, slow = write_clips("quick", fps=1000), write_clips("slow", fps=10)
    (tmp_path / "own.py").write_text(FITTING_MODEL)
    settings = QUICK | {"name": "fits", "model": {"kind": f"{tmp_path}/own.py:Fitting"}, "train.epochs": 1}
    settings |= {"inputs.rgb.sample.steps": 8, "inputs.rgb.image.size": 16}
    assert actionrec.ingest(quick, "tsn-rgb", settings, workspace=workspace)["stored"] == 8
    tables = sorted((workspace / "store").glob("*/table.json"))
    actionrec.train(quick, "tsn-rgb", settings, workspace=workspace)
    trained = actionrec.load("fits", workspace=workspace).inputs["rgb"]
    assert (trained.extract.fps, trained.sample.steps) == (400, 8)
    assert actionrec.evaluate("fits", slow, workspace=workspace)["count"] == 8
    assert sorted((workspace / "store").glob("*/table.json")) == tables


def test_only_a_model_that_says_so_is_non_causal(tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODEL.format(version='1\n        attention_mask: str = "none"'))
    own = {"model": {"kind": f"{tmp_path}/own.py:Own", "attention_mask": "none"}}
    assert not is_non_causal(load_recipe("demo", own))
    assert not is_non_causal(load_recipe("rulstm-epic55", ["model.attention_mask=none"]))
    assert is_non_causal(load_recipe("anticipation-small", ["model.attention_mask=none"]))


def test_ingest_asks_exactly_the_built_in_models_that_fit_their_recipes():
    classes = {kind: model_class(ModelSettings(kind=kind)) for kind in MODELS}
    fitting = {
        kind
        for kind, each in classes.items()
        if each.fit_recipe.__func__ is not ActionModel.fit_recipe.__func__
    }
    assert fitting == FITTED_MODELS
