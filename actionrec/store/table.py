"""A table: immutable Parquet shards, each of which counts once its index entry is written.

<store>/<kind>-<hash of settings>/table.json
                                  shards/<name>.parquet    source, step, seconds, data
                                  index/<name>.json        the shard's runs, and sources that failed
"""

import hashlib
import io
import json
import posixpath
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.errors import ActionrecError
from actionrec.recipe.inputs import Extract
from actionrec.store import files

FORMAT_VERSION = 1
# A read fetches whole row groups, so they are about as large as a sample.
PICTURES_PER_GROUP = 8
ARRAYS_PER_GROUP = 128
USE_NOTED_SECONDS = 600
REPAIR = "`actionrec inspect --verify --clean` removes it, and the next ingest makes it again."

Row = Any
"""A step's JPEG bytes or float32 array."""


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def check_format(found: int, *, known: int, what: str) -> None:
    if found > known:
        raise ActionrecError(
            f"{what} has format version {found}, and this actionrec reads up to {known}. Upgrade actionrec."
        )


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


class Run(NamedTuple):
    """Where a source's steps from `start` lie. Fewer `rows` than `stop - start` mean that it ended."""

    start: int
    stop: int
    rows: int
    shard: str
    first_row: int
    shape: tuple[int, ...]


@dataclass
class Index:
    runs: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))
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
                index.runs[source].append(Run(start, stop, rows, shard, first_row, tuple(shape)))
        for runs in index.runs.values():
            runs.sort()
        return index


@dataclass(frozen=True)
class Table:
    uri: str
    settings: Extract
    decoder: str

    @classmethod
    def of(cls, store: str, settings: Extract, *, decoder: str = "pyav") -> "Table":
        decoder = decoder if "video" in settings.reads else "none"
        # Field defaults are hashed too, so that a changed default cannot reuse old rows.
        key = fingerprint([settings.model_dump(mode="json"), settings.version, decoder])
        return cls(files.join(store, f"{settings.kind}-{key[:12]}"), settings, decoder)

    @property
    def holds_pictures(self) -> bool:
        return self.settings.gives in ("frames", "flow")

    @property
    def rows_per_group(self) -> int:
        return PICTURES_PER_GROUP if self.holds_pictures else ARRAYS_PER_GROUP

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
            shape = rows[0].shape if rows and not self.holds_pictures else ()
            runs.append((source, steps.start, steps.stop, len(rows), first_row, shape))
            first_row += len(rows)
        entry = {"runs": runs, "rejected": dict(rejected)}
        name = fingerprint(entry)
        entry_uri = f"{self.uri}/index/{name}.json"
        if first_row:
            uri, shard = self.shard_uri(name), self._parquet(extracted)
            # A shard left without its entry may be damaged, or old enough to be cleaned away: write it anew.
            if not files.write_bytes(uri, shard, replace=False) and not files.stat(entry_uri):
                files.write_bytes(uri, shard)
        files.write_bytes(entry_uri, json.dumps(entry).encode(), replace=False)

    def _parquet(self, extracted: Sequence[Extracted]) -> bytes:
        steps = np.concatenate([np.arange(len(each.rows)) + each.steps.start for each in extracted])
        rows = [row for each in extracted for row in each.rows]
        sources = [each.source.encode() for each in extracted for _ in each.rows]
        size = self.rows_per_group  # in chunks, since an Arrow array holds at most 2 GB
        groups = (rows[start : start + size] for start in range(0, len(rows), size))
        columns = {
            "source": _byte_strings(sources).view(pa.string()),
            "step": _numbers(steps.astype(np.int32)),
            "seconds": _numbers(steps / self.settings.fps),
            "data": pa.chunked_array(map(_byte_strings if self.holds_pictures else _float_lists, groups)),
        }
        sink = io.BytesIO()
        pq.write_table(
            pa.table(columns, metadata={"actionrec_format_version": str(FORMAT_VERSION)}),
            sink,
            row_group_size=size,
            compression="none",
            use_dictionary=["source"],
            write_statistics=False,
            write_page_checksum=True,
        )
        return sink.getvalue()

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
    return pa.Array.from_buffers(pa.list_(pa.float32()), len(rows), buffers, children=[values])
