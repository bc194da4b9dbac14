"""A batch's memory does not grow with its rows times its classes."""

import json
import pickle
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest

import actionrec
from actionrec.outputs import writers
from actionrec.runs import batch_prediction
from tests.support.bundles import folder_of, untrained

CLASSES = 2000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    features = {
        "extract": {"kind": "arrays", "fps": 1},
        "sample": {"mode": "history", "steps": 2, "step_seconds": 1},
    }
    network = {"kind": "anticipation", "width": 4, "horizons": 2, "encoder": False}
    labels = [f"class {number}" for number in range(CLASSES)]
    return untrained(tmp_path_factory.mktemp("model"), {"x": features}, network, {"x": (2, 4)}, labels=labels)


def predict(model, folder, rows, **options):
    if not (folder / "a.npy").exists():
        np.save(folder / "a.npy", np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32))
    lines = [f"a.npy,{2 + row},{3 + row}" for row in range(rows)]
    (folder / "rows.csv").write_text(
        "\n".join(["path,start_seconds,stop_seconds", *lines, "missing.npy,2,3"])
    )
    return actionrec.predict(
        folder_of(model), folder / "rows.csv", engine="local", workspace=folder, **options
    )


def test_a_large_batch_gives_and_writes_the_same_scores_as_dictionaries(model, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "SCORES_AT_ONCE", 2 * CLASSES)
    small = predict(model, tmp_path, 5)
    assert json.loads(json.dumps(small)) == small
    assert small[3]["scores"] == model.predict(tmp_path / "a.npy", start_seconds=5)["scores"]

    monkeypatch.setattr(batch_prediction, "MOST_SCORES_HELD", 0)
    large = predict(
        model, tmp_path, 5, output=[tmp_path / f"out.{end}" for end in ("json", "jsonl", "parquet")]
    )
    assert (
        large == small == pickle.loads(pickle.dumps(large)) == json.loads((tmp_path / "out.json").read_text())
    )
    assert (
        list(large[0]["scores"]) == list(small[0]["scores"])
        and dict(large[1]["scores"]) == small[1]["scores"]
    )
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == small
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["scores"].to_pylist() == [list(answer["scores"].items()) for answer in small]
    assert table["score"].to_pylist() == [answer["scores"].get(answer["label"]) for answer in small]


@pytest.mark.slow
def test_a_large_batch_holds_under_two_bytes_for_each_score(model, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_prediction, "MOST_SCORES_HELD", 0, raising=False)
    predict(model, tmp_path, 300)
    tracemalloc.start()
    try:
        answers = predict(model, tmp_path, 300)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(answers[0]["scores"]) == CLASSES and held < 2 * 300 * CLASSES


def test_a_damaged_part_is_predicted_again(model, tmp_path):
    answers = predict(model, tmp_path, 3)
    for part in tmp_path.glob("predictions/*/parts/*"):
        part.write_bytes(part.read_bytes()[:-20])
    assert predict(model, tmp_path, 3) == answers
