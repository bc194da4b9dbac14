import csv
import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import actionrec
from actionrec.cluster.session import Cluster
from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.inference.model import Model
from tests.support.bundles import counter, folder_of, scores_of
from tests.support.commands import actionrec_command
from tests.support.services import s3, s3_server  # noqa: F401
from tests.support.videos import numbered_frame, write_video

LABELS = ["=1+1", "007", "$a_{$ [b]"]
# Python runs this in each new decoder process.
CRASH = """
import os, pyarrow
def crashing(path, opener=pyarrow.OSFile):
    return os.abort() if path.endswith(b"crash.mp4") else opener(path)
pyarrow.OSFile = crashing
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return counter(tmp_path_factory.mktemp("model"), LABELS, fps=10, steps=5, clip_seconds=0.5)


@pytest.fixture
def folder(tmp_path):
    """Video n shows n for two seconds, and then the next number for one."""
    for n in range(3):
        frames = [numbered_frame(n)] * 20 + [numbered_frame((n + 1) % 3)] * 10
        write_video(tmp_path / "videos" / f"{n}.mp4", frames, fps=10)
    return tmp_path / "videos"


@pytest.mark.slow
def test_a_batch_lists_rejects_and_redoes_only_what_changed(model, folder, tmp_path, monkeypatch):
    (folder / "text.mp4").write_text("not a video")
    shutil.copy(folder / "0.mp4", folder / "crash.mp4")
    (tmp_path / "sitecustomize.py").write_text(CRASH)
    monkeypatch.syspath_prepend(tmp_path)
    scored, score = [], Model.score
    monkeypatch.setattr(Model, "score", lambda self, each: scored.append(each.path) or score(self, each))

    def predict(**options):
        scored.clear()
        return actionrec.predict(folder_of(model), folder, workspace=tmp_path / "space", **options)

    answers = predict()
    assert [each["label"] for each in answers] == [*LABELS, None, None] and len(scored) == 3
    assert "crashed (SIGABRT)" in answers[3]["reason"] and "video" in answers[4]["reason"]
    (table,) = (tmp_path / "space" / "predictions").glob("*/*.parquet")
    rows = pq.read_table(table).to_pylist(maps_as_pydicts="strict")
    assert [{key: row[key] for key in each} for row, each in zip(rows, answers, strict=True)] == answers
    assert not list((tmp_path / "space" / "runs").iterdir())

    for name in ("crash.mp4", "text.mp4"):
        (folder / name).unlink()
    assert predict() == answers[:3] and not scored
    shutil.copy(folder / "2.mp4", folder / "1.mp4")
    assert predict()[1]["label"] == LABELS[2] and scored == [str(folder / "1.mp4")]
    assert predict(at=2.5)[0]["label"] == LABELS[1] and len(scored) == 3


def test_a_csvs_rows_are_scored_as_segments(model, folder, tmp_path):
    (folder / "rows.csv").write_text(
        "path,start_seconds,stop_seconds\n0.mp4,0,1\n0.mp4,2,3\n0.mp4,8,9\nno.mp4,,"
    )
    answers = actionrec.predict(folder_of(model), folder / "rows.csv", workspace=tmp_path)
    assert [each["label"] for each in answers] == [*LABELS[:2], None, None]
    assert [each.get("start_seconds") for each in answers] == [0, 2, 8, None]
    assert "after the end" in answers[2]["reason"] and "no such file" in answers[3]["reason"]


def test_a_single_file_starts_nothing_and_writes_only_its_outputs(model, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Cluster, "start", lambda *_: pytest.fail("Ray was started"))
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    outputs = [tmp_path / "out" / f"a.{suffix}" for suffix in ("csv", "json", "parquet", "png")]
    options = {"engine": "ray", "timeline": True, "workspace": tmp_path / "space"}
    answers = [actionrec.predict(folder_of(model), folder / f"{n}.mp4", **options)[0] for n in (0, 2)]
    assert [each.name for each in tmp_path.iterdir()] == ["videos"]
    monkeypatch.undo()  # matplotlib may look for fonts

    assert actionrec.predict(folder_of(model), folder / "0.mp4", output=outputs, **options) == answers[:1]
    rows = list(csv.reader(io.StringIO(outputs[0].read_text("utf-8-sig")), quoting=csv.QUOTE_NONNUMERIC))
    assert [row[1:4] for row in rows[1:]] == [[0, 2, "'=1+1"], [2, 3, "007"]]
    assert json.loads(outputs[1].read_text()) == answers[:1]
    assert pq.read_table(outputs[2])["segments"].to_pylist() == [answers[0]["segments"]]
    actionrec.predict(folder_of(model), folder / "2.mp4", output=outputs[3], **options)
    pixels = np.asarray(Image.open(outputs[3]).convert("RGB"))
    first, second = (
        (pixels == colour).all(axis=2).any(axis=0) for colour in ((31, 119, 180), (255, 127, 14))
    )
    assert first.sum() / second.sum() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("0.mp4", {"timeline": True, "at": 1}, "Choose one"),
        ("0.mp4", {"stride": 1}, "need --timeline"),
        ("0.mp4", {"output": "a.png"}, "needs --timeline"),
        ("0.mp4", {"output": "a.xlsx"}, "ending in .csv"),
        ("0.mp4", {"at": 9}, "0.mp4: it ends at 3 s, before the 9 s"),
        ("0.mp4", {"engine": "spark"}, "ingest.engine"),
        ("rows.csv", {"output": "rows.csv"}, "overwrite an input"),
        ("rows.csv", {}, "None of 1 input can be used"),
        ("9.mp4", {}, "no file or folder"),
    ],
)
def test_mistakes_are_refused(name, options, message, model, folder, monkeypatch):
    (folder / "rows.csv").write_text("path\nno.mp4")
    monkeypatch.chdir(folder)
    with pytest.raises(ActionrecError, match=message):
        actionrec.predict(folder_of(model), name, **options)


@pytest.mark.ray
def test_a_batch_of_timelines_on_ray_prints_a_line_for_each_input(trained, workspace, tmp_path):
    videos = shutil.copytree(trained.data / "kick", tmp_path / "videos")
    (videos / "text.mp4").write_text("not a video")
    table = tmp_path / "out.parquet"
    options = ["--timeline", "--window=1.5", "--engine=ray", "-o", table, "-w", workspace, "--json"]
    done = actionrec_command("predict", "tiny", videos, *options)
    assert done.returncode == 0, done.stderr
    *answers, rejected = map(json.loads, done.stdout.splitlines())
    assert len(answers) == 12 and rejected["path"] == str(videos / "text.mp4") and rejected["reason"]
    assert "ray.data" in (workspace / "actionrec.log").read_text()
    local = actionrec.load("tiny", workspace=workspace)
    for answer in answers:
        expected = local.timeline(answer["path"], window=1.5)
        np.testing.assert_allclose(scores_of(answer, local), scores_of(expected, local), atol=0.02)
    assert pq.read_table(table)["segments"].to_pylist() == [*(each["segments"] for each in answers), None]
    again = actionrec.predict("tiny", videos, timeline=True, window=1.5, workspace=workspace)
    assert again == [*answers, rejected]


@pytest.mark.slow
def test_an_s3_prefix_goes_into_a_table_on_s3(model, folder, s3, monkeypatch):  # noqa: F811
    prefix, workspace = s3.upload(folder, s3.new_folder()), s3.new_folder()
    options = {"timeline": True, "output": f"{workspace}/out.parquet", "workspace": workspace}
    answers = actionrec.predict(folder_of(model), prefix, **options)
    assert [each["path"] for each in answers] == [f"{prefix}/{n}.mp4" for n in range(3)]
    assert pq.read_table(files.open_file(options["output"]))["label"].to_pylist() == LABELS
    monkeypatch.setattr(Model, "timeline", lambda *_, **__: pytest.fail("it was scored again"))
    assert actionrec.predict(folder_of(model), prefix, **options) == answers


def test_at_does_not_overrule_a_rows_times(model, folder, tmp_path):
    (folder / "rows.csv").write_text("path,start_seconds,stop_seconds\n0.mp4,0,1\n")
    with pytest.raises(ActionrecError, match="both say what to score"):
        actionrec.predict(folder_of(model), folder / "rows.csv", at=2.5, workspace=tmp_path)
    with pytest.raises(ActionrecError, match="both say what to score"):
        model.predict(folder / "0.mp4", at=2.5, stop_seconds=1)


def test_a_name_that_is_not_utf8_is_scored_and_spelt_out(model, folder, tmp_path):
    odd = (folder / "1.mp4").rename(folder / "caf\udce9.mp4")
    options = {"output": tmp_path / "out.csv", "workspace": tmp_path}
    first, again = (actionrec.predict(folder_of(model), folder, **options) for _ in range(2))
    assert (first[-1]["path"], first[-1]["label"]) == (str(odd), LABELS[1])
    assert again == first
    assert "caf\\xe9.mp4" in options["output"].read_text()
    actionrec.predict(folder_of(model), odd, timeline=True, output=tmp_path / "out.png", workspace=tmp_path)
    assert Image.open(tmp_path / "out.png").format == "PNG"


def test_a_frame_that_is_a_dead_link_costs_only_its_clip(model, folder, tmp_path):
    (folder / "frames").mkdir()
    Image.fromarray(numbered_frame(0)).save(folder / "frames/2.png")
    (folder / "frames/1.png").symlink_to(tmp_path / "unmounted")
    answers = actionrec.predict(folder_of(model), folder, workspace=tmp_path)
    assert [each["label"] for each in answers] == [*LABELS, None]
    assert "1.png" in answers[-1]["reason"]
