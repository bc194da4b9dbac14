import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
import simplejpeg
from typer.testing import CliRunner

import actionrec
from actionrec.cli import app
from actionrec.errors import ActionrecError
from actionrec.extract.kinds.flow import Flow
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.sources import find_source
from actionrec.media.flow_codec import encode_flow
from actionrec.outputs.contact_sheet import COLUMNS, TILE_WIDTH
from actionrec.store import file_index
from actionrec.store.file_index import FileFacts
from actionrec.store.table import Extracted
from actionrec.workspace import Workspace
from tests.support.tables import age, filled_table, shard_of, snapshot
from tests.support.tiny import QUICK


def command(workspace, *arguments):
    return CliRunner().invoke(app, ["inspect", "-w", str(workspace), *arguments])


def paths(entries):
    return [each["path"] for each in entries]


def test_it_lists_predictions_and_cleans_only_old_scratch(tmp_path):
    names = ["predictions/tiny-1/parts/a", "runs/predicting-new/a", "runs/predicting-old/a", "runs/f00/a"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(b"abc")
        if "new" not in name:
            os.utime(tmp_path / name, (0, 0))
    result = actionrec.inspect(clean=True, dry_run=True, workspace=tmp_path)
    assert [(each["path"], each["bytes"]) for each in result["predictions"]] == [
        (f"{tmp_path}/predictions/tiny-1", 3)
    ]
    assert paths(result["removed"]) == [f"{tmp_path}/runs/predicting-old"]
    assert "Scratch folders: 2, 6 bytes" in command(tmp_path, "--clean").stdout
    assert [(tmp_path / name).exists() for name in names] == [True, True, False, True]


def test_it_describes_a_trained_workspace(workspace, trained):
    (workspace / "runs/f00").mkdir(parents=True)
    (workspace / "runs/f00/run_id").write_text(trained.result["run_id"])
    Workspace(workspace).tracking.client.set_terminated(trained.result["run_id"], "KILLED")
    result = actionrec.inspect(verify=True, workspace=workspace)

    (table,) = result["tables"]
    assert (table["sources"], table["settings"]["kind"], table["settings"]["fps"]) == (60, "flow", 12)
    assert table["rows"] == pq.read_table(f"{table['path']}/shards").num_rows
    assert table["bytes"] == sum(map(len, snapshot(table["path"]).values()))
    description = result["models"][0].pop("descriptions")["1"]
    assert description.startswith("demo name=tiny") and ", test top-1 " in description
    assert result["models"] == [{"name": "tiny", "versions": [1], "aliases": {"challenger": 1}}]
    assert [run["status"] for run in result["unfinished_runs"]] == ["KILLED"]
    assert result["damaged"] == result["rejected"] == []
    assert "tiny  versions 1; challenger is 1" in command(workspace).stdout


def test_a_table_stays_while_a_run_or_a_version_uses_it(workspace, trained):
    client, run_id = Workspace(workspace).tracking.client, trained.result["run_id"]
    (used,) = paths(actionrec.inspect(workspace=workspace)["tables"])
    spare = filled_table(workspace / "store")
    age(workspace / "store", days=30)

    def clean(**options):
        return paths(actionrec.inspect(clean=True, workspace=workspace, **options)["removed"])

    assert clean() == [spare.uri]
    client.delete_run(run_id)
    assert clean() == []
    client.delete_registered_model("tiny")
    assert clean(dry_run=True) == [used]
    client.restore_run(run_id)
    assert clean() == []
    assert Path(used).is_dir()
    assert not Path(spare.uri).exists()


@pytest.mark.parametrize(
    ("lost", "reason"),
    [("mlflow.db", "Set MLFLOW_TRACKING_URI"), ("artifacts/**/recipe.yaml", "cannot be read")],
)
def test_no_table_goes_when_the_runs_cannot_be_known(workspace, lost, reason):
    next(workspace.glob(lost)).unlink()
    age(workspace / "store", days=30)
    result = actionrec.inspect(clean=True, workspace=workspace)
    assert result["removed"] == []
    assert reason in result["kept"][0]["reason"]


def test_no_table_goes_on_the_word_of_another_mlflow(workspace, tmp_path, monkeypatch):
    other = shutil.copy(workspace / "mlflow.db", tmp_path / "other.db")
    spare = filled_table(workspace / "store")
    age(workspace / "store", days=30)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{other}")
    result = actionrec.inspect(clean=True, workspace=workspace)
    assert result["removed"] == [] and "Some runs are in mlflow.db" in result["kept"][0]["reason"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workspace}/mlflow.db")
    assert paths(actionrec.inspect(clean=True, workspace=workspace)["removed"]) == [spare.uri]


def test_tables_are_named_before_they_go_and_need_consent(tmp_path):
    table = filled_table(tmp_path / "store")
    age(tmp_path, days=30)
    before = snapshot(tmp_path)
    assert f"table {table.uri}" in command(tmp_path, "--clean", "--dry-run", "--yes").stdout
    assert "not confirmed (--yes)" in command(tmp_path, "--clean").stdout
    assert "within 31 days" in command(tmp_path, "--clean", "--yes", "--keep-days", "31").stdout
    assert snapshot(tmp_path) == before

    done = command(tmp_path, "--clean", "--yes", "--json")
    assert f"To remove: table {table.uri}" in done.stderr
    assert paths(json.loads(done.stdout)["removed"]) == [table.uri]
    assert snapshot(tmp_path) == {}


def test_a_command_that_starts_during_the_question_loses_nothing(tmp_path):
    weights = tmp_path / "store/extractors/abc.safetensors"
    table = filled_table(tmp_path / "store")
    weights.parent.mkdir()
    weights.write_bytes(b"weights")
    age(tmp_path, days=30)
    result = actionrec.inspect(clean=True, confirm=lambda _: table.create() or True, workspace=tmp_path)
    assert (result["removed"], paths(result["kept"])) == ([], [str(weights), table.uri])
    assert weights.exists()


def test_verify_fails_until_the_damage_is_removed(tmp_path):
    shard = shard_of(filled_table(tmp_path / "store"), "a")
    shard.write_bytes(b"")
    for options in ((), ("--clean", "--dry-run")):
        failed = command(tmp_path, "--verify", "--json", *options)
        assert "--verify --clean" in str(failed.exception)
        assert paths(json.loads(failed.stdout)["damaged"]) == [str(shard)]
    assert command(tmp_path, "--verify", "--clean").exit_code == 0
    assert json.loads(command(tmp_path, "--verify", "--json").stdout)["damaged"] == []


@pytest.mark.slow
def test_ingest_remakes_what_was_damaged_and_retries_forgotten_rejects(clips, tmp_path):
    data, space = tmp_path / "data", tmp_path / "workspace"
    (data / "a").mkdir(parents=True)
    shutil.copy(next(clips.glob("*/*")), data / "a")
    (data / "a/text.mp4").write_text("no video")

    def ingest():
        return actionrec.ingest(data, "demo", QUICK | {"data.max_rejected": 0.5}, workspace=space)

    rejected = ingest()["rejected"]
    assert actionrec.inspect(workspace=space)["rejected"] == [rejected[0] | {"table": None}]
    (shard,) = space.glob("store/*/shards/*")
    sound = shard.read_bytes()
    shard.write_bytes(sound[:500] + bytes(50) + sound[550:])
    result = actionrec.inspect(verify=True, clean=True, forget_rejects=True, workspace=space)
    assert (paths(result["removed"]), result["forgotten"]) == ([str(shard)], 1)
    assert actionrec.inspect(workspace=space)["rejected"] == []

    again = ingest()
    assert (again["stored"], again["rejected"], shard.read_bytes()) == (1, rejected, sound)


def test_the_sheet_shows_frames_in_order_and_flow_by_direction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip = tmp_path / "wave.mp4"
    clip.write_bytes(b"known by its content")
    reds = np.arange(COLUMNS) * 30
    rows = {
        Frames(fps=5): [simplejpeg.encode_jpeg(np.full((16, 32, 3), (red, 0, 0), np.uint8)) for red in reds],
        Flow(fps=5): [encode_flow(np.full((16, 32, 2), (x, 0.0)), bound=20, quality=90) for x in (4, 0, -4)],
    }
    for settings, stored in rows.items():
        table = filled_table(tmp_path / "store", settings, sources="")
        table.commit([Extracted(find_source(str(clip)).content_hash(), range(99), stored)], {})

    assert actionrec.inspect(clip="wave.mp4", workspace=tmp_path)["sheet"] == f"{tmp_path}/wave-sheet.png"
    sheet = cv2.imread("wave-sheet.png")[..., ::-1]
    frames, flow = (strip[len(strip) // 2, TILE_WIDTH // 2 :: TILE_WIDTH + 4] for strip in np.split(sheet, 2))
    np.testing.assert_allclose(frames, np.outer(reds, [1, 0, 0]), atol=4)
    np.testing.assert_allclose(flow[:3], [(255, 0, 0), (255, 255, 255), (0, 255, 255)], atol=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clip": __file__}, "no frames or flow of"),
        ({"clip": "/nowhere.mp4"}, "no such file"),
        ({"clip": __file__, "output": "clip.mp4"}, r"takes a \.png"),
        ({"dry_run": True}, "goes with --clean"),
        ({"clean": True, "keep_days": float("nan")}, "0 or more"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    with pytest.raises(ActionrecError, match=message):
        actionrec.inspect(workspace=tmp_path, **options)


def test_a_name_cannot_steer_the_terminal(tmp_path):
    file_index.remember(f"{tmp_path}/store", {"/é\x1b[2J\n.mp4": FileFacts("1", "", None, "not a video")})
    assert r"  /é\x1b[2J\n.mp4: not a video" in command(tmp_path).stdout


@pytest.mark.parametrize("folder", ["", "missing"])
def test_an_empty_workspace_says_so_and_stays_empty(tmp_path, folder):
    result = command(tmp_path / folder, "--verify", "--clean", "--forget-rejects")
    assert (result.exit_code, "There is nothing in" in result.stdout) == (0, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_imports_neither_torch_nor_ray(workspace, clips, tmp_path):
    options = {"workspace": workspace, "clip": next(clips.glob("*/*")), "output": tmp_path / "sheet.png"}
    program = (
        "import actionrec, json, sys; actionrec.inspect(verify=True, clean=True, **json.loads(sys.argv[1]));"
        "sys.exit(' '.join({'torch', 'ray'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", program, json.dumps(options, default=str)], check=True)
