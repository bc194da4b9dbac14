import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import actionrec
from actionrec.cluster.engine import Engine
from actionrec.errors import ActionrecError
from actionrec.ingestion.fill import fill_store, read_data
from actionrec.recipe import load_recipe
from actionrec.synthetic.generate import write_clips, write_video
from actionrec.workspace import Workspace
from tests.support import miniatures
from tests.support.commands import actionrec_json


@pytest.fixture
def data(tmp_path):
    return write_clips(tmp_path / "data", per_class=2, seed=1)


def ingest(data, recipe="tsn-rgb", overrides=()):
    summary = actionrec.ingest(data, recipe, overrides, workspace=data.parent / "workspace")
    return (
        summary["stored"],
        summary["reused"],
        {each["path"]: each["reason"] for each in summary["rejected"]},
    )


def stored_steps(workspace, kind):
    (table,) = (workspace / "store").glob(f"{kind}-*")
    return pq.read_table(table / "shards")["step"].to_pylist()


def test_only_new_and_changed_files_are_processed(data, monkeypatch):
    run, work = Engine.run, []
    monkeypatch.setattr(Engine, "run", lambda *a, **k: work.append(len(a[3])) or run(*a, **k))
    assert ingest(data) == (10, 0, {})
    assert ingest(data) == (0, 10, {})
    write_video(data / "wave/new.mp4", [("wave", 2)], seed=100)
    write_video(data / "kick/kick_000.mp4", [("kick", 2)], seed=101)
    (data / "jump/jump_000.mp4").rename(data / "jump/moved.mp4")
    assert ingest(data) == (2, 9, {})
    assert work == [10, 10, 0, 0, 3, 2], "files examined, then files decoded, in each ingest"
    assert len(stored_steps(data.parent / "workspace", "frames")) == 12 * 10


def test_bad_files_are_rejected_with_their_causes_until_mended(data):
    good = (data / "wave/wave_000.mp4").read_bytes()
    bad = {"empty": b"", "text": b"These are my notes.\n" * 50, "truncated": good[: len(good) // 2]}
    for content in bad.values():
        (data / f"wave/{len(content)}.mp4").write_bytes(content)
    for counts in [(10, 0), (0, 10)]:
        *found, rejected = ingest(data)
        assert tuple(found) == counts and len(rejected) == 3
        for cause, content in bad.items():
            assert cause in rejected[str(data / f"wave/{len(content)}.mp4")]
    shutil.copy(write_video(data.parent / "new.mp4", [("wave", 1)], seed=5), data / "wave/0.mp4")
    assert ingest(data)[:2] == (1, 10)
    with pytest.raises(ActionrecError, match=r"2 of 13 files cannot be used.*data\.max_rejected"):
        ingest(data, overrides=["data.max_rejected=0.1"])


def test_a_segment_stores_only_its_own_steps(tmp_path):
    write_video(tmp_path / "long.mp4", [("wave", 20)], seed=0)
    header, csv = "path,label,start_seconds,stop_seconds\n", tmp_path / "segments.csv"
    csv.write_text(header + "long.mp4,a,10,11\nlong.mp4,b,30,31\ngone.mp4,b,0,1\n")
    summary = actionrec.ingest(csv, "tsn-rgb", workspace=tmp_path / "workspace")
    assert [each["reason"] for each in summary["rejected"]] == ["there is no such file"]
    assert [each["start_seconds"] for each in summary["skipped_segments"]] == [30]
    csv.write_text(header + "long.mp4,a,10.4,12\n")
    assert ingest(csv) == (1, 0, {})
    assert sorted(stored_steps(tmp_path / "workspace", "frames")) == list(range(49, 60))


def test_features_are_extracted_only_where_histories_need_them(tmp_path):
    write_video(tmp_path / "long.mp4", [("wave", 30)], seed=0)
    (tmp_path / "segments.csv").write_text("path,label,start_seconds\nlong.mp4,a,3.5\nlong.mp4,b,25\n")
    small = {"backbone": "test_resnet", "pretrained": False, "image.size": 32}
    overrides = {f"inputs.rgb.extract.{field}": value for field, value in small.items()}
    ingest(tmp_path / "segments.csv", "anticipation-small", overrides | {"model.inputs": ["rgb"]})
    assert sorted(stored_steps(tmp_path / "workspace", "features")) == [0, 1, 2, *range(11, 25)]


def test_an_array_of_another_shape_is_rejected(tmp_path):
    for index, joints in enumerate([17, 17, 25]):
        (tmp_path / f"data/{index}").mkdir(parents=True)
        np.save(tmp_path / f"data/{index}/clip.npy", np.random.default_rng(index).random((9, joints, 3)))
    stored, _, rejected = ingest(tmp_path / "data", "sttformer-small")
    assert stored == 2
    assert list(rejected.values()) == ["it has 25 joints in 3D, but the model takes 17 in 3D"]


@pytest.mark.parametrize("persons", [1, 2])
def test_the_small_skeleton_recipe_keeps_a_second_person_if_there_is_one(persons, tmp_path):
    for index, shape in enumerate([(9, 17, 2), (9, persons, 17, 2)]):
        (tmp_path / f"data/{index}").mkdir(parents=True)
        np.save(tmp_path / f"data/{index}/clip.npy", np.random.default_rng(index).random(shape))
    assert ingest(tmp_path / "data", "sttformer-small") == (2, 0, {})
    (table,) = (tmp_path / "workspace/store").glob("skeletons-*")
    assert {len(row) for row in pq.read_table(table / "shards")["data"].to_pylist()} == {persons * 17 * 2}


def test_a_skeleton_recipe_on_videos_names_one_that_fits(data):
    with pytest.raises(ActionrecError, match=r"not videos\. For videos, try --recipe auto"):
        ingest(data, "sttformer-small")


@pytest.mark.ray
def test_ray_data_stores_what_one_machine_does_and_a_rerun_starts_nothing(data, tmp_path):
    arguments = [
        "ingest",
        data,
        "--recipe=tsn-two-stream",
        "ingest.engine=ray",
        "--workspace",
        tmp_path / "ray",
    ]
    assert actionrec_json(*arguments)["stored"] == 10
    ingest(data, "tsn-two-stream")
    for table in (tmp_path / "workspace/store").glob("f*"):
        order = [("source", "ascending"), ("step", "ascending")]
        on_ray = pq.read_table(tmp_path / "ray/store" / table.name / "shards").sort_by(order)
        assert on_ray.num_rows > 0 and on_ray == pq.read_table(table / "shards").sort_by(order)
    # Joining this cluster would fail, so succeeding shows that Ray was left alone.
    again = actionrec_json(*arguments, env=os.environ | {"RAY_ADDRESS": "127.0.0.1:9"})
    assert (again["stored"], again["reused"]) == (0, 10)


def test_times_far_past_a_files_end_are_noted(data, capfd):
    rows = "path,label,stop_seconds\nwave/wave_000.mp4,a,2000\njump/jump_000.mp4,b,2.5\n"
    (data / "rows.csv").write_text(rows)
    assert ingest(data / "rows.csv") == (2, 0, {})
    assert "past the file's end in 1 segment, such as 2000 in" in capfd.readouterr().err


def test_a_link_to_nothing_is_rejected(data):
    for n in range(8):  # enough for the folder to be listed
        shutil.copy(data / "wave/wave_000.mp4", data / f"wave/{n}.mp4")
    for folder in ("wave", "jump"):
        (data / folder / "gone.mp4").symlink_to(data / "unmounted")
    rejected = ingest(data, overrides=["data.max_rejected=0.5"])[2]
    assert sorted(rejected) == [f"{data}/jump/gone.mp4", f"{data}/wave/gone.mp4"]


def test_files_that_swap_names_do_not_keep_each_others_rows(tmp_path):
    paths = [tmp_path / f"data/{label}/1.npy" for label in "ab"]
    for value, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        np.save(path, np.full((4, 25, 3), value + 1, np.float32))
        os.utime(path, (0, 0))  # as some archives unpack them

    def contents():
        recipe = load_recipe("sttformer-small")
        with Workspace(tmp_path / "workspace") as space:
            known = fill_store(space, read_data(tmp_path / "data", recipe), recipe).known
        return [known[str(path)].content for path in paths]

    before, spare = contents(), paths[0].rename(tmp_path / "spare")
    paths[1].rename(paths[0])
    spare.rename(paths[1])
    assert contents() == before[::-1]


def test_renamed_frames_are_stored_again(tmp_path):
    clip = tmp_path / "data/a/clip"
    clip.mkdir(parents=True)
    for n in range(3):
        Image.new("L", (16, 16), 100 * n).save(clip / f"{n}.png")
    assert ingest(tmp_path / "data") == (1, 0, {})
    (clip / "0.png").rename(clip / "3.png")
    assert ingest(tmp_path / "data") == (1, 0, {})


def test_features_that_were_made_again_are_imported_again(tmp_path):
    lmdb = pytest.importorskip("lmdb")
    (tmp_path / "data").mkdir()
    miniatures.rulstm(tmp_path / "data")
    (tmp_path / "data/another_name").symlink_to("rgb")
    count = ingest(tmp_path / "data", "rulstm-epic55")[0]
    size = (tmp_path / "data/rgb/data.mdb").stat().st_size
    with lmdb.open(str(tmp_path / "data/rgb"), readonly=True) as database, database.begin() as reading:
        rows = list(reading.cursor())
    shutil.rmtree(tmp_path / "data/rgb")
    with (
        lmdb.open(str(tmp_path / "data/rgb"), map_size=2**26) as database,
        database.begin(write=True) as writing,
    ):
        for key, value in rows:
            writing.put(key, bytes(len(value)))
    os.truncate(tmp_path / "data/rgb/data.mdb", size)
    assert ingest(tmp_path / "data", "rulstm-epic55") == (count, 0, {})
