"""The command line. Commands import the pipeline only when they run, which keeps `--help` instant."""

import gc
import signal
import sys

from actionrec.cli import (
    evaluating,  # noqa: F401  (each adds its commands)
    inspecting,  # noqa: F401  (each adds its commands)
    labelling,  # noqa: F401  (each adds its commands)
    predicting,  # noqa: F401  (each adds its commands)
    promoting,  # noqa: F401  (each adds its commands)
    training,  # noqa: F401  (each adds its commands)
)
from actionrec.cli.shared import app
from actionrec.errors import ActionrecError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that runs are closed and Ray is stopped
    # Importing torch makes a million objects, and scanning them again and again took a second.
    gc.set_threshold(100_000)
    try:
        app()
    except (ActionrecError, OSError) as error:
        from actionrec.console import printable

        sys.exit(printable(f"Error: {error}"))
    finally:
        gc.freeze()  # nor need they be scanned on the way out
