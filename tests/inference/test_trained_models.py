"""Prediction from raw files agrees with evaluation from the store, and anticipation sees no future."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import actionrec
from actionrec.api.demo import _offline
from actionrec.recipe import load_recipe
from actionrec.synthetic import generate
from actionrec.workspace import Workspace
from tests.support.bundles import scores_of
from tests.support.commands import actionrec_json
from tests.support.videos import write_video

pytestmark = pytest.mark.slow


def train(data, name, workspace, overrides):
    """The model, and evaluation's row for each test clip."""
    quick = {"name": name, "ingest.engine": "local", "train.epochs": 1, "train.precision": "float32"}
    recipe = _offline(
        load_recipe(name, {key: value for key, value in overrides.items() if key == "model.inputs"})
    )
    result = actionrec.train(data, recipe, quick | overrides, workspace=workspace)
    table = Workspace(workspace).tracking.client.download_artifacts(result["run_id"], "predictions.parquet")
    return actionrec.load(name, workspace=workspace), pq.read_table(table).to_pylist()


def assert_agree(model, answers, rows):
    found, expected = (
        np.log([scores_of(each, model) for each in answers]),
        np.log([row["scores"] for row in rows]),
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.ptp(expected, axis=0).max() > 1e-3, (
        "the model must tell the clips apart for this to mean anything"
    )


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("tsn-two-stream", {}),
        ("lsta-small", {"model.inputs": ["rgb", "flow"]}),
        ("resnet3d-small", {}),
        ("convlstm-small", {"train.epochs": 4}),
        ("sttformer-small", {"train.epochs": 12, "train.batch_size": 4}),
    ],
)
def test_predict_equals_evaluation_and_a_timeline_covers_a_long_input(name, overrides, workspace, tmp_path):
    script = [("wave", 3), ("kick", 3)]
    if name == "sttformer-small":
        data = generate.write_skeletons(tmp_path / "data", per_class=4, seed=0)
        long = generate.write_skeleton(tmp_path / "long.npy", script, seed=1)
    else:
        data = generate.write_clips(tmp_path / "data", per_class=4, seed=0)
        long = generate.write_video(tmp_path / "long.mp4", script, seed=1)
    model, rows = train(data, name, workspace, overrides)
    assert_agree(model, [model.predict(row["path"]) for row in rows], rows)

    answer = model.timeline(long, threshold=0)
    assert answer["segments"][0]["start_seconds"] == 0 and answer["segments"][-1]["stop_seconds"] == 6
    model.bf16 = False
    np.testing.assert_allclose(scores_of(answer, model), scores_of(model.timeline(long), model), atol=0.02)


@pytest.fixture(scope="module")
def anticipation(trained, tmp_path_factory):
    """Three branches from raw videos, with the headline horizon two steps before the action."""
    folder = tmp_path_factory.mktemp("anticipation")
    workspace = shutil.copytree(trained.workspace, folder / "workspace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generate, "SEQUENCE_SECONDS", 12)
        data = generate.write_sequences(folder / "data", videos=4, seed=0)
    overrides = {"model.horizons": 4}
    for name in ("rgb", "flow", "objects", "features"):
        overrides[f"inputs.{name}.extract.fps"] = 4
        overrides[f"inputs.{name}.sample"] = {"mode": "history", "steps": 5, "step_seconds": 0.5}
    overrides["inputs.objects.extract.min_confidence"] = 0  # or an untrained detector finds nothing
    model, rows = train(data, "anticipation-small", workspace, overrides)
    assert list(model.inputs) == ["rgb", "flow", "objects"]
    return model, rows, workspace


def test_predicting_a_second_before_an_action_gives_evaluations_headline_scores(anticipation):
    model, rows, workspace = anticipation
    assert_agree(model, [model.predict(row["path"], at=row["start_seconds"] - 1) for row in rows], rows)
    assert_agree(
        model, [model.predict(row["path"], start_seconds=row["start_seconds"]) for row in rows], rows
    )
    path, at = rows[0]["path"], rows[0]["start_seconds"] - 1
    printed = actionrec_json("predict", "anticipation-small", path, "--at", at, "-w", workspace)
    np.testing.assert_allclose(scores_of(printed, model), rows[0]["scores"], atol=1e-4)


@pytest.mark.parametrize(("fps", "at"), [(12, 2.0), (30000 / 1001, 2.0), (30000 / 1001, 1.37), (25, 0.249)])
def test_pixels_after_the_cut_off_change_no_bit_of_the_prediction(fps, at, anticipation, tmp_path):
    model, rng, times = anticipation[0], np.random.default_rng(0), np.arange(round(4 * fps)) / fps
    frames, noise = rng.integers(256, size=(2, len(times), 64, 64, 3), dtype=np.uint8)

    def predict(replaced):
        pixels = np.where(replaced[:, None, None, None], noise, frames)
        return model.predict(write_video(tmp_path / "a.mp4", pixels, fps=fps, lossless=True), at=at)

    original = predict(times < 0)
    assert predict(times > at) == original
    assert predict(times > at - 0.3) != original
