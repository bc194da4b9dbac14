"""Requests to S3: one policy of retries, and one message for each way of being set up wrongly.

Arrow lists and reads ranges, since it is several times cheaper and frees the GIL. boto3 reads and writes
whole objects, since only it does each in one atomic request.
"""

import functools
import io
import os
import random
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import pyarrow as pa
from pyarrow import fs

from actionrec.errors import ActionrecError

T = TypeVar("T")

SCHEME = "s3://"
PATIENCE_SECONDS = 60.0
"""How long a fault is retried, once S3 has answered this process."""
FIRST_PATIENCE_SECONDS = 20.0
"""The same before any answer, when the cause is more likely a wrong address."""
MOST_PUT_BYTES = 1 << 30
"""A larger object is sent in parts. S3's own limit for one request is 5 GiB."""
ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
SETTINGS = (
    *ENDPOINTS,
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_PROFILE",
)

_MISSING = re.compile(r"Path does not exist|Not a regular file|\(NoSuchKey\)|NO_SUCH_KEY")
_NO_BUCKET = re.compile(
    r"NO_SUCH_BUCKET|\((NoSuchBucket|InvalidBucketName)\)|Invalid bucket name|Bucket '.*' not found"
)
_DENIED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|HTTP status 40[13]|ExpiredToken|"
    r"\((AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|InvalidToken)\)|Unable to locate cred|"
    r"Partial credentials|SSO (session|Token)|retrieving token from"
)
# Of the answers that blame the request, these can pass. 409 is a race between two conditional writes.
_PASSING = {408, 409, 429, 499, "RequestTimeout", "IncompleteBody", "BadDigest"}
_answered = False
_making_client = threading.Lock()


class StorageError(ActionrecError, OSError):
    """The storage failed. It says nothing about a file's content."""


class Denied(StorageError, PermissionError):
    pass


def split(uri: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = uri.removeprefix(SCHEME).partition("/")
    return bucket, key


def retrying(uri: str, request: Callable[[], T]) -> T:
    """Make a request about `uri`, riding out network faults and throttling."""
    global _answered
    from botocore.exceptions import BotoCoreError, ClientError
    from urllib3.exceptions import HTTPError  # botocore lets a TLS fault in a body through as it is

    began, wait = None, 0.1
    while True:
        try:
            result = request()
        except StorageError:
            raise
        except (OSError, BotoCoreError, ClientError, HTTPError) as error:
            _raise_if_final(uri, error)
            began = began or time.monotonic()
            if time.monotonic() - began >= (PATIENCE_SECONDS if _answered else FIRST_PATIENCE_SECONDS):
                raise StorageError(
                    f"S3 kept failing for {uri}: {error}. Check the network, AWS_ENDPOINT_URL and "
                    "AWS_REGION, then run the command again. Finished work is kept."
                ) from None
            time.sleep(wait * random.uniform(0.5, 1))
            wait = min(2 * wait, 4)
        else:
            _answered = True
            return result


def _raise_if_final(uri: str, error: Exception) -> None:
    text = str(error)
    if _NO_BUCKET.search(text):
        raise _no_bucket(uri) from None
    if _MISSING.search(text):
        _require_bucket(split(uri)[0])
        raise FileNotFoundError(f"There is no file at {uri}.") from None
    if "(InvalidObjectState)" in text:
        raise Denied(f"{uri} is archived, as in Glacier. Restore it.") from None
    if _DENIED.search(text):  # the server's own words may quote the key
        raise Denied(
            f"S3 refused access to {uri}. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (or the profile "
            "or role in use), and that they may list, read and write there."
        ) from None
    answer = getattr(error, "response", None) or {}
    status, code = (
        answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0),
        answer.get("Error", {}).get("Code"),
    )
    if status == 501:
        raise StorageError(
            f"The S3 server does not implement a request about {uri}. It must support conditional writes "
            "(If-None-Match): upgrade it, or keep the workspace on a disk."
        ) from None
    if 400 <= status < 500 and not {status, code} & _PASSING:
        raise StorageError(
            f"S3 refused a request about {uri} with {code} ({status}). "
            "Check AWS_REGION, AWS_ENDPOINT_URL and this machine's clock."
        ) from None


def _no_bucket(uri: str) -> StorageError:
    return StorageError(
        f"There is no S3 bucket called {split(uri)[0]!r}. Create it, or check its name and AWS_ENDPOINT_URL."
    )


@functools.cache
def _require_bucket(name: str) -> None:
    """Arrow reports a missing bucket as it does a missing key."""
    with suppress(Denied):  # keys that are limited to a prefix may not ask
        if retrying(SCHEME + name, lambda: system(name).get_file_info(name)).type == fs.FileType.NotFound:
            raise _no_bucket(name)


def system(bucket: str) -> fs.FileSystem:
    return _system(bucket, os.getpid(), _settings())


def _settings() -> tuple[str | None, ...]:
    return tuple(map(os.environ.get, (*SETTINGS, "AWS_CA_BUNDLE")))


# A client lasts for one process, because connections do not survive a fork, and for one set of keys.
@functools.lru_cache(64)
def _system(bucket: str, process: int, settings: object) -> fs.FileSystem:
    return fs.FileSystem.from_uri(SCHEME + bucket + _server(settings))[0]


@functools.lru_cache(1)
def _server(settings: object) -> str:
    """The query that sends Arrow where boto3 goes, as a profile may say. On Amazon it finds its own way."""
    meta = _client().meta
    address = urlsplit(meta.endpoint_url)
    query = {"tls_ca_file_path": bundle} if (bundle := os.environ.get("AWS_CA_BUNDLE")) else {}
    if not address.hostname.endswith((".amazonaws.com", ".amazonaws.com.cn")):
        query |= {"endpoint_override": meta.endpoint_url, "region": meta.region_name}
    return "?" + urlencode(query) if query else ""


@functools.lru_cache(1)
def _boto(process: int, settings: object) -> Any:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError

    config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=32)
    try:
        # boto3 alone among Amazon's libraries ignores AWS_REGION.
        return boto3.Session(region_name=os.environ.get("AWS_REGION") or None).client("s3", config=config)
    except (BotoCoreError, ValueError) as error:
        raise StorageError(
            f"S3 is not set up: {str(error).rstrip('.')}. Check AWS_PROFILE, both keys, and that "
            "AWS_ENDPOINT_URL starts with http:// or https://."
        ) from None


def _client() -> Any:
    with _making_client:
        return _boto(os.getpid(), _settings())


def info(uri: str) -> fs.FileInfo:
    bucket, _ = split(uri)
    found = retrying(uri, lambda: system(bucket).get_file_info(uri.removeprefix(SCHEME)))
    if found.type == fs.FileType.NotFound:
        _require_bucket(bucket)
    return found


def listing(folder: str, *, recursive: bool) -> list[fs.FileInfo]:
    """Arrow follows the pages."""
    bucket, _ = split(folder)
    selector = fs.FileSelector(folder.removeprefix(SCHEME), recursive=recursive, allow_not_found=True)
    found = retrying(folder, lambda: system(bucket).get_file_info(selector))
    if not found:
        _require_bucket(bucket)
    return found


def get(uri: str) -> bytes:
    bucket, key = split(uri)
    return retrying(uri, lambda: _client().get_object(Bucket=bucket, Key=key)["Body"].read())


def put(uri: str, data: bytes, *, replace: bool) -> bool:
    """False if the object exists and may not be replaced."""
    (bucket, key), client, tries = split(uri), _client(), 0
    if len(data) > MOST_PUT_BYTES:
        # Parts appear all at once too, but boto3 takes no condition for them, so two racers may both win.
        if not replace and info(uri).is_file:
            return False
        retrying(uri, lambda: client.upload_fileobj(io.BytesIO(data), bucket, key))
        return True

    def request() -> bool:
        nonlocal tries
        tries += 1
        try:
            client.put_object(Bucket=bucket, Key=key, Body=data, **({} if replace else {"IfNoneMatch": "*"}))
        except client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "PreconditionFailed":
                raise
            return False
        return True

    # If only the answer to an earlier try was lost, the object in the way is our own.
    return retrying(uri, request) or (tries > 1 and get(uri) == data)


def delete(uri: str) -> None:
    kind, files = info(uri).type, system(split(uri)[0])
    remove = files.delete_dir if kind == fs.FileType.Directory else files.delete_file
    if kind != fs.FileType.NotFound:
        with suppress(FileNotFoundError):
            retrying(uri, lambda: remove(uri.removeprefix(SCHEME)))


class Object:
    """An object open for ranged reads, from any thread."""

    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._file: pa.NativeFile = retrying(
            uri, lambda: system(split(uri)[0]).open_input_file(uri.removeprefix(SCHEME))
        )
        self.size: int = self._file.size()
        self.etag: bytes = self._file.metadata().get("ETag", b"")

    def read_at(self, start: int, count: int) -> bytes:
        count = min(count, self.size - start)

        def request() -> bytes:
            data = self._file.read_at(count, start)
            if len(data) < count:
                raise OSError(f"only {len(data)} of {count} bytes arrived")
            return data

        return retrying(self.uri, request) if count > 0 else b""
