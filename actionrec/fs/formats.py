"""Naming stored things by their content, and refusing formats from a later release."""

import hashlib
import json
from typing import Any

from actionrec.errors import ActionrecError


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def check_format(found: int, *, known: int, what: str) -> None:
    if found > known:
        raise ActionrecError(
            f"{what} has format version {found}, and this actionrec reads up to {known}. Upgrade actionrec."
        )
