"""An extractor from a user's file, through ingest, training and prediction."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import actionrec
from actionrec.errors import ActionrecError
from actionrec.extract import jobs
from actionrec.extract.capture import capture
from actionrec.extract.sources import find_source
from actionrec.inference import reader
from actionrec.inference.model import Model
from actionrec.ingestion import planning
from actionrec.recipe import load_recipe
from actionrec.synthetic.generate import write_sequences
from tests.support.bundles import untrained
from tests.support.videos import numbered_video

_GUIDE = (
    (Path(__file__).parents[2] / "docs/recipes.md").read_text().partition("## An extractor of your own")[2]
)
DOCUMENTED, DOCUMENTED_RECIPE = re.findall(r"```\w+\n(.*?)```", _GUIDE, re.DOTALL)[:2]

# Row k is the sum of the numbers on frames 0 to k, which only a reader that saw them all can give.
TOTAL = """
from actionrec.extract.base import Extractor
from tests.support.videos import read_number

class Total(Extractor):
    keeps_state = True

    def reader(self, source, playhead):
        seen = []

        def read(step):
            if frame := playhead.at(step / self.fps):
                seen.append(read_number(frame.rgb()))
                return [sum(seen), len(seen)]

        return read
"""
SCALED = """
import numpy as np
import safetensors.numpy
from actionrec.extract.base import NetworkExtractor
from tests.support.videos import read_number

class Scaled(NetworkExtractor):
    def reader(self, source, playhead):
        return lambda step: (frame := playhead.at(step / self.fps)) and frame.rgb()

    def fetch_weights(self):
        return safetensors.numpy.save({"gain": np.array([3.0])})

    def network(self, weights, *, device, threads):
        gain = safetensors.numpy.load(weights)["gain"]
        return lambda pictures: [gain * read_number(each) for each in pictures]
"""
LAST_ROW = """
from actionrec.models.base import ActionModel

class LastRow(ActionModel):
    def classify(self, encoded, stage):
        self.seen = encoded["own"]
        return encoded["own"][:, -1] * 0
"""


def own_recipe(folder, code, **extract):
    (folder / "own.py").write_text(code)
    kind = f"{folder}/own.py:{re.findall(r'class ([A-Z][a-z]+)', code)[0]}"
    inputs = {"own": {"extract": {"kind": kind, "fps": 25, **extract}}}
    return load_recipe("tsn-rgb", {"inputs": inputs, "model.inputs": ["own"]})


def ingested(folder, recipe, segments):
    video = numbered_video(folder, "a.mp4", count=50).path
    rows = "".join(f"{video},a,{start},{stop}\n" for start, stop in segments)
    (folder / "clips.csv").write_text(f"path,label,start_seconds,stop_seconds\n{rows}")
    actionrec.ingest(folder / "clips.csv", recipe, workspace=folder / "workspace")
    (table,) = folder.glob("workspace/store/own-*")
    found = pq.read_table(table / "shards")
    return dict(zip(found["step"].to_pylist(), found["data"].to_pylist(), strict=True))


@pytest.mark.slow
def test_the_documented_extractor_trains_and_predicts_without_its_file(tmp_path):
    workspace = tmp_path / "workspace"
    (tmp_path / "change.py").write_text(DOCUMENTED)
    (tmp_path / "own.yaml").write_text(DOCUMENTED_RECIPE)
    data = write_sequences(tmp_path / "sequences", videos=5, seed=3)
    settings = {"train.epochs": 2, "train.workers": 1}
    actionrec.train(data, tmp_path / "own.yaml", settings, workspace=workspace)
    (table,) = workspace.glob("store/own-*")
    assert len(pq.read_table(table / "shards")["data"][0]) == 36

    (tmp_path / "change.py").write_text(DOCUMENTED.replace("0.8 * average + 0.2", "0.5 * average + 0.5"))
    assert actionrec.ingest(data, tmp_path / "own.yaml", workspace=workspace)["reused"] == 0
    (tmp_path / "change.py").unlink()
    for name in [name for name in sys.modules if name.startswith("actionrec_user_")]:
        del sys.modules[name]
    videos = sorted(data.parent.glob("*.mp4"))[:2]
    batch = actionrec.predict("own", videos, at=20, workspace=workspace)  # in decoder processes
    model = actionrec.load("own", workspace=workspace)
    assert model.recipe.inputs["change"].extract.code == DOCUMENTED
    assert batch[0]["scores"] == pytest.approx(model.predict(videos[0], at=20)["scores"])
    assert batch[0]["scores"] != batch[1]["scores"]


def test_state_reaches_late_segments_and_is_not_cut_into_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "PIECE_SECONDS", 0.4)
    rows = ingested(tmp_path, own_recipe(tmp_path, TOTAL), [(0.6, 1), (1.6, 2)])
    assert set(rows) == {*range(14, 25), *range(39, 50)}
    assert all(row == [step * (step + 1) / 2, step + 1] for step, row in rows.items())


@pytest.mark.parametrize("isolate", [False, True])
def test_prediction_sees_the_same_state(isolate, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PIECE_SECONDS", 0.4)
    own = {
        "extract": {"kind": "own.py:Total", "code": TOTAL, "fps": 25},
        "sample": {"mode": "even", "steps": 2},
    }
    bundle = untrained(
        tmp_path, {"own": own}, {"kind": "last.py:LastRow", "code": LAST_ROW}, {"own": (2, 2)}, labels="ab"
    ).bundle
    model = Model(bundle, isolate=isolate)
    model.predict(numbered_video(tmp_path, "a.mp4", count=50).path, start_seconds=1.2)
    assert model.network.seen.tolist() == [[[30 * 31 / 2, 31], [49 * 50 / 2, 50]]]


def test_a_network_of_ones_own_needs_no_torch(tmp_path):
    (tmp_path / "own.py").write_text(SCALED)
    (tmp_path / "own.yaml").write_text(
        "extends: tsn-rgb\ninputs: {rgb: {extract: {kind: 'own.py:Scaled', fps: 25}}}\n"
    )
    rows = ingested(tmp_path, tmp_path / "own.yaml", [(0, 2)])
    assert rows == {step: [3 * step] for step in range(50)}
    script = f"import sys, {jobs.__name__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("row", "message"), [("[0] * len(seen)", r"shapes \[\(1,\), \(2,\)\]"), ("[float('nan')]", "NaN")]
)
def test_rows_that_could_not_be_stored_are_refused(row, message, tmp_path):
    extractor = own_recipe(tmp_path, TOTAL.replace("[sum(seen), len(seen)]", row)).inputs["own"].extract
    source = find_source(str(numbered_video(tmp_path, "a.mp4", count=5).path))
    with pytest.raises(ActionrecError, match=message):
        list(capture(source, {extractor: range(5)}))


def test_mistakes_in_the_file_or_the_recipe_are_named(tmp_path):
    with pytest.raises(ActionrecError, match=r"Unknown field 'grd'\. Did you mean 'grid'"):
        own_recipe(tmp_path, DOCUMENTED, grd=2)
    with pytest.raises(ActionrecError, match=r"extractor file own\.py fails at line 4: NameError"):
        own_recipe(tmp_path, "\n\n\nclass Broken(Extractor): pass")
    with pytest.raises(ActionrecError, match=r"does not extend actionrec\.extract\.base\.Extractor"):
        own_recipe(tmp_path, "class Plain: pass")
    with pytest.raises(ActionrecError, match=r"Unknown extractor 'frame'\. Did you mean 'frames'"):
        load_recipe("tsn-rgb", {"inputs.rgb.extract.kind": "frame"})
