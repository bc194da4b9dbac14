"""A source whose decoder misbehaves. It runs in the real decoder process, which imports it from here."""

import ctypes
import io
import os
import signal
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa

from actionrec.extract.sources.video import VideoFile
from actionrec.fs import files


class Misbehaving(VideoFile):
    def frames(self, **options):
        Path(f"{self.path}.pid").write_text(str(os.getpid()))
        match Path(self.path).stem:
            case "crash":
                ctypes.string_at(0)
            case "hang":
                time.sleep(600)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
        return super().frames(**options)


def count_frames_on_a_slow_disk(source, stall_seconds):
    class Stalling(io.FileIO):
        def read(self, count):
            time.sleep(stall_seconds)
            return super().read(count)

    with mock.patch.object(
        files, "open_file", side_effect=lambda path: pa.PythonFile(Stalling(path), "r")
    ) as disk:
        return sum(1 for _ in source.frames()), disk.call_count
