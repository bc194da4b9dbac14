"""A file object over anything that can read a range of bytes."""

import io
from collections.abc import Callable


class RangedFile(io.RawIOBase):
    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        """`read_at` takes a start and a count, both within the file."""
        self._size, self._read_at, self._position = size, read_at, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, count: int | None = -1) -> bytes:
        left = self._size - self._position
        count = left if count is None or count < 0 else min(count, left)
        data = self._read_at(self._position, count) if count > 0 else b""
        self._position += len(data)
        return data
