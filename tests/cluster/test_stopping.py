"""Decoders that die, Ctrl-C, a rival ingest and a full disk, on one machine."""

import dataclasses
import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import actionrec
from actionrec.cluster import engine
from actionrec.errors import ActionrecError
from actionrec.ingestion import planning
from tests.support.bad_decoders import Misbehaving
from tests.support.processes import Started, command_line, on_private_disk, wait_for
from tests.support.stores import stored_rows
from tests.support.tiny import QUICK, QUICK_RGB

pytestmark = pytest.mark.slow


@pytest.fixture
def ingest_with(clips, tmp_path, monkeypatch):
    """Ingests twelve clips, the first few of which are renamed for the way that their decoder fails."""
    data, cut = shutil.copytree(clips / "wave", tmp_path / "data/wave"), planning.cut_pieces
    monkeypatch.setattr(
        planning, "cut_pieces", lambda one, *rest: cut(Misbehaving(*dataclasses.astuple(one)), *rest)
    )

    def run(*names, timeout_seconds=3):
        for path, name in zip(sorted(data.iterdir()), names, strict=False):
            path.rename(path.with_stem(name))
        settings = QUICK_RGB | {"ingest.timeout_seconds": timeout_seconds}
        return actionrec.ingest(data.parent, "tsn-rgb", settings, workspace=tmp_path / "workspace")

    return run


def test_a_crash_or_a_hang_costs_one_file_once(ingest_with, tmp_path):
    first = ingest_with("crash", "hang")
    assert first["stored"] == 10
    assert {Path(each["path"]).stem: each["reason"] for each in first["rejected"]} == {
        "crash": "the decoder crashed (SIGSEGV)",
        "hang": "the decoder hung: no frame came for 3 s",
    }
    for path in tmp_path.rglob("*.pid"):
        path.unlink()
    assert ingest_with() == first | {"stored": 0, "reused": 10}
    assert not list(tmp_path.rglob("*.pid"))


def test_a_decoder_that_is_killed_is_not_the_files_fault(ingest_with, tmp_path):
    with pytest.raises(ActionrecError, match="out of memory"):
        ingest_with("killed")
    (tmp_path / "data/wave/killed.mp4").rename(tmp_path / "data/wave/spared.mp4")
    assert ingest_with()["rejected"] == []


def test_ctrl_c_does_not_wait_for_a_hanging_decoder(ingest_with, tmp_path, monkeypatch):
    marker, completed, pressed = tmp_path / "data/wave/hang.mp4.pid", engine.as_completed, []

    def interrupted(futures):
        if list((tmp_path / "workspace/store").glob("sources/*")):
            wait_for(lambda: marker.exists() and marker.read_text(), "the decoder to hang")
            pressed.append(time.monotonic())
            raise KeyboardInterrupt
        return completed(futures)

    monkeypatch.setattr(engine, "as_completed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ingest_with("hang", timeout_seconds=120)
    assert time.monotonic() - pressed[0] < 20
    assert not Path("/proc", marker.read_text()).exists()


def stop(command, *, when):
    command.wait_until(when, "the work began")
    command.press_ctrl_c()
    assert command.wait() == 130
    assert "Traceback" not in command.stderr
    wait_for(lambda: not command.family(), "its processes to end", seconds=10)


@pytest.mark.parametrize("where", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_ctrl_c_in_ingest_leaves_no_process(where, clips, tmp_path):
    line = command_line("ingest", clips, "-r", "demo", overrides=QUICK | {"ingest.engine": where})
    with Started(line, log=tmp_path / "ingest") as command:
        stop(command, when=lambda: command.family("actionrec.extract.isolation"))


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.ray)])
def test_ctrl_c_in_training_leaves_no_process_and_no_open_run(workers, clips, workspace, tmp_path):
    endless = QUICK | {"train.workers": workers, "train.epochs": 10_000}
    line = command_line("train", clips, "-r", "demo", "-w", workspace, overrides=endless)
    with Started(line, log=tmp_path / "train") as command:
        stop(command, when=lambda: "loss" in command.stderr)
    with closing(sqlite3.connect(workspace / "mlflow.db")) as database:
        assert sorted(database.execute("SELECT status FROM runs")) == [("FINISHED",), ("KILLED",)]


@pytest.fixture(scope="module")
def expected_rows(clips, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("alone")
    actionrec.ingest(clips, "tsn-rgb", QUICK_RGB, workspace=workspace)
    return stored_rows(workspace)


def test_two_ingests_at_once_corrupt_nothing(clips, expected_rows, tmp_path):
    line = command_line("ingest", clips, "-r", "tsn-rgb", "-w", tmp_path / "workspace", overrides=QUICK_RGB)
    with Started(line, log=tmp_path / "one") as one, Started(line, log=tmp_path / "two") as two:
        assert [each.result()["stored"] + each.result()["reused"] for each in (one, two)] == [60, 60]
    # Both may store a clip, and a reader takes either copy.
    assert set(stored_rows(tmp_path / "workspace")) == set(expected_rows)


def test_a_full_disk_corrupts_nothing(clips, expected_rows, tmp_path):
    disk, size = tmp_path / "disk", sum(len(row[-1]) for row in expected_rows)
    line = command_line("ingest", clips, "-r", "tsn-rgb", "-w", disk, overrides=QUICK_RGB)
    script = f'"$@"; rm "{disk}/filler" && "$@" && cp -r "{disk}" "{tmp_path}/kept"'
    filling = f'head -c {2 * size} /dev/zero > "{disk}/filler"; '
    command = on_private_disk(disk, ["sh", "-c", filling + script, "sh", *line], size=int(2.9 * size))
    with Started(
        command or pytest.skip("no mount namespace can be made here"), log=tmp_path / "both"
    ) as both:
        assert both.wait() == 0, both.stderr
        assert "Error: The disk is full" in both.stderr and "Traceback" not in both.stderr
        summary = json.loads(both.stdout)
    assert summary["stored"] > 0 and summary["stored"] + summary["reused"] == 60
    assert stored_rows(tmp_path / "kept") == expected_rows
    assert not list((tmp_path / "kept").rglob("*.partial"))
