"""Random access to one source's rows in one table."""

import bisect
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.fs.s3 import StorageError
from actionrec.store.fetcher import DATA_COLUMN, fetcher
from actionrec.store.step_ranges import END
from actionrec.store.table import Row, StepRun, Table

OPEN_SHARDS = 128
KEPT_ARRAY_GROUPS = 1024

Place = tuple[str, int, int]
"""A shard, a row group in it, and a row in that."""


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


@dataclass(frozen=True)
class FirstRows:
    """A source as if it ended at `stop`, unless it ends before."""

    rows: Rows
    stop: int

    @property
    def length(self) -> int:
        return min(self.rows.length, self.stop)

    def take(self, steps: Sequence[int]) -> list[Row]:
        return self.rows.take(steps)


class StoredRows:
    def __init__(
        self, table: Table, runs: Iterable[StepRun], *, source: str | None = None, gaps: Sequence[Any] = ()
    ) -> None:
        """`source` is what the table knows these rows by. It has none in the source's `gaps`."""
        self.table, self.source, self.gaps = table, source, gaps
        self.length = END
        self.runs: list[StepRun] = []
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
        if not self.runs:
            raise self._gone()
        return self.runs[0].shape

    def expect(self, steps: Sequence[int]) -> None:
        """Start fetching these steps of a table on S3, so that `take` need not wait for them."""
        for shard, groups in _by_shard(self._places(steps)).items():
            fetcher().expect(self.table.shard_uri(shard), groups)

    def take(self, steps: Sequence[int]) -> list[Row]:
        places = self._places(steps)
        groups: dict[tuple[str, int], Any] = {}
        read = _read_group if self.table.holds_bytes else _read_arrays
        for shard, wanted in _by_shard(places).items():
            uri = self.table.shard_uri(shard)
            with _blaming_shard(uri):
                if files.is_remote(uri):
                    fetcher().have(uri, wanted)
                groups |= {(shard, group): read(uri, group) for group in wanted}
        if self.table.holds_bytes:
            return [groups[shard, group][row].as_py() for shard, group, row in places]
        return [groups[shard, group][row].reshape(self.shape) for shard, group, row in places]

    def _places(self, steps: Sequence[int]) -> list[Place]:
        places, per_group = [], self.table.rows_per_group
        for step in steps:
            earlier = bisect.bisect_right(self.runs, step, key=lambda run: run.start)
            if not earlier or step - (run := self.runs[earlier - 1]).start >= run.rows:
                raise self._gone()
            places.append((run.shard, *divmod(run.first_row + step - run.start, per_group)))
        return places

    def _gone(self) -> ActionrecError:
        return ActionrecError(
            f"The table {self.table.uri} lacks rows that this command counted on, as when `actionrec inspect "
            "--clean` or `--forget-rejects` runs during an ingest. Run the command again to make them."
        )


def _by_shard(places: Iterable[Place]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for shard, group in dict.fromkeys(place[:2] for place in places):
        groups.setdefault(shard, []).append(group)
    return groups


@functools.lru_cache(OPEN_SHARDS)
def _open_shard(uri: str, process: int) -> pq.ParquetFile:
    file = fetcher().shard(uri).open() if files.is_remote(uri) else files.open_file(uri)
    return pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)


def close_shards() -> None:
    """A shard that is made again has the same name, so it must be opened again."""
    _open_shard.cache_clear()


def _read_group(uri: str, group: int) -> pa.Array:
    reader = _open_shard(uri, os.getpid()).reader
    return reader.read_row_group(group, column_indices=[DATA_COLUMN], use_threads=False).column(0).chunk(0)


@functools.lru_cache(KEPT_ARRAY_GROUPS)
def _read_arrays(uri: str, group: int) -> list[np.ndarray]:
    rows = _read_group(uri, group)
    values, offsets = rows.values.to_numpy(), rows.offsets.to_numpy().tolist()
    return [values[start:stop] for start, stop in itertools.pairwise(offsets)]


@contextmanager
def _blaming_shard(uri: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except (OSError, pa.ArrowInvalid) as error:
        fetcher().forget(uri)  # the damage may be in our copy
        close_shards()
        raise ActionrecError(
            f"Cannot read the shard {uri}: {error}. If it is damaged, `actionrec inspect --verify --clean` "
            "removes it, and the next ingest makes its rows again."
        ) from error
