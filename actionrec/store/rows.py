"""Random access to one source's rows in one table."""

import bisect
import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.errors import ActionrecError
from actionrec.store import files
from actionrec.store.steps import END
from actionrec.store.table import Row, Run, Table

OPEN_SHARDS = 128
KEPT_ARRAY_GROUPS = 1024


class Rows(Protocol):
    @property
    def length(self) -> int:
        """How many steps the source has, or `END` if it was not read that far."""

    def take(self, steps: Sequence[int]) -> list[Row]: ...


@dataclass
class MemoryRows:
    length: int
    rows: dict[int, Row]

    def take(self, steps: Sequence[int]) -> list[Row]:
        return [self.rows[step] for step in steps]


class StoredRows:
    def __init__(self, table: Table, runs: Iterable[Run]) -> None:
        self.table = table
        self.length = END
        self.runs: list[Run] = []
        for run in runs:
            stop = run.start + run.rows
            if stop < run.stop:
                self.length = min(self.length, stop)
            # Leaving out the runs that others contain lets `take` find a step by bisection.
            if run.rows and (not self.runs or stop > self.runs[-1].start + self.runs[-1].rows):
                self.runs.append(run)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a row, in a table of arrays."""
        return self.runs[0].shape

    def take(self, steps: Sequence[int]) -> list[Row]:
        places = []
        for step in steps:
            run = self.runs[bisect.bisect_right(self.runs, step, key=lambda run: run.start) - 1]
            assert 0 <= step - run.start < run.rows, f"step {step} was not ingested"
            places.append((run.shard, *divmod(run.first_row + step - run.start, self.table.rows_per_group)))
        read = _read_group if self.table.holds_pictures else _read_arrays
        wanted = dict.fromkeys((shard, group) for shard, group, _ in places)
        groups = {(shard, group): read(self.table.shard_uri(shard), group) for shard, group in wanted}
        if self.table.holds_pictures:
            return [groups[shard, group][row].as_py() for shard, group, row in places]
        return [
            groups[shard, group][row].values.to_numpy().reshape(self.shape) for shard, group, row in places
        ]


@functools.lru_cache(OPEN_SHARDS)
def _open_shard(uri: str, process: int) -> pq.ParquetFile:
    return pq.ParquetFile(files.open_file(uri), pre_buffer=False, page_checksum_verification=True)


def _read_group(uri: str, group: int) -> pa.Array:
    try:
        reader = _open_shard(uri, os.getpid()).reader
        return reader.read_row_group(group, column_indices=[3], use_threads=False).column(0).chunk(0)
    except (OSError, pa.ArrowInvalid) as error:
        raise ActionrecError(
            f"Cannot read the shard {uri}: {error}. If it is damaged, `actionrec inspect --verify --clean` "
            "removes it, and the next ingest makes its rows again."
        ) from error


_read_arrays = functools.lru_cache(KEPT_ARRAY_GROUPS)(_read_group)
