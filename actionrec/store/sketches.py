"""The sketches by which copies of a video are recognised: `<store>/sketches/<version>/<name>.npz`."""

import io
from collections import defaultdict
from collections.abc import Container, Sequence
from zipfile import BadZipFile

import numpy as np

from actionrec.errors import ActionrecError
from actionrec.fs import files
from actionrec.fs.formats import fingerprint

StoredSketch = tuple[np.ndarray, np.ndarray]
"""Some steps of a video, and a row of bits for each."""


def remember(folder: str, sketches: Sequence[tuple[str, StoredSketch]]) -> None:
    """Add sketches, each with its video's content hash. A video may have several, of different parts."""
    contents, parts = zip(*sketches, strict=True)
    steps, bits = zip(*parts, strict=True)
    counts = [len(each) for each in steps]
    file = io.BytesIO()
    np.savez(file, contents=contents, counts=counts, steps=np.concatenate(steps), bits=np.concatenate(bits))
    name = fingerprint([contents, counts, [int(each[0]) for each in steps]])
    files.write_bytes(f"{folder}/{name}.npz", file.getvalue(), replace=False)


def recall(folder: str, contents: Container[str]) -> dict[str, StoredSketch]:
    """All that is known of these videos, with each step once and in order."""
    uris = sorted(file.uri for file in files.list_files(folder) if file.uri.endswith(".npz"))
    parts: dict[str, dict[tuple[int, int], StoredSketch]] = defaultdict(dict)
    for start in range(0, len(uris), files.S3_REQUESTS):
        some = uris[start : start + files.S3_REQUESTS]
        for uri, data in zip(some, files.read_many(some), strict=True):
            for content, steps, bits in _parse(uri, data):
                if content in contents:
                    parts[content][steps[0], steps[-1]] = steps, bits
    return {content: _joined(list(found.values())) for content, found in parts.items()}


def _parse(uri: str, data: bytes) -> list[tuple[str, np.ndarray, np.ndarray]]:
    try:
        with np.load(io.BytesIO(data)) as file:
            ends = np.cumsum(file["counts"])[:-1]
            steps, bits = np.split(file["steps"], ends), np.split(file["bits"], ends)
            return list(zip(file["contents"].tolist(), steps, bits, strict=True))
    except (BadZipFile, EOFError, ValueError, KeyError) as error:
        raise ActionrecError(
            f"{uri} is damaged: {error}. Delete it. Copies of the videos that it describes then go unnoticed "
            "until those are next decoded."
        ) from None


def _joined(parts: list[StoredSketch]) -> StoredSketch:
    if len(parts) == 1:
        return parts[0]
    steps, bits = map(np.concatenate, zip(*parts, strict=True))
    steps, first = np.unique(steps, return_index=True)
    return steps, bits[first]
