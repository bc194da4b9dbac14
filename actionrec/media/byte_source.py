"""The bytes of a video, as FFmpeg is allowed to see them."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from av import FFmpegError

from actionrec.errors import BadSource

Source = str | BinaryIO

# On S3 each read is a request, and demuxers ask for a few kilobytes at a time.
_BUFFER_BYTES = 1 << 20


class _Shield(io.RawIOBase):
    """A nameless view of a file that keeps read faults to itself.

    With no name, only the content decides the format. FFmpeg would take a failed read for damage or
    for the end of the file, so the fault is kept for `SourceBytes.raise_fault`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.fault: Exception | None = None
        self.size = file.seek(0, io.SEEK_END)
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        wanted = min(len(buffer), self.size - self.position)
        if wanted <= 0 or self.fault:
            return 0
        try:
            self.file.seek(self.position)
            if not (data := self.file.read(wanted)):
                raise OSError(f"Reading stopped at byte {self.position} of {self.size}.")
        except Exception as fault:
            self.fault = fault
            return 0
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class SourceBytes(io.BufferedReader):
    def __init__(self, file: BinaryIO) -> None:
        self._shield = _Shield(file)
        self.size = self._shield.size
        super().__init__(self._shield, _BUFFER_BYTES)

    def read_at(self, position: int, count: int) -> bytes:
        """Read without disturbing a demuxer that shares the file."""
        before = self.tell()
        self.seek(position)
        data = self.read(count)
        self.seek(before)
        return data

    def raise_fault(self) -> None:
        if self._shield.fault:
            raise self._shield.fault from None


@contextmanager
def open_bytes(source: Source) -> Iterator[SourceBytes]:
    """Blame errors inside the block on the content, unless a read failed. A file object stays open."""
    with ExitStack() as stack:
        data = SourceBytes(stack.enter_context(open(source, "rb", 0)) if isinstance(source, str) else source)
        try:
            yield data
        except FFmpegError as error:
            raise BadSource(f"The video is damaged ({error.strerror}). Copy or export it again.") from error
        finally:
            data.raise_fault()
