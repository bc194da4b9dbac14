"""A model that fits itself, through the verbs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import actionrec

RECIPE = """
name: nearest
inputs:
  x: {extract: {kind: arrays, fps: 2}, sample: {steps: 2}}
model: {kind: "nearest.py:NearestClip"}
search:
  trials: 3
  at_once: 1
  space:
    model.sharpness: {low: 1.0, high: 10.0}
"""


@pytest.mark.slow
def test_a_search_prunes_no_trial_and_registers_a_model_that_predicts(workspace, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "support/nearest_clip.py", tmp_path / "nearest.py")
    (tmp_path / "nearest.yaml").write_text(RECIPE)
    rng = np.random.default_rng(0)
    for index, label in enumerate("abc"):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(12):
            np.save(tmp_path / f"data/{label}/{number}.npy", rng.normal(3 * np.eye(3)[index], 0.1, (4, 3)))
    result = actionrec.tune(tmp_path / "data", tmp_path / "nearest.yaml", workspace=workspace)
    assert [trial["outcome"] for trial in result["trials"]] == ["finished"] * 3
    assert result["test"]["top1"] == 1
    assert actionrec.load("nearest", workspace=workspace).predict(tmp_path / "data/b/0.npy")["label"] == "b"
