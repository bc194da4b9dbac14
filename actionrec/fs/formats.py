"""Naming stored things by their content, and refusing what is cut short or from a later release."""

import hashlib
import json
from typing import Any

from actionrec.errors import ActionrecError
from actionrec.fs import files


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def has_whole_tensors(uri: str) -> bool:
    """Whether there is a safetensors file at `uri` that is as long as its header says. Only that is read."""
    if not (found := files.stat(uri)) or found.size < 8:
        return False
    with files.open_file(uri) as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = json.loads(file.read(min(length, found.size - 8)))
        except ValueError:
            return False
    ends = (each["data_offsets"][1] for name, each in header.items() if name != "__metadata__")
    return found.size == 8 + length + max(ends, default=0)


def check_format(found: int, *, known: int, what: str) -> None:
    if found > known:
        raise ActionrecError(
            f"{what} has format version {found}, and this actionrec reads up to {known}. Upgrade actionrec."
        )
