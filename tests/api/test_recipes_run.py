"""Every built-in recipe, through the whole pipeline."""

import pytest

import actionrec
from actionrec.api import demo
from actionrec.models.catalog import model_options
from actionrec.recipe import load_recipe
from actionrec.recipe.loading import builtin_recipes
from actionrec.workspace import Workspace
from tests.support.miniatures import MINIATURES

pytestmark = pytest.mark.slow

CPU_RECIPES = ["auto", *(name for name in builtin_recipes() if "tsn-" in name or name.endswith("-small"))]
PAPER_RECIPES = sorted(set(builtin_recipes()) - {*CPU_RECIPES, "demo"})
LAYOUTS = {"gtea61": "gtea", "gtea71": "gtea", "anticipation-egtea": "rulstm"}


@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_a_paper_recipe_takes_a_step_of_every_stage_at_full_size(name, workspace, tmp_path, monkeypatch):
    from actionrec.training.samples import Plan

    monkeypatch.setattr(Plan, "steps_per_epoch", 1)
    layout = name.split("-")[1]
    data = MINIATURES[LAYOUTS.get(name, LAYOUTS.get(layout, layout))](tmp_path / "data")
    settings = {"train.epochs": 1, "train.batch_size": 2, "ingest.engine": "local"}
    if hasattr(model_options(load_recipe(name).model), "pretrained"):
        settings["model.pretrained"] = False
    result = actionrec.train(data, name, settings, workspace=workspace)
    model = actionrec.load(name, workspace=workspace)
    losses = Workspace(workspace).tracking.client.get_metric_history(result["run_id"], "train_loss")
    assert len(losses) == len(model.network.stages()) and all(point.value > 0 for point in losses)
    assert result["test"]["count"] > 0


@pytest.mark.parametrize("name", CPU_RECIPES)
def test_the_demo_runs_a_cpu_recipe_offline(name, workspace, monkeypatch):
    monkeypatch.setattr(demo, "CLIPS_PER_CLASS", 4)
    monkeypatch.setattr(demo, "SEQUENCES", 4)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(workspace / "no cache"))
    result = actionrec.demo(name, ["train.epochs=1", "ingest.engine=local"], workspace=workspace)
    assert result["model"] == f"models:/demo-{name}/1"
    assert sorted(result["prediction"]["scores"]) == sorted(demo.ACTIONS)
