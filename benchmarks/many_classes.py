"""Peak memory with many segments and classes: `python -m benchmarks.many_classes [SEGMENTS [CLASSES]]`.

A tiny anticipation model trains for one epoch on random features, is promoted over an equal champion, and
predicts every segment. Processes are sampled together each second, with shared pages counted once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

SEGMENTS_PER_FILE, FEATURES = 500, 64
TINY = ["model.width=8", "model.feed_forward=8", "model.heads=1", "train.epochs=1", "train.batch_size=256"]


def write_data(folder: Path, segments: int, classes: int) -> None:
    rng, rows = np.random.default_rng(0), ["path,label,start_seconds,stop_seconds"]
    for segment in range(segments):
        file, place = divmod(segment, SEGMENTS_PER_FILE)
        if place == 0:
            np.save(folder / f"{file}.npy", rng.random((SEGMENTS_PER_FILE + 20, FEATURES), np.float32))
        rows.append(f"{file}.npy,class {rng.integers(classes)},{place + 15},{place + 16}")
    (folder / "segments.csv").write_text("\n".join(rows))


def usage(session: int) -> Iterator[tuple[str, int, float]]:
    """Each process of a session, with its share of resident bytes and its CPU seconds. Linux only."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if os.getsid(int(folder.name)) == session:
                ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
                kilobytes = (folder / "smaps_rollup").read_text().split("\nPss:")[1].split()[0]
                yield folder.name, 1024 * int(kilobytes), sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def measure(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "actionrec", *arguments, "--workspace", str(folder / "workspace")]
    peak, seconds = 0, {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                now = list(usage(process.pid))
                peak = max(peak, sum(size for _, size, _ in now))
                seconds |= {pid: used for pid, _, used in now}
                time.sleep(1)
        finally:
            process.terminate()
    if ended[1]:
        sys.exit(f"{arguments[0]} failed.")
    print(
        f"{arguments[0]}: {peak / 1e9:.2f} GB together, {ended[2].ru_maxrss * 1024 / 1e9:.2f} GB in the "
        f"largest process, {sum(seconds.values()):.0f} CPU s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("segments", type=int, nargs="?", default=100_000)
    parser.add_argument("classes", type=int, nargs="?", default=2000)
    parser.add_argument("--engine", default="auto")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_data(folder, options.segments, options.classes)
        data, name = str(folder / "segments.csv"), "anticipation-small"
        for _ in range(2):
            measure(folder, "train", data, "--recipe", name, *TINY, "train.micro_batch=256")
            measure(folder, "promote", name, "--force")
        measure(folder, "predict", name, data, "--engine", options.engine)


if __name__ == "__main__":
    main()
