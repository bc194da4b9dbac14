import subprocess
import sys

import pytest

from actionrec.extract import jobs
from actionrec.extract.isolation import isolated
from actionrec.extract.kinds.frames import Frames
from actionrec.extract.sources import find_source
from actionrec.store.step_ranges import END
from actionrec.store.table import Table
from tests.support.bad_decoders import count_frames_on_a_slow_disk
from tests.support.videos import COUNT, numbered_video


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return find_source(str(numbered_video(tmp_path_factory.mktemp("video"), "a.mp4").path))


def test_a_stalled_disk_is_not_a_hung_decoder(source):
    assert isolated(count_frames_on_a_slow_disk, source.examined(), 1.2, timeout_seconds=1) == (COUNT, 1)


@pytest.mark.parametrize("failing", ["first", "last"])
def test_a_shard_that_cannot_be_written_fails_its_job(source, failing, tmp_path, monkeypatch):
    def commit(table, extracted, rejected):
        if extracted[0].source == failing:
            raise OSError("no room")

    monkeypatch.setattr(jobs, "SHARD_BYTES", 1)
    monkeypatch.setattr(Table, "commit", commit)
    wanted = {Table.of(str(tmp_path), Frames(fps=5)): [range(END)]}
    with pytest.raises(OSError, match="no room"):
        jobs.decode([jobs.Piece(source, key, wanted, 0) for key in ("first", "last")], timeout_seconds=60)


@pytest.mark.slow
def test_ingest_imports_no_heavy_library(source, tmp_path):
    (tmp_path / "clips.csv").write_text(f"path,label\n{source.path},a\n")
    script = (
        "import sys, actionrec; actionrec.ingest(sys.argv[1], 'tsn-rgb', workspace=sys.argv[2]); "
        "print(*sys.modules)"
    )
    found = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "clips.csv", tmp_path], text=True
    )
    assert {"pyarrow", "pandas", "torch", "ray", "numba"} & set(found.split()) == {"pyarrow"}
