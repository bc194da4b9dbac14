"""RU-LSTM's published features: an LMDB for each modality. A source there is `<root>/<video>.lmdb`."""

import functools
import itertools
import os
import posixpath
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from actionrec.errors import ActionrecError, BadSource, import_extra
from actionrec.extract import watchdog
from actionrec.extract.sources.base import Source
from actionrec.fs import files

_ROWS_HASHED = 16


class LmdbVideo(Source):
    kind, plural, suffix = "lmdb", "LMDB features", ".lmdb"
    suggested_recipe = "anticipation-epic55"
    is_file = has_end = False

    @classmethod
    def find(cls, path: str) -> Self:
        if databases := _databases(path):
            return cls.of(path, databases)
        raise BadSource("there are no LMDBs in its folder")

    @property
    def location(self) -> str:
        return posixpath.dirname(self.path)

    def has_changed(self) -> bool:
        return False

    def _hashed_blocks(self) -> Iterator[bytes]:
        """The databases run to tens of GB, so a video's name and first rows stand for its content."""
        yield os.fsencode(posixpath.basename(self.path))
        for each in _databases(self.path):
            yield b"%d " % each.size
            with watchdog.paused(), _transaction(posixpath.dirname(each.uri)).cursor() as cursor:
                if cursor.set_range(self._prefix.encode()):
                    yield from itertools.islice(cursor.iternext(keys=False), _ROWS_HASHED)

    def row(self, modality: str, step: int) -> np.ndarray:
        key = f"{self._prefix}{step:010d}.jpg"
        with watchdog.paused():
            value = _transaction(files.join(self.location, modality)).get(key.encode())
        if value is None:
            raise BadSource(f"the {modality} LMDB has no {key}")
        return np.frombuffer(value, np.float32)

    @property
    def _prefix(self) -> str:
        return f"{posixpath.basename(self.path).removesuffix('.lmdb')}_frame_"


def _databases(path: str) -> list[files.File]:
    return [file for file in files.list_files(posixpath.dirname(path)) if file.uri.endswith("/data.mdb")]


@functools.cache
def _transaction(folder: str) -> Any:
    if files.is_remote(folder) or not files.stat(f"{folder}/data.mdb"):
        raise ActionrecError(
            f"There is no local LMDB at {folder}. Put it there, or leave this modality out of model.inputs."
        )
    return _open(os.path.realpath(folder))


@functools.cache
def _open(folder: str) -> Any:
    """One read transaction serves every lookup. LMDB also forbids opening a database twice."""
    return import_extra("lmdb", extra="lmdb").open(folder, readonly=True, lock=False).begin()
