"""An input file, of any kind: finding it, recognising it again and opening it."""

import functools
import hashlib
import io
import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import BinaryIO, cast

from actionrec.errors import ActionrecError, BadSource
from actionrec.extract import watchdog
from actionrec.extract.lmdb_features import first_rows
from actionrec.fs import files
from actionrec.fs.ranged import RangedFile
from actionrec.media.video.decode import decode_video, probe_video
from actionrec.media.video.frame import Frame
from actionrec.media.video.images import decode_images, frame_order
from actionrec.recipe.inputs import Extract, SourceKind

IMAGES_FPS = 25.0
"""The rate of a folder of frames for which DATA gives none."""
KIND_NAMES: dict[SourceKind, str] = {
    "video": "videos",
    "images": "folders of frames",
    "skeleton": ".skeleton files",
    "array": ".npy files",
    "lmdb": "LMDB features",
}
_BY_SUFFIX: dict[str, SourceKind] = {".skeleton": "skeleton", ".npy": "array", ".lmdb": "lmdb"}
# One listing of a folder is cheaper than this many requests about its files.
_WORTH_LISTING = 8
# A file on S3 up to this size is fetched whole and ahead of its turn. A larger one is read by ranges.
_SMALL_BYTES = 8 << 20
_FETCHED_AHEAD = 8
_HASHED_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Source:
    path: str
    kind: SourceKind
    parts: int = 1
    """How many files it is made of."""
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    fps: float | None = None
    """The rate of a source that carries no clock."""
    probed_seconds: float | None = None
    """A video's duration, if it is known already."""
    data: bytes | None = field(default=None, repr=False)
    """The content, for a source that arrived as bytes or was fetched ahead. Its path is then only a name."""

    @property
    def stamp(self) -> str:
        """Changes whenever the file does."""
        return f"{self.parts}:{self.size}:{self.modified_ns}:{self.changed_ns}"

    @property
    def images_seconds(self) -> float | None:
        return self.parts / (self.fps or IMAGES_FPS) if self.kind == "images" else None

    def read(self) -> bytes:
        return self.data if self.data is not None else _read(self.path)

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

    def frames(self, *, start_seconds: float = 0.0, decoder: str = "pyav") -> Iterator[Frame]:
        if self.kind == "images":
            readers = [functools.partial(_read_frame, file) for file in _frames_of(self.path, self.stamp)]
            yield from decode_images(readers, fps=self.fps or IMAGES_FPS, start_seconds=start_seconds)
            return
        with self.open() as file:
            yield from decode_video(
                file, start_seconds=start_seconds, decoder=decoder, probed_seconds=self.probed_seconds
            )

    def seconds(self) -> float | None:
        """The duration of a video or a folder of frames. Raises BadSource for a broken video."""
        if self.kind != "video":
            return self.images_seconds
        with self.open() as file:
            return probe_video(file).duration_seconds

    def content_hash(self) -> str:
        digest = hashlib.sha256()
        if self.kind == "lmdb":
            # The databases run to tens of GB, so a video's name and first rows stand for its content.
            digest.update(os.fsencode(posixpath.basename(self.path)))
            for each in _databases(self.path):
                digest.update(b"%d " % each.size + first_rows(self.path, posixpath.dirname(each.uri)))
        elif self.kind == "images":
            uris = [file.uri for file in _images(self.path)]
            for start in range(0, len(uris), files.S3_REQUESTS):
                with watchdog.paused():
                    digest.update(b"".join(files.read_many(uris[start : start + files.S3_REQUESTS])))
        else:
            with self.open() as file:
                while block := file.read(_HASHED_BYTES):
                    digest.update(block)
        return digest.hexdigest()[:32]


def find_source(path: str) -> Source:
    """The source at `path` as it is now. Raises BadSource if there is none."""
    if _kind(path) == "lmdb":
        kind, parts = _kind(path), _databases(path)
    elif file := files.stat(path):
        kind, parts = _kind(path), [file]
    elif files.is_folder(path):
        kind, parts = "images", _images(path)
    else:
        raise BadSource("there is no such file")
    if not parts:
        lacking = "numbered images in this" if kind == "images" else "LMDBs in its"
        raise BadSource(f"there are no {lacking} folder")
    return _source(path, kind, parts)


def find_sources(paths: Iterable[str]) -> tuple[dict[str, Source], dict[str, str]]:
    """Look up many paths in few requests. Returns those found, and the reason for each of the rest."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[posixpath.dirname(path)].append(path)
    found: dict[str, Source] = {}
    missing: dict[str, str] = {}

    def look_in(folder: str) -> None:
        many = len(by_folder[folder]) >= _WORTH_LISTING
        listed = {file.uri: file for file in files.list_files(folder, recursive=False)} if many else {}
        for path in by_folder[folder]:
            try:
                file = listed.get(path)
                found[path] = _source(path, _kind(path), [file]) if file else find_source(path)
            except BadSource as error:
                missing[path] = str(error)

    with ThreadPoolExecutor(files.S3_REQUESTS) as pool:
        list(pool.map(look_in, by_folder))
    return found, missing


def has_changed(source: Source) -> bool:
    """Whether the file is no longer the one that was found."""
    if source.kind == "lmdb":
        return False
    try:
        if source.kind == "images":
            now = _source(source.path, source.kind, _frames_of(source.path, source.stamp))
        else:
            now = find_source(source.path)
    except BadSource:
        return True
    # Not `changed_ns`, which a backup or a file browser may touch at any time.
    return (now.parts, now.size, now.modified_ns) != (source.parts, source.size, source.modified_ns)


def changed(path: str) -> ActionrecError:
    return ActionrecError(f"{path} changed while it was being read. Run the command again.")


def fetched_ahead(sources: Iterable[Source]) -> Iterator[Source]:
    """The same sources, the small ones on S3 with their bytes, so that a decoder does not wait for them."""
    with ThreadPoolExecutor(_FETCHED_AHEAD) as pool:
        waiting: deque[Source | Future[Source]] = deque()

        def oldest() -> Source:
            found = waiting.popleft()
            return found.result() if isinstance(found, Future) else found

        for source in sources:
            small = files.is_remote(source.path) and source.size <= _SMALL_BYTES
            single = source.kind not in ("images", "lmdb")
            waiting.append(pool.submit(_with_data, source) if small and single else source)
            if len(waiting) > _FETCHED_AHEAD:
                yield oldest()
        while waiting:
            yield oldest()


def _with_data(source: Source) -> Source:
    """A file that has changed or gone is left for its reader to report."""
    with suppress(FileNotFoundError, PermissionError):
        data = files.read_bytes(source.path)
        if not has_changed(source):
            return replace(source, data=data)
    return source


def why_unreadable(source: Source, settings: Extract) -> str | None:
    if source.kind in settings.reads:
        return None
    wanted = " or ".join(KIND_NAMES[kind] for kind in settings.reads)
    return f"the recipe reads {wanted}, not {KIND_NAMES[source.kind]}"


def _kind(path: str) -> SourceKind:
    return _BY_SUFFIX.get(posixpath.splitext(path)[1].lower(), "video")


def _source(path: str, kind: SourceKind, parts: list[files.File]) -> Source:
    modified_ns = max((each.modified_ns for each in parts), default=0)
    changed_ns = max((each.changed_ns for each in parts), default=0)
    return Source(path, kind, len(parts), sum(each.size for each in parts), modified_ns, changed_ns)


def _images(folder: str) -> list[files.File]:
    with watchdog.paused():
        named = {posixpath.basename(file.uri): file for file in files.list_files(folder, recursive=False)}
    return [named[name] for name in frame_order(list(named))]


@functools.lru_cache(1)
def _frames_of(folder: str, stamp: str) -> list[files.File]:
    """One listing serves all the pieces of a long folder."""
    return _images(folder)


def _read_frame(file: files.File) -> bytes:
    data = _read(file.uri)
    if len(data) != file.size:
        raise changed(file.uri)
    return data


def _databases(path: str) -> list[files.File]:
    return [file for file in files.list_files(posixpath.dirname(path)) if file.uri.endswith("/data.mdb")]


def _read(uri: str) -> bytes:
    with watchdog.paused():
        return files.read_bytes(uri)
