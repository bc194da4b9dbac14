"""Memory does not grow with a video's length."""

import re
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.support.bundles import folder_of, untrained
from tests.support.processes import Started, command_line
from tests.support.videos import write_video

pytestmark = pytest.mark.slow

FPS = 5


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Still noise is cheap to decode, and holding half an hour of it as JPEGs would take over 250 MB.

    It is large enough to be scaled, which loads Numba.
    """
    folder = tmp_path_factory.mktemp("long")
    noise = np.random.default_rng(0).integers(256, size=(240, 240, 3), dtype=np.uint8)
    minute = write_video(folder / "minute.ts", [noise] * 60 * FPS, fps=FPS, key_interval=50).read_bytes()
    paths = {minutes: folder / str(minutes) / "noise" / "video.ts" for minutes in (3, 30)}
    for minutes, path in paths.items():
        path.parent.mkdir(parents=True)
        path.write_bytes(minute * minutes)
    return paths


def run_watched(command, *, log):
    """The command's result, and the sum of its processes' peaks of resident memory."""
    peaks = {}
    with Started(command, log=log) as started:
        while started.running:
            with suppress(OSError):
                for pid in started.family():
                    if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
                        peaks[pid] = 1024 * int(found[1])
            time.sleep(0.02)
        return started.result(), sum(peaks.values())


def test_ingest_of_30_minutes_takes_little_more_memory_than_of_3(videos, tmp_path):
    peaks = {}
    for minutes, path in videos.items():
        # With no model setting, torch is not imported, and its weight hides no growth.
        command = command_line("ingest", path.parents[1], "-r", "tsn-rgb", "-w", tmp_path / str(minutes))
        # With more decoders than the short video has pieces, the long one would just use more of them.
        result, peaks[minutes] = run_watched(["env", "LOKY_MAX_CPU_COUNT=2", *command], log=tmp_path / "log")
        assert result["stored"] == 1
    assert sum(file.stat().st_size for file in (tmp_path / "30").rglob("*.parquet")) > 0.2 * peaks[3]
    assert peaks[30] < 1.2 * peaks[3]


def test_a_timeline_of_30_minutes_takes_little_more_memory_than_of_3(videos, tmp_path):
    rgb = {"extract": {"kind": "frames", "fps": FPS, "short_side": 224}, "image": {"size": 32}}
    network = {"kind": "tsn", "backbone": "test_resnet"}
    model = untrained(tmp_path, {"rgb": rgb}, network, {"rgb": (8, 3, 32, 32)}, clip_seconds=8 / FPS)
    peaks = {}
    for minutes, path in videos.items():
        command = command_line(
            "predict", folder_of(model), path, "--timeline", "--threshold=0", "--stride=1.6"
        )
        result, peaks[minutes] = run_watched(command, log=tmp_path / "log")
        assert result["segments"][-1]["stop_seconds"] == pytest.approx(60 * minutes)
    assert peaks[30] < 1.2 * peaks[3]
