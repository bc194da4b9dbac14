"""Files by URI: an absolute local path or `s3://bucket/key`."""

import errno
import io
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from pyarrow import fs

from actionrec.errors import ActionrecError
from actionrec.fs import s3
from actionrec.fs.ranged import RangedFile

S3 = s3.SCHEME
S3_REQUESTS = 16  # in flight at once, per process
_OTHER_URL = re.compile(r"[A-Za-z][A-Za-z0-9]+://|s3:/")  # pathlib makes s3:/ of s3://


class File(NamedTuple):
    uri: str
    size: int
    modified_ns: int
    changed_ns: int = 0
    """When a local file was last written or renamed. Unlike `modified_ns`, unpacking cannot set it back."""


def is_remote(uri: str) -> bool:
    return uri.startswith(S3)


def absolute(path: str | os.PathLike[str]) -> str:
    """The one spelling of a location that the other functions here take."""
    text = os.fspath(path)
    if is_remote(text):
        # Keys would be recorded with the run, so they are not echoed either.
        if {":", "@"} & set(s3.split(text)[0]):
            raise ActionrecError(
                "An S3 location may not hold keys or a host. Write s3://BUCKET/PATH, and set "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        return S3 + posixpath.normpath(text.removeprefix(S3))
    if url := _OTHER_URL.match(text):
        raise ActionrecError(
            f"A location starts with {url[0]}, but only local paths and s3://BUCKET/PATH can be used. "
            "Download the files, or mount their storage."
        )
    return os.path.abspath(os.path.expanduser(text))


def as_text(name: str) -> str:
    """A file's name for a table or a page. A byte that is not UTF-8, as old archives have, is spelt out."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def join(base: str, *parts: str) -> str:
    """Resolve `parts` against the folder `base`. An absolute part replaces what is before it."""
    for part in parts:
        base = part if is_remote(part) else posixpath.join(base, part)
    return absolute(base)


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `uri` and the path within it, for a library that would misread the URI."""
    if is_remote(uri):
        return s3.system(s3.split(uri)[0]), uri.removeprefix(S3)
    return fs.LocalFileSystem(), uri


def is_folder(uri: str) -> bool:
    return s3.info(uri).type == fs.FileType.Directory if is_remote(uri) else os.path.isdir(uri)


def _remote_file(info: fs.FileInfo) -> File:
    # Some servers give milliseconds in a listing, but only seconds for a single object.
    return File(S3 + info.path, info.size, info.mtime_ns // 10**9 * 10**9)


def stat(uri: str) -> File | None:
    """The file at `uri`, or None if there is none (a folder is not a file)."""
    if is_remote(uri):
        info = s3.info(uri)
        return _remote_file(info) if info.is_file else None
    with suppress(FileNotFoundError, NotADirectoryError):
        facts = os.stat(uri)
        if S_ISREG(facts.st_mode):
            return File(uri, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    return None


def list_files(
    folder: str, *, recursive: bool = True, skip: Callable[[str], bool] = lambda name: False
) -> list[File]:
    """The files in `folder`, sorted, without those in or of a name to `skip`. A missing folder is empty."""
    if not is_remote(folder):
        return sorted(_walk(folder, above=(), recursive=recursive, skip=skip))
    listed = (_remote_file(info) for info in s3.listing(folder, recursive=recursive) if info.is_file)
    return sorted(file for file in listed if not any(map(skip, file.uri[len(folder) + 1 :].split("/"))))


def names_in(folder: str) -> list[str]:
    """The names of the files and folders directly in `folder`, sorted."""
    if is_remote(folder):
        return sorted(info.base_name for info in s3.listing(folder, recursive=False))
    return sorted(os.listdir(folder))


def _walk(
    folder: str, *, above: tuple[str, ...], recursive: bool, skip: Callable[[str], bool]
) -> Iterator[File]:
    """Links are followed, except one that leads back to a folder on the way here, or above one."""
    real = os.path.realpath(folder).rstrip("/") + "/"
    if any(each.startswith(real) for each in above) or not os.path.isdir(folder):
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if skip(entry.name):
                continue
            try:
                facts = entry.stat()
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ELOOP):
                    raise
                # A link to nothing is listed, so that clips on a disk that is not mounted are missed aloud.
                if error.errno == errno.ENOENT and entry.is_symlink():
                    yield File(entry.path, 0, 0)
                continue
            if S_ISREG(facts.st_mode):
                yield File(entry.path, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
            elif recursive and S_ISDIR(facts.st_mode):
                yield from _walk(entry.path, above=(*above, real), recursive=True, skip=skip)


def open_file(uri: str) -> pa.NativeFile:
    """Open for random access. On S3 each read is a ranged request."""
    if not is_remote(uri):
        return pa.OSFile(os.fsencode(uri))
    remote = s3.Object(uri)
    return pa.PythonFile(RangedFile(remote.size, remote.read_at), "r")


def read_bytes(uri: str) -> bytes:
    if is_remote(uri):
        return s3.get(uri)
    with open(uri, "rb") as file:
        return file.read()


def read_many(uris: Iterable[str]) -> list[bytes]:
    with ThreadPoolExecutor(S3_REQUESTS) as pool:
        return list(pool.map(read_bytes, uris))


def write_bytes(uri: str, data: bytes, *, replace: bool = True) -> bool:
    return write(uri, lambda file: file.write(data), replace=replace)


def write(uri: str, fill: Callable[[BinaryIO], object], *, replace: bool = True) -> bool:
    """Publish all that `fill` writes, or nothing. With `replace=False`, return False if the file exists."""
    if is_remote(uri):
        fill(body := io.BytesIO())
        return s3.put(uri, body.getvalue(), replace=replace)
    draft = f"{uri}.{uuid.uuid4().hex}.partial"
    try:
        os.makedirs(os.path.dirname(uri), exist_ok=True)
        with open(draft, "wb") as file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        return _publish(draft, uri, replace=replace)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise s3.StorageError(
            f"The disk is full, so {uri} was not written. Make room and run the command again. "
            "Finished work is kept."
        ) from error
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def _publish(draft: str, uri: str, *, replace: bool) -> bool:
    if not replace:
        with suppress(OSError):  # it exists, or the disk has no hard links, like exFAT and mounted buckets
            os.link(draft, uri)
            return True
        if os.path.exists(uri):
            return False
    os.replace(draft, uri)
    return True


def delete(uri: str) -> None:
    """Remove a file or a folder, if it is there."""
    if is_remote(uri):
        s3.delete(uri)
    else:
        with suppress(FileNotFoundError):
            (shutil.rmtree if os.path.isdir(uri) else os.remove)(uri)
