"""A folder of numbered frames."""

import functools
import posixpath
from collections.abc import Iterator
from typing import Self

from actionrec.errors import BadSource
from actionrec.extract import watchdog
from actionrec.extract.sources.base import Source, changed, read_file
from actionrec.fs import files
from actionrec.media.video.frame import Frame
from actionrec.media.video.images import decode_images, frame_order

IMAGES_FPS = 25.0
"""The rate of a folder of frames for which DATA gives none."""


class FrameFolder(Source):
    kind, plural = "images", "folders of frames"
    is_file, has_frames = False, True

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

    def seconds(self) -> float:
        return self.parts / (self.fps or IMAGES_FPS)

    def frames(self, *, start_seconds: float = 0.0, decoder: str = "pyav") -> Iterator[Frame]:
        readers = [functools.partial(_read_frame, file) for file in _frames_of(self.path, self.stamp)]
        yield from decode_images(readers, fps=self.fps or IMAGES_FPS, start_seconds=start_seconds)


def _images(folder: str) -> list[files.File]:
    with watchdog.paused():
        named = {posixpath.basename(file.uri): file for file in files.list_files(folder, recursive=False)}
    return [named[name] for name in frame_order(list(named))]


@functools.lru_cache(1)
def _frames_of(folder: str, stamp: str) -> list[files.File]:
    """One listing serves all the pieces of a long folder."""
    return _images(folder)


def _read_frame(file: files.File) -> bytes:
    data = read_file(file.uri)
    if len(data) != file.size:
        raise changed(file.uri)
    return data
