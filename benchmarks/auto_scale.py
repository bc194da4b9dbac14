"""How the default recipe's training grows with the number of clips whose rows are already stored.

python -m benchmarks.auto_scale 10000 100000

The rows are generated, at the real extractors' sizes, for clips of two seconds in 100 classes. They take
90 kB a clip in the temporary folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import actionrec
from actionrec.extract.sources import find_sources
from actionrec.recipe.inputs import parse_extraction
from actionrec.store import file_index
from actionrec.store.table import Extracted, Table
from actionrec.synthetic.generate import write_clips

CLASSES, CLIPS_PER_SHARD = 100, 250


def fill(folder: Path, count: int) -> Path:
    """Ingest a few real clips, and then store made-up rows in the same tables, as if for `count` others."""
    store, random = f"{folder}/workspace/store", np.random.default_rng(0)
    actionrec.ingest(write_clips(folder / "real", per_class=1, seed=0), workspace=folder / "workspace")
    facts = next(iter(file_index.recall(store).values()))
    paths = [folder / f"clips/{number % CLASSES}/{number}.mp4" for number in range(count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name)
    sources = find_sources(map(str, paths))[0]
    known = {
        path: facts._replace(stamp=each.stamp, content=Path(path).stem) for path, each in sources.items()
    }
    file_index.remember(store, known)
    for about in Path(store).glob("*/table.json"):
        table = Table.of(store, parse_extraction(json.loads(about.read_text())["settings"]))
        runs = table.read_index().runs[facts.content]
        means = 0.1 * random.random((CLASSES, *runs[0].shape), np.float32)
        for start in range(0, count, CLIPS_PER_SHARD):
            extracted = [
                Extracted(
                    str(number),
                    range(run.start, run.stop),
                    list(means[number % CLASSES] + random.random((run.rows, *run.shape), np.float32)),
                )
                for number in range(start, min(start + CLIPS_PER_SHARD, count))
                for run in runs
            ]
            table.commit(extracted, {})
    return folder / "clips"


def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = fill(Path(folder), count)
        command = [sys.executable, "-m", "actionrec", "train", data, "-w", f"{folder}/workspace", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            top1 = json.load(process.stdout)["test"]["top1"]
            usage = os.wait4(process.pid, 0)[2]
    seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    print(f"{count:,} clips: {seconds:.0f} CPU s, at most {gigabytes:.2f} GB, top-1 {top1:.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("counts", type=int, nargs="+")
    for count in parser.parse_args().counts:
        measure(count)
