"""The bytes of a video, as FFmpeg is allowed to see them."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import BinaryIO

from av import FFmpegError

from actionrec.errors import Damaged

PathOrStream = str | BinaryIO

# On S3 each read is a request, and demuxers ask for a few kilobytes at a time.
_BLOCK_BYTES = 1 << 20
_BLOCKS_KEPT = 4


class SourceBytes:
    """A nameless, cached view of a file that keeps read faults to itself.

    With no name, only the content decides the format. FFmpeg would take a failed read for damage or
    for the end of the file, so the fault is kept for `raise_fault`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.size = file.seek(0, io.SEEK_END)
        self._position = 0
        self._fault: Exception | None = None
        self._block = lru_cache(_BLOCKS_KEPT)(partial(_read_block, file, self.size))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, count: int = -1) -> bytes:
        data = self.read_at(self._position, self.size if count < 0 else count)
        self._position += len(data)
        return data

    def read_at(self, position: int, count: int) -> bytes:
        """Read without disturbing a demuxer that shares the file."""
        data, count = b"", min(count, self.size - position)
        while len(data) < count and not self._fault:
            number, offset = divmod(position + len(data), _BLOCK_BYTES)
            try:
                data += self._block(number)[offset : offset + count - len(data)]
            except Exception as fault:
                self._fault = fault
        return data

    def raise_fault(self) -> None:
        if self._fault:
            raise self._fault from None


def _read_block(file: BinaryIO, size: int, number: int) -> bytes:
    start, block = number * _BLOCK_BYTES, b""
    file.seek(start)
    while missing := min(_BLOCK_BYTES, size - start) - len(block):
        if not (part := file.read(missing)):
            raise OSError(f"Reading stopped at byte {start + len(block)} of {size}.")
        block += part
    return block


@contextmanager
def open_bytes(source: PathOrStream) -> Iterator[SourceBytes]:
    """Blame errors inside the block on the content, unless a read failed. A file object stays open."""
    with ExitStack() as stack:
        data = SourceBytes(stack.enter_context(open(source, "rb", 0)) if isinstance(source, str) else source)
        try:
            yield data
        except FFmpegError as error:
            raise Damaged(f"The video is damaged ({error.strerror}). Copy or export it again.") from error
        finally:
            data.raise_fault()
