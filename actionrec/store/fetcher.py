"""Fetches parts of shards on S3 into the cache, many at once and before they are read."""

import functools
import os
import threading
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache

from actionrec.fs.cache import CachedObject, blocks_of
from actionrec.fs.files import S3_REQUESTS
from actionrec.fs.ranged import RangedFile
from actionrec.fs.s3 import StorageError

DATA_COLUMN = 3
KNOWN_SHARDS = 1 << 16
_FOOTER_READ_BYTES = 1 << 16  # what Arrow reads of a file's end to find its footer

_Key = tuple[str, int | None]
"""A shard, and a block of it or None for its footer."""


class RemoteShard:
    def __init__(self, uri: str) -> None:
        self.object = CachedObject(uri)
        try:
            footer = pq.read_metadata(self.open())
        except StorageError:
            raise
        except (OSError, pa.ArrowInvalid):
            self.object.forget()  # the damage may be in our copy, where it would outlast any repair
            raise
        chunks = (footer.row_group(group).column(DATA_COLUMN) for group in range(footer.num_row_groups))
        extents = [(each.data_page_offset, each.total_compressed_size) for each in chunks]
        self._starts, self._sizes = (array("q", column) for column in zip(*extents, strict=True))
        tail = min(max(footer.serialized_size + 8, _FOOTER_READ_BYTES), self.object.size)
        self._footer_blocks = blocks_of(self.object.size - tail, tail)

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(RangedFile(self.object.size, self.object.read_at), "r")

    def absent(self, groups: Iterable[int]) -> list[int]:
        """The blocks that the cache lacks, of these row groups and of the footer that leads to them."""
        needed = {block for each in groups for block in blocks_of(self._starts[each], self._sizes[each])}
        return [block for block in needed.union(self._footer_blocks) if not self.object.has(block)]


class Fetcher:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(S3_REQUESTS)
        self._lock = threading.RLock()
        self._pending: dict[_Key, Future[Any]] = {}
        self._shards: LRUCache[str, RemoteShard] = LRUCache(KNOWN_SHARDS)

    def shard(self, uri: str) -> RemoteShard:
        found = self._find(uri)
        return found.result() if isinstance(found, Future) else found

    def expect(self, uri: str, groups: list[int]) -> None:
        """Start fetching these row groups. A failure is left for whoever reads them."""
        found = self._find(uri)
        if isinstance(found, Future):
            found.add_done_callback(lambda done: done.exception() or self._fetch(uri, done.result(), groups))
        else:
            self._fetch(uri, found, groups)

    def have(self, uri: str, groups: list[int]) -> None:
        """Wait until these row groups have been fetched."""
        # For all of them, or a retry after one's failure could share another's, which is about to fail too.
        for future in wait(self._fetch(uri, self.shard(uri), groups)).done:
            future.result()

    def forget(self, uri: str) -> None:
        with self._lock:
            if shard := self._shards.pop(uri, None):
                shard.object.forget()

    def settle(self) -> None:
        while pending := list(self._pending.values()):
            wait(pending)

    def _find(self, uri: str) -> RemoteShard | Future[RemoteShard]:
        with self._lock:
            return self._shards.get(uri) or self._once((uri, None), functools.partial(self._open, uri))

    def _open(self, uri: str) -> RemoteShard:
        shard = RemoteShard(uri)
        with self._lock:
            self._shards[uri] = shard
        return shard

    def _fetch(self, uri: str, shard: RemoteShard, groups: list[int]) -> list[Future[Any]]:
        fetch = shard.object.fetch
        return [self._once((uri, block), functools.partial(fetch, block)) for block in shard.absent(groups)]

    def _once(self, key: _Key, work: Callable[[], Any]) -> Future[Any]:
        """Readers who want the same thing at the same time share one request."""
        with self._lock:
            future = self._pending.get(key)
            if future is None or future.done():  # an earlier failure is no answer to a new request
                future = self._pending[key] = self._pool.submit(work)
                future.add_done_callback(functools.partial(self._finish, key))
            return future

    def _finish(self, key: _Key, future: Future[Any]) -> None:
        with self._lock:
            if self._pending.get(key) is future:
                del self._pending[key]


@functools.cache
def fetcher() -> Fetcher:
    return Fetcher()


# A loader process must inherit neither a request in flight, with its locks, nor the connections.
os.register_at_fork(before=lambda: fetcher().settle(), after_in_child=fetcher.cache_clear)
