"""RU-LSTM's published features: an LMDB for each modality. A source there is `<root>/<video>.lmdb`."""

import functools
import itertools
import os
import posixpath
from typing import Any

import numpy as np

from actionrec.errors import ActionrecError, BadSource, import_extra
from actionrec.extract import watchdog
from actionrec.fs import files

_ROWS_HASHED = 16


def read_row(path: str, modality: str, step: int) -> np.ndarray:
    key = f"{_prefix(path)}{step:010d}.jpg"
    with watchdog.paused():
        value = _transaction(files.join(posixpath.dirname(path), modality)).get(key.encode())
    if value is None:
        raise BadSource(f"the {modality} LMDB has no {key}")
    return np.frombuffer(value, np.float32)


def first_rows(path: str, folder: str) -> bytes:
    with watchdog.paused(), _transaction(folder).cursor() as cursor:
        found = cursor.set_range(_prefix(path).encode())
        return b"".join(itertools.islice(cursor.iternext(keys=False), _ROWS_HASHED)) if found else b""


def _prefix(path: str) -> str:
    return f"{posixpath.basename(path).removesuffix('.lmdb')}_frame_"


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
