"""No recipe for a CPU mirrors a clip or cuts any of it off, in training or in prediction."""

import numpy as np
import pytest

import actionrec
from actionrec.ingestion.fill import fill_store, read_data
from actionrec.media.flow_codec import FLOW_ZERO
from actionrec.recipe import load_recipe
from actionrec.recipe.loading import builtin_recipes
from actionrec.workspace import Workspace
from tests.support.motions import BRIGHT, EDGES, write_edge_clips, write_swipes
from tests.support.tiny import QUICK

PICTURE_RECIPES = ["tsn-rgb", "tsn-two-stream", "lsta-small", "resnet3d-small", "convlstm-small", "demo"]
SEEDS = [None, *((number,) for number in range(12))]
"""The view that testing and prediction take, and some training views."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motions")
    write_swipes(folder / "swipes", per_class=1)
    for edge in EDGES:
        write_edge_clips(folder / edge, edge=edge, per_class=1)
    return folder


def footage_by_label(folder, data, recipe):
    with Workspace(folder / "workspace") as space:
        ingested = fill_store(space, read_data(folder / data, recipe), recipe)
    return {clip.label: each for clip, each in zip(ingested.dataset.clips, ingested.footage, strict=True)}


def with_every_input(name):
    return load_recipe(name, {"model.inputs": None, "ingest.engine": "local"})


def rightward(view, *, is_flow):
    """Positive if the patch moves to the right."""
    if is_flow:
        across = (view.pixels * view.gain + view.offset)[..., ::2]
        return across.max() + across.min()
    columns = [np.nonzero(picture.mean(axis=-1) > BRIGHT)[1].mean() for picture in view.pixels]
    return np.median(np.diff(columns))


def shows_the_patch(view, *, is_flow):
    """For each step."""
    if is_flow:
        return np.abs(view.pixels - float(FLOW_ZERO)).max(axis=(1, 2, 3)) > 6
    return (view.pixels.mean(axis=-1) > BRIGHT).mean(axis=(1, 2)) > 0.003


@pytest.mark.parametrize("name", PICTURE_RECIPES)
def test_every_view_of_a_swipe_keeps_its_direction(name, folder):
    recipe = with_every_input(name)
    for label, footage in footage_by_label(folder, "swipes", recipe).items():
        for seed in SEEDS:
            for each, view in footage.view(recipe.inputs, seed=seed).items():
                moved = rightward(view, is_flow=recipe.inputs[each].extract.gives == "flow")
                assert np.sign(moved) == (1 if label == "right" else -1), (each, seed)


@pytest.mark.parametrize("name", PICTURE_RECIPES)
def test_every_view_shows_an_action_at_any_edge(name, folder):
    recipe = with_every_input(name)
    for edge in EDGES:
        for label, footage in footage_by_label(folder, edge, recipe).items():
            for seed in SEEDS:
                for each, view in footage.view(recipe.inputs, seed=seed).items():
                    shown = shows_the_patch(view, is_flow=recipe.inputs[each].extract.gives == "flow")
                    assert (shown == (label == "action")).all(), (edge, label, each, seed)


@pytest.mark.parametrize("name", ["rgb", "flow"])
def test_anticipations_extractors_see_the_whole_frame_unmirrored(name, folder):
    extractor = load_recipe("anticipation-small").inputs[name].extract
    # A network is given the test view of its pictures, so the same settings can be judged as an input.
    stack = {"stack": extractor.stack}
    same = {
        "extract": extractor.pictures.model_dump(),
        "image": extractor.image.model_dump(),
        "sample": stack,
    }
    recipe = load_recipe("tsn-rgb", {"inputs.rgb": same, "inputs.rgb.extract.fps": 10})

    def views(data):
        found = footage_by_label(folder, data, recipe)
        return {label: footage.view(recipe.inputs)["rgb"] for label, footage in found.items()}

    swipes = {label: rightward(view, is_flow=name == "flow") for label, view in views("swipes").items()}
    assert swipes["left"] < 0 < swipes["right"]
    for edge in EDGES:
        assert shows_the_patch(views(edge)["action"], is_flow=name == "flow").all(), edge


@pytest.mark.slow
def test_a_model_tells_left_from_right(workspace, tmp_path):
    swipes = write_swipes(tmp_path / "swipes", per_class=20)
    result = actionrec.train(swipes, "demo", QUICK | {"data.test_fraction": 0.4}, workspace=workspace)
    assert result["test"]["count"] == 16 and result["test"]["top1"] >= 0.9


def flips(recipe):
    return {each.image.flip for each in recipe.inputs.values() if each.extract.gives in ("frames", "flow")}


def test_only_the_papers_recipes_mirror_unasked(tmp_path):
    mirroring = {name for name in builtin_recipes() if True in flips(load_recipe(name))}
    papers = {name for name in builtin_recipes() if name.startswith(("lsta", "resnet3d", "convlstm"))}
    assert mirroring == {name for name in papers if not name.endswith("-small")}
    (tmp_path / "own.yaml").write_text("inputs: {rgb: {extract: {kind: frames, fps: 5}}}\nmodel: {kind: tsn}")
    assert flips(load_recipe(tmp_path / "own.yaml")) == {False}


def test_one_setting_covers_all_of_a_models_inputs(tmp_path):
    assert flips(load_recipe("tsn-two-stream", ["inputs.flow.image.flip=true"])) == {True}
    assert flips(load_recipe("lsta-gtea61", ["inputs.rgb.image={flip: false}"])) == {False}
    (tmp_path / "own.yaml").write_text("extends: lsta-gtea61\ninputs: {rgb: {image: {flip: false}}}")
    assert flips(load_recipe(tmp_path / "own.yaml")) == {False}
