"""What is known about each input file, so that an unchanged one is never opened again."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from actionrec.fs import files
from actionrec.fs.formats import fingerprint
from actionrec.store.table import read_json_files


class FileFacts(NamedTuple):
    stamp: str
    """The size and times that the rest holds for."""
    content: str
    """The hash of the bytes."""
    seconds: float | None
    """A video's duration."""
    reason: str | None
    """Why the file is unusable, if it is."""
    mark: str | None = None
    """As `Source.mark`. None in the records of 0.1.0, whose files are therefore examined again."""
    probed: Sequence[Any] | None = None
    """As `Source.probed`."""


def remember(store: str, known: Mapping[str, FileFacts]) -> None:
    """Add what was found out about some files, by path."""
    entry = [[path, *facts] for path, facts in known.items()]
    files.write_bytes(f"{store}/sources/{fingerprint(entry)}.json", json.dumps(entry).encode(), replace=False)


def recall(store: str) -> dict[tuple[str, str], FileFacts]:
    """Everything remembered, by path and stamp."""
    return by_stamp(read_json_files(f"{store}/sources").values())


def by_stamp(entries: Iterable[Any]) -> dict[tuple[str, str], FileFacts]:
    return {(path, facts[0]): FileFacts(*facts) for entry in entries for path, *facts in entry}
