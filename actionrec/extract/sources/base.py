"""What a source is: one input, with the code that recognises it again and opens it."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import BinaryIO, ClassVar, Self, cast

from actionrec.errors import ActionrecError, BadSource
from actionrec.extract import watchdog
from actionrec.fs import files
from actionrec.fs.ranged import RangedFile
from actionrec.media.gaps import Gaps
from actionrec.media.video.frame import Frame
from actionrec.media.video.info import VideoInfo
from actionrec.recipe.loading import DEFAULT_RECIPE
from actionrec.store.file_index import FileFacts

_HASHED_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Source:
    """As it stands, a single file with no clock and no pictures. Each kind overrides what differs."""

    kind: ClassVar[str]
    """Its name in an extractor's `reads`."""
    plural: ClassVar[str]
    """What messages call such sources."""
    suggested_recipe: ClassVar[str] = DEFAULT_RECIPE
    suffix: ClassVar[str | None] = None
    is_file: ClassVar[bool] = True
    """Whether its content is one file's bytes, which can be fetched whole or sent to a server."""
    has_clock: ClassVar[bool] = False
    """Whether it carries its own times, so that the rate of a model's training data does not apply."""
    has_frames: ClassVar[bool] = False
    has_end: ClassVar[bool] = True

    path: str
    parts: int = 1
    """How many files it is made of."""
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    fps: float | None = None
    """The rate that was given for it, which wins over its own."""
    probed: VideoInfo | None = None
    """What is known of its pictures, once it is `examined`."""
    skipped_seconds: float = 0.0
    """Its pictures are read as if they began this far in."""
    data: bytes | None = field(default=None, repr=False)
    """The content, for a source that arrived as bytes or was fetched ahead. Its path is then only a name."""

    @classmethod
    def find(cls, path: str) -> Self:
        """The source at `path` as it is now. Raises BadSource if there is none."""
        if file := files.stat(path):
            return cls.of(path, [file])
        raise BadSource("there is no such file")

    @classmethod
    def of(cls, path: str, parts: list[files.File]) -> Self:
        modified_ns = max((each.modified_ns for each in parts), default=0)
        changed_ns = max((each.changed_ns for each in parts), default=0)
        return cls(path, len(parts), sum(each.size for each in parts), modified_ns, changed_ns)

    @property
    def stamp(self) -> str:
        """Changes whenever the file does."""
        return f"{self.parts}:{self.size}:{self.modified_ns}:{self.changed_ns}"

    @property
    def location(self) -> str:
        """The file or folder that a worker must be able to reach."""
        return self.path

    def at_rate(self, fps: float | None) -> Self:
        return replace(self, fps=fps)

    def examined(self, *, thorough: bool = False) -> Self:
        """With `probed` filled in, if it has pictures. `thorough` decodes them all, to find any damage."""
        return self

    def knowing(self, facts: FileFacts) -> Self:
        """As `examined`, from what the store remembers."""
        return replace(self, probed=VideoInfo.from_json(facts.probed)) if facts.probed else self

    @property
    def gaps(self) -> Gaps:
        return ()

    @property
    def frame_seconds(self) -> float:
        """How long one of its pictures usually lasts."""
        return 0.0

    def has_changed(self) -> bool:
        """Whether the file is no longer the one that was found."""
        try:
            now = self._found_again()
        except BadSource:
            return True
        # Not `changed_ns`, which a backup or a file browser may touch at any time.
        return (now.parts, now.size, now.modified_ns) != (self.parts, self.size, self.modified_ns)

    def _found_again(self) -> Self:
        return self.find(self.path)

    def content_hash(self) -> str:
        digest = hashlib.sha256()
        for block in self._hashed_blocks():
            digest.update(block)
        return digest.hexdigest()[:32]

    def _hashed_blocks(self) -> Iterator[bytes]:
        with self.open() as file:
            while block := file.read(_HASHED_BYTES):
                yield block

    def mark(self) -> str:
        """What its rows depend on besides its content and rate. It is part of its name in the store.

        It is empty for a file that is read as 0.1.0 read it, whose stored rows thus stay in use.
        """
        return ""

    def seconds(self) -> float | None:
        """The duration, or None if only an extractor can tell. Raises BadSource for an unusable source."""
        return None

    def frames(self, *, start_seconds: float = 0.0, decoder: str = "pyav") -> Iterator[Frame]:
        """Its pictures, beginning with the one on screen at `start_seconds`. Opened on the first one."""
        yield from ()

    def read(self) -> bytes:
        return self.data if self.data is not None else read_file(self.path)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A file during whose reads a slow disk or network is not mistaken for a hanging decoder."""
        if self.data is not None:
            yield io.BytesIO(self.data)
            return
        with watchdog.paused():
            file = files.open_file(self.path)
        with file:
            read_at = watchdog.paused()(lambda start, count: file.read_at(count, start))
            yield cast(BinaryIO, RangedFile(file.size(), read_at))


def read_file(uri: str) -> bytes:
    with watchdog.paused():
        return files.read_bytes(uri)


def changed(path: str) -> ActionrecError:
    return ActionrecError(f"{path} changed while it was being read. Run the command again.")
