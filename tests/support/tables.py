"""Small tables whose every row can be worked out again, and a way to make them old."""

import os
import time
from pathlib import Path

import numpy as np

from actionrec.extract.kinds.frames import Frames
from actionrec.store.table import Extracted, Table


def row_of(table, source, step):
    if table.holds_bytes:
        return f"<{source} at step {step}>".encode()
    return np.arange(6, dtype=np.float32).reshape(2, 3) * ord(source[0]) + step


def extracted(table, source, steps, *, length=1000):
    """What extraction gives for `steps` of a source that has `length`."""
    held = range(steps.start, min(steps.stop, length))
    return Extracted(source, steps, [row_of(table, source, step) for step in held])


def filled_table(store, settings=None, *, sources="ab", steps=20):
    """A table with a shard for each source."""
    table = Table.of(str(store), settings or Frames(fps=5))
    table.create()
    for source in sources:
        table.commit([extracted(table, source, range(steps))], {})
    return table


def shard_of(table, source):
    return Path(table.shard_uri(table.read_index().runs[source][0].shard))


def entry_of(shard):
    return shard.parent.parent / "index" / f"{shard.stem}.json"


def age(path, *, days):
    """Make a file, or everything in a folder, look that old."""
    then = time.time() - days * 86400
    for each in (Path(path), *Path(path).rglob("*")):
        os.utime(each, (then, then))


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
