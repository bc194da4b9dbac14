"""A table: immutable Parquet shards, each of which counts once its index entry is written.

<store>/<kind>-<hash of settings>/table.json
                                  shards/<name>.parquet    source, step, seconds, data
                                  index/<name>.json        the shard's runs, and sources that failed
"""

import json
import posixpath
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.fs.formats import check_format, fingerprint
from actionrec.recipe.inputs import Extraction

FORMAT_VERSION = 1
# A read fetches whole row groups, so they are about as large as a sample.
PICTURES_PER_GROUP = 8
ARRAYS_PER_GROUP = 128
USE_NOTED_SECONDS = 600
REPAIR = "`actionrec inspect --verify --clean` removes it, and the next ingest makes it again."
_GROUPS_AT_ONCE = 4
_FLOATS = pa.list_(pa.float32())

Row = bytes | np.ndarray
"""A step's JPEG bytes or float32 array."""


def parse_json(uri: str, text: bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ActionrecError(f"{uri} is damaged: {error}. {REPAIR}") from None


def read_json_files(folder: str) -> dict[str, Any]:
    """The content of each, by URI, oldest first."""
    listed = sorted(files.list_files(folder), key=lambda file: file.modified_ns)
    uris = [file.uri for file in listed if file.uri.endswith(".json")]
    return {uri: parse_json(uri, text) for uri, text in zip(uris, files.read_many(uris), strict=True)}


def name_of(uri: str) -> str:
    """The name that a shard and its entry share."""
    return posixpath.basename(uri).partition(".")[0]


class Extracted(NamedTuple):
    """A source's rows for the steps asked. There are fewer if the source ended."""

    source: str
    steps: range
    rows: list[Row]


class StepRun(NamedTuple):
    """Where a source's steps from `start` lie. Fewer `rows` than `stop - start` mean that it ended."""

    start: int
    stop: int
    rows: int
    shard: str
    first_row: int
    shape: tuple[int, ...]


@dataclass
class Index:
    runs: dict[str, list[StepRun]] = field(default_factory=lambda: defaultdict(list))
    """Each source's runs, sorted by `start`. Ingests that ran at once may have left some overlapping."""
    rejected: dict[str, str] = field(default_factory=dict)
    """The reason, for each source that cannot give rows."""

    @classmethod
    def of(cls, entries: Mapping[str, Any]) -> "Index":
        """From entries by their shards' names."""
        index = cls()
        for shard, entry in entries.items():
            index.rejected.update(entry["rejected"])
            for source, start, stop, rows, first_row, shape in entry["runs"]:
                index.runs[source].append(StepRun(start, stop, rows, shard, first_row, tuple(shape)))
        for runs in index.runs.values():
            runs.sort()
        return index


@dataclass(frozen=True)
class Table:
    uri: str
    settings: Extraction
    decoder: str

    @classmethod
    def of(cls, store: str, settings: Extraction, *, decoder: str = "pyav") -> "Table":
        decoder = decoder if "video" in settings.reads else "none"
        # Field defaults are hashed too, so that a changed default cannot reuse old rows.
        key = fingerprint([settings.model_dump(mode="json"), settings.version, decoder])
        kind = settings.kind if ":" not in settings.kind else "own"
        return cls(files.join(store, f"{kind}-{key[:12]}"), settings, decoder)

    @property
    def holds_bytes(self) -> bool:
        return self.settings.gives in ("frames", "flow")

    @property
    def rows_per_group(self) -> int:
        return PICTURES_PER_GROUP if self.holds_bytes else ARRAYS_PER_GROUP

    def shard_uri(self, name: str) -> str:
        return f"{self.uri}/shards/{name}.parquet"

    def create(self) -> None:
        """Describe the table in the store, or check the description that is there."""
        uri = f"{self.uri}/table.json"
        if file := files.stat(uri):
            text = files.read_bytes(uri)
            found = parse_json(uri, text)["format_version"]
            check_format(found, known=FORMAT_VERSION, what=f"The table {self.uri}")
            # The file's time tells cleaning that the table is wanted, even if it gains no rows.
            if time.time() - file.modified_ns / 1e9 > USE_NOTED_SECONDS:
                files.write_bytes(uri, text)
            return
        about = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.model_dump(mode="json"),
            "algorithm_version": self.settings.version,
            "decoder": self.decoder,
        }
        files.write_bytes(uri, json.dumps(about, indent=2).encode(), replace=False)

    def commit(self, extracted: Sequence[Extracted], rejected: Mapping[str, str]) -> None:
        """Write one shard, then its entry. The name follows from the content, so a retry adds nothing."""
        runs, first_row = [], 0
        for source, steps, rows in extracted:
            shape = np.shape(rows[0]) if rows and not self.holds_bytes else ()
            runs.append((source, steps.start, steps.stop, len(rows), first_row, shape))
            first_row += len(rows)
        entry = {"runs": runs, "rejected": dict(rejected)}
        name = fingerprint(entry)
        entry_uri = f"{self.uri}/index/{name}.json"
        if first_row:
            uri, shard = self.shard_uri(name), partial(self._write_parquet, extracted)
            # A shard left without its entry may be damaged, or old enough to be cleaned away: write it anew.
            if not files.write(uri, shard, replace=False) and not files.stat(entry_uri):
                files.write(uri, shard)
        files.write_bytes(entry_uri, json.dumps(entry).encode(), replace=False)

    def _write_parquet(self, extracted: Sequence[Extracted], file: BinaryIO) -> None:
        """A few row groups at a time, so that the shard is never held twice."""
        steps = np.concatenate([np.arange(len(each.rows)) + each.steps.start for each in extracted])
        rows = [row for each in extracted for row in each.rows]
        sources = [each.source.encode() for each in extracted for _ in each.rows]
        keys = [
            _byte_strings(sources).view(pa.string()),
            _numbers(steps.astype(np.int32)),
            _numbers(steps / self.settings.fps),
        ]
        pack: Any = _byte_strings if self.holds_bytes else _float_lists
        kind = pa.binary() if self.holds_bytes else _FLOATS
        schema = pa.schema(
            {"source": pa.string(), "step": pa.int32(), "seconds": pa.float64(), "data": kind},
            metadata={"actionrec_format_version": str(FORMAT_VERSION)},
        )
        size = self.rows_per_group * _GROUPS_AT_ONCE
        with pq.ParquetWriter(
            file,
            schema,
            compression="none",
            use_dictionary=["source"],
            write_statistics=False,
            write_page_checksum=True,
        ) as writer:
            for start in range(0, len(rows), size):
                columns = [*(key.slice(start, size) for key in keys), pack(rows[start : start + size])]
                writer.write_batch(pa.record_batch(columns, schema=schema), self.rows_per_group)

    def read_index(self) -> Index:
        found = read_json_files(f"{self.uri}/index")
        return Index.of({name_of(uri): entry for uri, entry in found.items()})


def _numbers(values: np.ndarray) -> pa.Array:
    """Columns are made from buffers because `pa.array` imports pandas, a fifth of a small ingest's time."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _offsets(lengths: Iterable[int]) -> pa.Buffer:
    return pa.py_buffer(np.array([0, *accumulate(lengths)], np.int32))


def _byte_strings(rows: list[bytes]) -> pa.Array:
    buffers = [None, _offsets(map(len, rows)), pa.py_buffer(b"".join(rows))]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers)


def _float_lists(rows: list[np.ndarray]) -> pa.Array:
    values = _numbers(np.concatenate(rows, axis=None, dtype=np.float32))
    buffers = [None, _offsets(row.size for row in rows)]
    return pa.Array.from_buffers(_FLOATS, len(rows), buffers, children=[values])
