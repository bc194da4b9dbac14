import os
import shutil
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import DataLoader

import actionrec
from actionrec.errors import ActionrecError
from actionrec.extract import sources
from actionrec.extract.kinds.frames import Frames
from actionrec.fs import cache, files
from actionrec.fs import s3 as requests
from actionrec.store import file_index
from actionrec.store.fetcher import fetcher
from actionrec.store.rows import StoredRows
from actionrec.store.table import Extracted, Table
from tests.support.stores import stored_rows
from tests.support.tiny import QUICK

pytestmark = pytest.mark.slow  # a new SeaweedFS holds its first conditional write for 15 s


def cut_for(proxy, seconds):
    began = threading.Event()

    def cut():
        with proxy.cut():
            began.set()
            time.sleep(seconds)

    threading.Thread(target=cut).start()
    began.wait()


def cached_bytes():
    return sum(path.stat().st_size for path in Path(cache.cache_folder()).iterdir())


@pytest.fixture
def shard(s3):
    """Rows of 64 kB in a shard of six blocks, and what they hold."""
    rng = np.random.default_rng(0)
    table, data = Table.of(s3.new_folder(), Frames(fps=8)), [rng.bytes(64_000) for _ in range(96)]
    table.commit([Extracted("clip", range(96), data)], {})
    return StoredRows(table, table.read_index().runs["clip"]), data


def test_files_behave_as_on_disk(s3):
    folder = s3.new_folder()
    uri = f"{folder}/a b/ü+%20#?.bin"
    assert files.stat(uri) is None
    assert files.write_bytes(uri, b"first", replace=False)
    assert not files.write_bytes(uri, b"second", replace=False)
    assert files.read_bytes(uri) == b"first"
    assert files.list_files(folder) == [files.stat(uri)]
    assert files.list_files(folder, recursive=False) == []
    assert files.is_folder(f"{folder}/a b")
    with files.open_file(uri) as file:
        file.seek(2)
        assert file.read(10) == b"rst"
    files.delete(folder)
    assert files.list_files(folder) == []
    for read in (files.read_bytes, files.open_file):
        with pytest.raises(FileNotFoundError):
            read(uri)


def test_a_large_object_goes_in_parts(s3, monkeypatch):
    monkeypatch.setattr(requests, "MOST_PUT_BYTES", 1000)
    uri, data = f"{s3.new_folder()}/weights", np.random.default_rng(0).bytes(9 << 20)
    assert files.write_bytes(uri, data, replace=False)
    assert any("partNumber=2" in path for _, path in s3.proxy.requests)
    assert not files.write_bytes(uri, data[::-1], replace=False)
    assert files.read_bytes(uri) == data


def test_listing_and_deleting_follow_their_pages(s3, tmp_path):
    for number in range(1100):
        (tmp_path / f"{number:04}").touch()
    folder = s3.upload(tmp_path, s3.new_folder())
    assert [file.uri for file in files.list_files(folder)] == [f"{folder}/{n:04}" for n in range(1100)]
    assert any("continuation-token" in path for _, path in s3.proxy.requests)
    assert len(files.list_files(folder, skip=lambda name: name.startswith("0"))) == 100
    files.delete(folder)
    assert files.list_files(folder) == []


CALLS = [files.stat, files.list_files, files.read_bytes, files.open_file, lambda u: files.write_bytes(u, b"")]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("wrong", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_keys_get_one_message_that_quotes_none(s3, monkeypatch, call, wrong):
    monkeypatch.setenv(wrong, "dummywrong")
    with pytest.raises(ActionrecError, match=r"S3 refused access to s3://tests/ready\. Check AWS_") as raised:
        call("s3://tests/ready")
    assert "dummy" not in str(raised.value)


@pytest.mark.parametrize("call", CALLS[:-1])  # SeaweedFS makes the bucket that is written to
def test_a_missing_bucket_is_named(s3, call):
    with pytest.raises(ActionrecError, match="There is no S3 bucket called 'absent'"):
        call("s3://absent/clips")


def test_requests_ride_out_an_interruption(s3):
    uri = f"{s3.new_folder()}/file"
    cut_for(s3.proxy, 0.3)
    assert files.write_bytes(uri, b"content", replace=False)
    with files.open_file(uri) as file:
        cut_for(s3.proxy, 0.5)
        assert file.read() == b"content"


def test_an_outage_is_not_blamed_on_the_shard(s3, shard, monkeypatch):
    rows, data = shard
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0)
    assert rows.take([0]) == data[:1]
    # As on a busy machine, where a reader can hear of a failure and try again before it is tidied away.
    on_done = Future.add_done_callback
    monkeypatch.setattr(
        Future, "add_done_callback", lambda self, then: on_done(self, lambda f: time.sleep(0.3) or then(f))
    )
    with s3.proxy.cut(), pytest.raises(ActionrecError, match="S3 kept failing") as raised:
        rows.take([50])
    assert "damaged" not in str(raised.value)
    assert rows.take([50]) == [data[50]]


def test_rows_are_read_by_range_and_then_from_the_cache(s3, shard):
    rows, data = shard
    rows.expect([3, 40])
    assert rows.take([3, 40]) == [data[3], data[40]]
    assert cached_bytes() < 0.7 * 96 * 64_000
    assert rows.take(range(96)) == data
    fetcher().settle()
    s3.proxy.requests.clear()
    assert rows.take(range(96)) == data
    assert s3.proxy.requests == []


def test_a_footer_that_left_the_cache_is_fetched_ahead_too(s3, shard):
    rows, data = shard
    rows.expect([3])
    fetcher().settle()
    shutil.rmtree(cache.cache_folder())
    rows.expect([3])
    fetcher().settle()
    s3.proxy.requests.clear()
    assert rows.take([3]) == [data[3]]
    assert s3.proxy.requests == []


@pytest.mark.parametrize("limit", [0, 2.5e6])
def test_the_cache_keeps_to_its_limit(shard, monkeypatch, limit):
    rows, data = shard
    monkeypatch.setenv("ACTIONREC_CACHE_GB", str(limit / 1e9))
    for step in range(0, 96, 8):
        assert rows.take([step]) == [data[step]]
        assert cached_bytes() <= limit


def test_a_damaged_cache_gives_no_wrong_rows(shard):
    rows, data = shard
    rows.take(range(96))
    (first,) = Path(cache.cache_folder()).glob("*-0")
    first.write_bytes(first.read_bytes()[:5000] + b"damage" + first.read_bytes()[5006:])
    with pytest.raises(ActionrecError, match="Cannot read the shard"):
        rows.take([0])
    assert rows.take([0]) == data[:1]


def test_a_damaged_footer_does_not_stay_in_the_cache(shard):
    rows, data = shard
    cache.CachedObject(rows.table.shard_uri(rows.runs[0].shard)).fetch(5)
    (last,) = Path(cache.cache_folder()).glob("*-5")
    last.write_bytes(bytes(last.stat().st_size))
    with pytest.raises(ActionrecError, match="Cannot read the shard"):
        rows.take([0])
    assert rows.take([0]) == data[:1]


def test_loader_processes_read_after_a_fork(shard):
    rows, data = shard
    rows.expect([0])

    class Steps:
        def __getitem__(self, step):
            return rows.take([step])[0]

    loader = DataLoader(Steps(), batch_size=None, sampler=[0, 30, 60], num_workers=1, timeout=60)
    assert list(loader) == [data[0], data[30], data[60]]


def test_a_large_video_is_decoded_by_ranges(s3, clips):
    path = next(clips.rglob("*.mp4"))
    uri = f"{s3.new_folder()}/clip.mp4"
    files.write_bytes(uri, path.read_bytes())
    remote, local = sources.find_source(uri), sources.find_source(str(path))
    assert remote.content_hash() == local.content_hash()
    assert [frame.seconds for frame in remote.frames()] == [frame.seconds for frame in local.frames()]


def test_an_interrupted_ingest_blames_no_file_and_gives_the_local_rows(s3, clips, tmp_path):
    data, workspace = s3.upload(clips, s3.new_folder()), s3.new_folder()

    def interrupt():
        for count in (20, 80):
            while sum(path.endswith(".mp4") for method, path in s3.proxy.requests if method == "GET") < count:
                time.sleep(0.01)
            cut_for(s3.proxy, 2)

    threading.Thread(target=interrupt, daemon=True).start()
    summary = actionrec.ingest(data, "demo", QUICK, workspace=workspace)
    assert (summary["stored"], summary["rejected"]) == (60, [])
    assert not any(known.reason for known in file_index.recall(f"{workspace}/store").values())
    actionrec.ingest(clips, "demo", QUICK, workspace=tmp_path)
    assert stored_rows(workspace) == stored_rows(os.fspath(tmp_path))

    s3.proxy.requests.clear()
    assert actionrec.ingest(data, "demo", QUICK, workspace=workspace)["reused"] == 60
    assert not [request for request in s3.proxy.requests if request[1].endswith(".mp4") or "PUT" in request]


@pytest.mark.ray
def test_a_search_runs_in_a_workspace_on_s3(s3, clips, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    workspace = f"{s3.new_folder()}/ü 100%"  # no valid URI, should Ray parse it
    search = {"search.trials": 2, "search.at_once": 1, "train.epochs": 2}
    result = actionrec.tune(clips, "demo", QUICK | search, workspace=workspace)
    assert (len(result["trials"]), result["model"], result["test"]["count"]) == (2, "models:/tiny/1", 12)
    assert files.list_files(f"{workspace}/runs") == []
