"""A source whose decoder misbehaves. It runs in the real decoder process, which imports it from here."""

import ctypes
import os
import signal
import time
from pathlib import Path

from actionrec.extract.sources import Source


class Misbehaving(Source):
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
