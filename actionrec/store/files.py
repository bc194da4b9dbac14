"""Files by URI: an absolute local path or `s3://bucket/key`."""

import functools
import os
import posixpath
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import fs

S3 = "s3://"
S3_REQUESTS = 16  # in flight at once, per process


class File(NamedTuple):
    uri: str
    size: int
    modified_ns: int


def is_remote(uri: str) -> bool:
    return uri.startswith(S3)


def absolute(path: str | os.PathLike[str]) -> str:
    """The one spelling of a location that the other functions here take."""
    text = os.fspath(path)
    if is_remote(text):
        return S3 + posixpath.normpath(text.removeprefix(S3))
    return os.path.abspath(os.path.expanduser(text))


def join(base: str, *parts: str) -> str:
    """Resolve `parts` against the folder `base`. An absolute part replaces what is before it."""
    for part in parts:
        base = part if is_remote(part) else posixpath.join(base, part)
    return absolute(base)


@functools.cache
def _bucket(name: str, process: int) -> fs.FileSystem:
    """A client per process, because connections do not survive a fork."""
    return fs.FileSystem.from_uri(S3 + name)[0]


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `uri`, and the path within it."""
    if not is_remote(uri):
        return fs.LocalFileSystem(), uri
    path = uri.removeprefix(S3)
    return _bucket(path.partition("/")[0], os.getpid()), path


def _info(uri: str) -> fs.FileInfo:
    system, path = locate(uri)
    return system.get_file_info(path)


def is_folder(uri: str) -> bool:
    return _info(uri).type == fs.FileType.Directory


def stat(uri: str) -> File | None:
    """The file at `uri`, or None if there is none (a folder is not a file)."""
    info = _info(uri)
    return File(uri, info.size, info.mtime_ns) if info.is_file else None


def list_files(folder: str, *, recursive: bool = True) -> list[File]:
    """The files in `folder`, sorted. A folder that does not exist is empty."""
    system, path = locate(folder)
    scheme = S3 if is_remote(folder) else ""
    found = system.get_file_info(fs.FileSelector(path, recursive=recursive, allow_not_found=True))
    return sorted(File(scheme + info.path, info.size, info.mtime_ns) for info in found if info.is_file)


def open_file(uri: str) -> pa.NativeFile:
    """Open for random access. On S3 each read is a ranged request."""
    system, path = locate(uri)
    return system.open_input_file(path)


def read_bytes(uri: str) -> bytes:
    with open_file(uri) as file:
        return file.read()


def read_many(uris: Iterable[str]) -> list[bytes]:
    with ThreadPoolExecutor(S3_REQUESTS) as pool:
        return list(pool.map(read_bytes, uris))


@functools.cache
def _s3_client(process: int) -> Any:
    import boto3
    from botocore.config import Config

    return boto3.client("s3", config=Config(retries={"mode": "standard", "max_attempts": 8}))


def write_bytes(uri: str, data: bytes, *, replace: bool = True) -> bool:
    """Publish a whole file or nothing. With `replace=False`, return False if it exists already."""
    if is_remote(uri):
        bucket, _, key = uri.removeprefix(S3).partition("/")
        client = _s3_client(os.getpid())
        try:
            client.put_object(Bucket=bucket, Key=key, Body=data, **({} if replace else {"IfNoneMatch": "*"}))
        except client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] in ("PreconditionFailed", "ConditionalRequestConflict"):
                return False
            raise OSError(f"Cannot write {uri}: {error}") from error
        return True
    os.makedirs(os.path.dirname(uri), exist_ok=True)
    draft = f"{uri}.{uuid.uuid4().hex}.partial"
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, uri)
    except FileExistsError:
        return False
    finally:
        if os.path.exists(draft):
            os.remove(draft)
    return True


def delete(uri: str) -> None:
    """Remove a file or a folder, if it is there."""
    system, path = locate(uri)
    kind = system.get_file_info(path).type
    if kind == fs.FileType.Directory:
        system.delete_dir(path)
    elif kind == fs.FileType.File:
        system.delete_file(path)
