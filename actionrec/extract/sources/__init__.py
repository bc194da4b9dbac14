"""The kinds of input, one to a file, and finding which kind a path is."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from actionrec.datasets.pose_files import POSE_SUFFIXES
from actionrec.errors import BadSource
from actionrec.extract.limits import why_rate_is_refused, why_too_long, why_too_slow
from actionrec.extract.sources.arrays import ArrayFile, PoseFile, SkeletonFile
from actionrec.extract.sources.base import Source
from actionrec.extract.sources.images import FrameFolder
from actionrec.extract.sources.lmdb import LmdbVideo
from actionrec.extract.sources.video import VideoFile
from actionrec.fs import files
from actionrec.media.pose_files import starts_pose_file
from actionrec.media.skeletons import starts_array_file
from actionrec.recipe.inputs import Extraction

SOURCES: dict[str, type[Source]] = {
    each.kind: each for each in (VideoFile, FrameFolder, SkeletonFile, ArrayFile, PoseFile, LmdbVideo)
}
_BY_SUFFIX = {each.suffix: each for each in SOURCES.values() if each.suffix}
# A pickle counts as an array so that its refusal says what to save instead.
_BY_SUFFIX |= dict.fromkeys((".npz", ".pkl", ".pickle"), ArrayFile) | dict.fromkeys(POSE_SUFFIXES, PoseFile)
# One listing of a folder is cheaper than this many requests about its files.
_WORTH_LISTING = 8
# A file on S3 up to this size is fetched whole and ahead of its turn. A larger one is read by ranges.
_SMALL_BYTES = 8 << 20
_FETCHED_AHEAD = 8


def find_source(path: str) -> Source:
    """The source at `path` as it is now. Raises BadSource if there is none."""
    kind = _named_kind(path)
    try:
        return kind.find(path)
    except BadSource:
        if kind.is_file and files.is_folder(path):
            return FrameFolder.find(path)
        raise


def source_from_bytes(data: bytes, *, reads: Collection[str]) -> Source:
    """Bytes have no suffix. Unless their start tells, they are the first kind that the extractor `reads`."""
    if starts_pose_file(data[:32]):
        return PoseFile("<bytes>", data=data)
    others = (SOURCES[kind] for kind in reads if kind != ArrayFile.kind and SOURCES[kind].is_file)
    kind = ArrayFile if starts_array_file(data) else next(others, VideoFile)
    return kind("<bytes>", data=data)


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
                found[path] = _named_kind(path).of(path, [file]) if file else find_source(path)
            except BadSource as error:
                missing[path] = str(error)

    with ThreadPoolExecutor(files.S3_REQUESTS) as pool:
        list(pool.map(look_in, by_folder))
    return found, missing


def fetched_ahead(sources: Iterable[Source]) -> Iterator[Source]:
    """The same sources, the small ones on S3 with their bytes, so that a decoder does not wait for them."""
    with ThreadPoolExecutor(_FETCHED_AHEAD) as pool:
        waiting: deque[Source | Future[Source]] = deque()

        def oldest() -> Source:
            found = waiting.popleft()
            return found.result() if isinstance(found, Future) else found

        for source in sources:
            small = files.is_remote(source.path) and source.size <= _SMALL_BYTES
            waiting.append(pool.submit(_with_data, source) if small and source.is_file else source)
            if len(waiting) > _FETCHED_AHEAD:
                yield oldest()
        while waiting:
            yield oldest()


def _with_data(source: Source) -> Source:
    """A file that has changed or gone is left for its reader to report."""
    with suppress(FileNotFoundError, PermissionError):
        data = files.read_bytes(source.path)
        if not source.has_changed():
            return replace(source, data=data)
    return source


def why_unreadable(source: Source, settings: Extraction) -> str | None:
    if source.kind in settings.reads:
        return None
    wanted = " or ".join(SOURCES[kind].plural for kind in settings.reads)
    return f"the recipe reads {wanted}, not {source.plural}"


def why_past_limits(source: Source, settings: Extraction) -> str | None:
    """Judges a source at the rate that it was given. One with pictures should have been examined."""
    fps = source.fps
    slow = fps and (why_rate_is_refused(fps) or why_too_slow(fps, table_fps=settings.fps))
    return slow or (why_too_long(source.seconds() or 0) if fps or source.has_frames else None)


def _named_kind(path: str) -> type[Source]:
    return _BY_SUFFIX.get(posixpath.splitext(path)[1].lower(), VideoFile)
