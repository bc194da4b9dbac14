"""A folder of numbered frames."""

import functools
import io
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from av import VideoFrame

from actionrec.errors import BadSource, Damaged
from actionrec.extract import watchdog
from actionrec.extract.sources.base import changed, read_file
from actionrec.extract.sources.pictures import PictureSource
from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.media.video.decode import outside_gaps
from actionrec.media.video.frame import Frame
from actionrec.media.video.images import TIFF_SUFFIXES, Images, Picture, frame_order, image_file, tiff_pages
from actionrec.media.video.info import DEFAULT_FPS, VideoInfo


class FrameFolder(PictureSource):
    kind, plural = "images", "folders of frames"
    is_file = False

    @classmethod
    def find(cls, path: str) -> Self:
        if images := _images(path):
            return cls.of(path, images)
        raise BadSource("there are no numbered images in this folder")

    def _found_again(self) -> Self:
        return self.of(self.path, _frames_of(self.path, self.stamp))

    def _hashed_blocks(self) -> Iterator[bytes]:
        uris = [file.uri for file in _images(self.path)]
        for start in range(0, len(uris), files.S3_REQUESTS):
            with watchdog.paused():
                yield from files.read_many(uris[start : start + files.S3_REQUESTS])

    @property
    def scale(self) -> float:
        return self.info.fps / (self.fps or self.info.fps)

    def mark(self) -> str:
        """The content's hash leaves out the names, which time the frames."""
        series, mark = _series_of(self.path, self.stamp), super().mark()
        if series.fps == DEFAULT_FPS and list(series.places) == list(range(self.parts)):
            return mark
        return fingerprint([mark, series.fps, list(series.places)])[:12]

    def probe(self, *, thorough: bool) -> VideoInfo:
        return _series_of(self.path, self.stamp).probe(thorough=thorough, progress=watchdog.beat)

    def decode(self, info: VideoInfo, *, start_seconds: float, decoder: str) -> Iterator[Frame]:
        series, scale = _series_of(self.path, self.stamp), self.scale
        frames = series.frames(info, fps=self.fps or info.fps, start_seconds=start_seconds)
        gaps = [gap.moved(scale=scale) for gap in info.gaps]
        yield from outside_gaps(frames, gaps, stop_seconds=info.duration_seconds * scale)


def _images(folder: str) -> list[files.File]:
    with watchdog.paused():
        named = {posixpath.basename(file.uri): file for file in files.list_files(folder, recursive=False)}
    return [named[name] for name in frame_order(list(named))]


@functools.lru_cache(1)
def _frames_of(folder: str, stamp: str) -> list[files.File]:
    """One listing serves all the pieces of a long folder."""
    return _images(folder)


@functools.lru_cache(1)
def _series_of(folder: str, stamp: str) -> Images:
    """If the first file is a multi-page TIFF, the files are parts of one stack."""
    listed = _frames_of(folder, stamp)
    names = [posixpath.basename(file.uri) for file in listed]
    if names and all(name.lower().endswith(TIFF_SUFFIXES) for name in names):
        with suppress(Damaged):
            if len(_pages(listed[0])) > 1:
                places = [(file, page) for file in listed for page in range(len(_pages(file)))]
                return Images([functools.partial(_page, *each) for each in places], range(len(places)))
    readers = (functools.partial(_read_frame, file) for file in listed)
    return Images.named(names, list(map(image_file, readers, names)))


@functools.lru_cache(1)
def _pages(file: files.File) -> list[Picture]:
    return tiff_pages(io.BytesIO(_read_frame(file)), posixpath.basename(file.uri))


def _page(file: files.File, page: int) -> VideoFrame:
    return _pages(file)[page]()


def _read_frame(file: files.File) -> bytes:
    data = read_file(file.uri)
    if len(data) != file.size:
        raise changed(file.uri)
    return data
