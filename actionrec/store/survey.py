"""What a store holds, whichever recipes filled it, and whether it is sound. Nothing here writes."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from actionrec.fs import files
from actionrec.fs.files import File
from actionrec.store import file_index
from actionrec.store.file_index import FileFacts
from actionrec.store.step_ranges import union
from actionrec.store.table import FORMAT_VERSION, Index, StepRun, name_of

SHARDS_AT_ONCE = 8
_TABLE_NAME = re.compile(r"[a-z]+-[0-9a-f]{12}")


class Damage(NamedTuple):
    uri: str
    reason: str
    entry: str | None = None
    """The index entry that makes a damaged shard count."""


@dataclass
class StoredTable:
    uri: str
    files: list[File]
    about: dict[str, Any] = field(default_factory=dict)
    """The content of table.json."""
    entries: dict[str, Any] = field(default_factory=dict)
    """By name. A table of a newer format has none, since they cannot be understood."""

    @property
    def name(self) -> str:
        return name_of(self.uri)

    @property
    def description(self) -> File | None:
        return next((file for file in self.files if file.uri == f"{self.uri}/table.json"), None)

    @property
    def is_newer(self) -> bool:
        return self.about.get("format_version", 0) > FORMAT_VERSION

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def used_ns(self) -> int:
        """When a command last asked for the table or added to it."""
        return max(file.modified_ns for file in self.files)

    @cached_property
    def index(self) -> Index:
        return Index.of(self.entries)

    @property
    def rows(self) -> int:
        """A step that two ingests both stored counts once."""
        return sum(len(steps) for runs in self.index.runs.values() for steps in held_steps(runs))

    @property
    def shards(self) -> list[str]:
        """The names of those that count."""
        return [name for name, entry in self.entries.items() if any(run[3] for run in entry["runs"])]

    def within(self, folder: str, suffix: str) -> list[File]:
        return _within(self.files, f"{self.uri}/{folder}", suffix)


@dataclass
class Survey:
    """A snapshot. It passes over the records that it cannot read, and lists them as `damaged`."""

    store: str
    files: list[File]
    tables: list[StoredTable] = field(default_factory=list)
    sources: dict[str, Any] = field(default_factory=dict)
    """The catalogue's entries by URI, oldest first."""
    damaged: list[Damage] = field(default_factory=list)

    @property
    def weights(self) -> list[File]:
        return _within(self.files, f"{self.store}/extractors", ".safetensors")

    @cached_property
    def known(self) -> dict[str, FileFacts]:
        """What was last found out about each path."""
        return {path: facts for (path, _), facts in file_index.by_stamp(self.sources.values()).items()}

    def rejects(self) -> list[dict[str, Any]]:
        """Each with its `path`, its `reason`, and the `table` that it failed for, if not all."""
        found = [(path, facts.reason, "") for path, facts in self.known.items() if facts.reason]
        paths = defaultdict(list)
        for path, facts in self.known.items():
            paths[facts.content].append(path)
        for table in self.tables:
            for key, reason in table.index.rejected.items():
                found += [(path, reason, table.name) for path in paths[content_of(key)]]
        return [{"path": path, "reason": why, "table": table or None} for path, why, table in sorted(found)]


def held_steps(runs: list[StepRun]) -> list[range]:
    return union(range(run.start, run.start + run.rows) for run in runs)


def content_of(key: str) -> str:
    """A source's content hash, without the rate that follows it if the source has no clock."""
    return key.partition("@")[0]


def survey(store: str) -> Survey:
    found = Survey(store, files.list_files(store))
    folders = defaultdict(list)
    for file in found.files:
        folders[file.uri.removeprefix(f"{store}/").partition("/")[0]].append(file)

    def read(wanted: list[File], check: Callable[[Any], object]) -> Iterator[tuple[str, Any]]:
        uris = [file.uri for file in sorted(wanted, key=lambda file: file.modified_ns)]
        for uri, text in zip(uris, files.read_many(uris), strict=True):
            try:
                check(record := json.loads(text))
            except (ValueError, TypeError, LookupError):
                found.damaged.append(Damage(uri, "it is not a record that actionrec wrote"))
            else:
                yield uri, record

    records = _within(folders["sources"], f"{store}/sources", ".json")
    found.sources = dict(read(records, lambda entry: file_index.by_stamp([entry])))
    for name in filter(_TABLE_NAME.fullmatch, folders):
        table = StoredTable(f"{store}/{name}", folders[name])
        descriptions = [table.description] if table.description else []
        for _, about in read(descriptions, lambda about: about["format_version"] > 0):
            table.about = about
        if not table.is_newer:
            entries = read(table.within("index", ".json"), lambda entry: Index.of({"": entry}))
            table.entries = {name_of(uri): entry for uri, entry in entries}
        found.tables.append(table)
    return found


def _within(listed: list[File], folder: str, suffix: str) -> list[File]:
    return [file for file in listed if file.uri.startswith(f"{folder}/") and file.uri.endswith(suffix)]


def check_shards(table: StoredTable) -> Iterator[Damage | None]:
    """Read each shard that counts. A failure to fetch one is raised, since that is no fault of the shard."""

    def check(name: str) -> Damage | None:
        uri = f"{table.uri}/shards/{name}.parquet"
        reason = "it is missing"
        with contextlib.suppress(FileNotFoundError):
            reason = _why_damaged(files.read_bytes(uri), table.entries[name]["runs"])
        return Damage(uri, reason, f"{table.uri}/index/{name}.json") if reason else None

    with ThreadPoolExecutor(SHARDS_AT_ONCE) as pool:
        yield from pool.map(check, table.shards)


def _why_damaged(data: bytes, runs: list[Any]) -> str:
    try:
        shard = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read(use_threads=False)
        found = list(zip(shard["source"].to_pylist(), shard["step"].to_pylist(), strict=True))
        if shard["data"].null_count:
            return "some of its rows are empty"
    except (OSError, ValueError, KeyError, NotImplementedError) as error:
        return f"it cannot be read: {' '.join(str(error).split())}"
    listed = [(source, step) for source, start, _, rows, *_ in runs for step in range(start, start + rows)]
    if len(found) != len(listed):
        return f"it has {len(found):,} rows, and its index entry lists {len(listed):,}"
    return "" if found == listed else "its rows are not those that its index entry lists"
