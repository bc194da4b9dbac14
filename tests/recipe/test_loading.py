import pytest
from hypothesis import given
from hypothesis import strategies as st

import actionrec
from actionrec.errors import ActionrecError
from actionrec.models.catalog import model_options
from actionrec.recipe import load_recipe
from actionrec.recipe.loading import builtin_recipes, recipe_yaml
from actionrec.recipe.training import SearchRange
from actionrec.resolution import checked_recipe


@pytest.mark.parametrize("name", builtin_recipes())
def test_a_built_in_recipe_is_valid_and_prints_as_itself(name, tmp_path):
    recipe = load_recipe(name)
    (tmp_path / "copy.yaml").write_text(recipe_yaml(recipe))
    assert load_recipe(tmp_path / "copy.yaml") == recipe
    assert recipe.name == name and recipe.description and recipe.search.space
    for field, values in recipe.search.space.items():
        for value in (values.low, values.high) if isinstance(values, SearchRange) else values:
            model_options(load_recipe(recipe, {field: value}).model)


def test_overrides_are_typed():
    recipe = load_recipe(
        "tsn-rgb", ["name=007", "train.lr=1e-4", "inputs.rgb.image.size=[96, 128]", "seed = 3"]
    )
    assert (recipe.name, recipe.train.lr, recipe.seed) == ("007", 1e-4, 3)
    assert recipe.inputs["rgb"].image.shape == (96, 128)


def test_a_train_override_reaches_every_stage_unless_one_is_named():
    recipe = load_recipe("lsta-gtea61", ["train.stages.fusion.epochs=7", "train.epochs=2"])
    assert [recipe.train.stage(name).epochs for name in recipe.train.stages] == [2, 2, 2, 2, 7]


def test_changing_one_input_leaves_those_that_share_its_yaml_anchor():
    recipe = load_recipe("anticipation-small", ["model.inputs=[rgb]", "inputs.rgb.sample.steps=9"])
    assert [each.sample.steps for each in recipe.inputs.values()] == [9, 14, 14, 14]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.epochs=1", "Did you mean 'train'"),
        ("train.epoch=1", "at train: Unknown field 'epoch'. Did you mean 'epochs'"),
        ("train.stages.rgb.lrr=1", "Did you mean 'lr'"),
        ("inputs.rbg.image.size=64", "Did you mean 'rgb'"),
        ("inputs.rgb.extract.fsp=5", "Did you mean 'fps'"),
        ("model.backbon=resnet18", "Did you mean 'backbone'"),
        ("model.kind=tsm", "Did you mean 'tsn'"),
        ("epochs=1", "Did you mean 'train.epochs'"),
        ("train.epochs=many", "at train.epochs: .*integer.*'many'"),
        ("train.lr=.nan", "finite"),
        ("inputs.rgb.image.size=100000", "4096"),
        ("train.epochs", "such as train.epochs=10"),
        ("seed.x=1", "seed"),
        ("name=../up", "letters, digits"),
        ("inputs.rgb.sample.mode=history", "needs features"),
    ],
)
def test_a_wrong_override_is_named(override, message):
    with pytest.raises(ActionrecError, match=message):
        checked_recipe("tsn-rgb", [override])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_extends_a_recipe_and_gives_it_its_name(encoding, tmp_path):
    path = tmp_path / "my model (2).yaml"
    path.write_bytes("extends: lsta-small\r\ntrain:\r\n  epochs: 3\r\n  lr: 1e-2\r\n".encode(encoding))
    recipe = load_recipe(path)
    stage = recipe.train.stage("rgb_cell")
    assert (recipe.name, recipe.model.kind, stage.epochs, stage.lr) == ("my-model-2", "lsta", 3, 0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a recipe"),
        ("extends: tsn-rgb\nseed: 1\nseed: 2\n", "seed is set twice"),
        ("extends: tsn-rgb\ntrain:\n\tepochs: 1\n", "line 3"),
        ("extends: own.yaml\n", "extends itself"),
        ("extends: tsn-rbg\n", "Did you mean 'tsn-rgb'"),
        ("seed: 1\n", "at inputs: Field required"),
        ("a: &a [*a]\n", "too large"),
    ],
)
def test_a_wrong_file_is_explained(text, message, tmp_path):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(ActionrecError, match=message):
        load_recipe(tmp_path / "own.yaml")


KEYS = st.lists(
    st.sampled_from(
        ["train", "stages", "rgb", "inputs", "extract", "kind", "model", "epochs", "search", "space"]
    )
)
VALUES = st.sampled_from(["", "1", "-1", "x", "[1]", "{a: 1}", "null", "{", "[[]]", "true", "{1: 2}"])


@given(st.lists(st.tuples(KEYS, VALUES), max_size=3))
def test_any_override_loads_or_is_refused_cleanly(overrides):
    try:
        recipe = load_recipe("tsn-rgb", [f"{'.'.join(keys[:4])}={value}" for keys, value in overrides])
    except ActionrecError as error:
        assert str(error)
    else:
        assert load_recipe(recipe) == recipe


def test_recipes_lists_them_and_prints_one_with_its_model_switches():
    assert "convlstm-kth" in actionrec.recipes()
    assert actionrec.recipes("convlstm-kth")["model"]["order"] == 2


@pytest.mark.parametrize(
    ("nested", "dotted"),
    [
        ({"train": {"epochs": 5, "lr": 0.1}}, {"train.epochs": 5, "train.lr": 0.1}),
        (["inputs.flow.image={flip: false}"], ["inputs.flow.image.flip=false"]),
        ({"inputs": {"rgb": {"sample": {"steps": 3}}}}, {"inputs.rgb.sample.steps": 3}),
        (["train.stages.flow={lr: 0.1}"], ["train.stages.flow.lr=0.1"]),
    ],
)
def test_a_mapping_changes_only_the_fields_that_it_names(nested, dotted):
    assert load_recipe("tsn-two-stream", nested) == load_recipe("tsn-two-stream", dotted)


def test_a_search_space_is_given_whole():
    assert load_recipe("tsn-rgb", ["search.space={seed: [1, 2]}"]).search.space == {"seed": [1, 2]}
    nested = {"search": {"space": {"train.lr": {"low": 0, "high": 1}}}}
    assert load_recipe("tsn-rgb", nested) == load_recipe(
        "tsn-rgb", {"search.space": nested["search"]["space"]}
    )
