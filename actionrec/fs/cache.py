"""Blocks of S3 objects on this machine's disk, shared by its processes and bounded in size."""

import fcntl
import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from actionrec.errors import ActionrecError
from actionrec.fs import s3

BLOCK_BYTES = 1 << 20
"""About one short clip, so that a clip costs a request or two and any later view of it costs none."""
DEFAULT_GB = 20
_KEPT_SHARE = 0.9


def cache_folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("ACTIONREC_CACHE") or f"{home}/actionrec", "blocks")


def limit_bytes() -> int:
    text = os.environ.get("ACTIONREC_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise ActionrecError(f"ACTIONREC_CACHE_GB is {text!r}. Expected a number of gigabytes, such as 20.")


class CachedObject:
    def __init__(self, uri: str) -> None:
        self._object = s3.Object(uri)
        self.size = self._object.size
        # A shard that was cleaned away and made again has the same name, so the ETag is part of the key.
        key = hashlib.sha256(f"{uri} {self.size} ".encode() + self._object.etag).hexdigest()[:32]
        self._prefix = f"{cache_folder()}/{key}-"

    def has(self, block: int) -> bool:
        return os.access(f"{self._prefix}{block}", os.R_OK)

    def fetch(self, block: int) -> bytes:
        data = self._object.read_at(block * BLOCK_BYTES, BLOCK_BYTES)
        with suppress(OSError):  # a full or read-only disk only makes reading slower
            _keep(Path(f"{self._prefix}{block}"), data)
        return data

    def read_at(self, start: int, count: int) -> bytes:
        parts, stop = [], start + count
        for block in blocks_of(start, count):
            origin = block * BLOCK_BYTES
            parts.append(self._part(block, max(start - origin, 0), min(stop - origin, BLOCK_BYTES)))
        return b"".join(parts)

    def forget(self) -> None:
        for block in blocks_of(0, self.size):
            with suppress(OSError):
                os.remove(f"{self._prefix}{block}")

    def _part(self, block: int, start: int, stop: int) -> bytes:
        try:
            file = os.open(f"{self._prefix}{block}", os.O_RDONLY)
        except OSError:
            data = b""
        else:
            data = os.pread(file, stop - start, start)
            os.close(file)
        return data if len(data) == stop - start else self.fetch(block)[start:stop]


def blocks_of(start: int, count: int) -> range:
    return range(start // BLOCK_BYTES, math.ceil((start + count) / BLOCK_BYTES))


def _keep(path: Path, data: bytes) -> None:
    folder = path.parent
    with _ledger(folder) as ledger:
        used = int.from_bytes(os.pread(ledger, 8, 0))
        limit = min(limit_bytes(), (used + shutil.disk_usage(folder).free) // 2)
        if len(data) > limit:
            return
        if used + len(data) > limit:
            used = _trim(folder, int(limit * _KEPT_SHARE) - len(data))
        # Counted first, so that a process killed here leaves the count too high and never too low.
        os.pwrite(ledger, (used + len(data)).to_bytes(8), 0)
        draft = folder / ".draft"
        draft.write_bytes(data)
        draft.replace(path)


@contextmanager
def _ledger(folder: Path) -> Iterator[int]:
    """The locked file that counts the cache's bytes."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    ledger = os.open(folder / ".used", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        yield ledger
    finally:
        fcntl.flock(ledger, fcntl.LOCK_UN)  # closing is not enough if a process was forked meanwhile
        os.close(ledger)


def _trim(folder: Path, room: int) -> int:
    """Remove the oldest blocks until the rest fit. Returns their size."""
    blocks = [(entry.stat(), entry.path) for entry in os.scandir(folder) if not entry.name.startswith(".")]
    used = sum(facts.st_size for facts, _ in blocks)
    for facts, path in sorted(blocks, key=lambda block: block[0].st_mtime_ns):
        if used <= room:
            break
        os.remove(path)
        used -= facts.st_size
    return used
