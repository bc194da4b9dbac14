"""The splits that were made before, so that a growing data set keeps its test clips unseen."""

import hashlib
import json
from collections.abc import Iterable

from actionrec.datasets.clips import Split
from actionrec.errors import ActionrecError
from actionrec.fs import files


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class SplitMemory:
    """One data set's record in `folder`: the split of each piece of footage and of each group.

    A data set has no lasting name, so its record is the one that shares most footage with it. Another
    data set that also calls a person "s1" shares none, and gets a record of its own.
    """

    def __init__(self, folder: str, names: set[str]) -> None:
        self.uri = files.join(folder, f"{digest(' '.join(sorted(names)))}.json")
        self.footage: dict[str, Split] = {}
        self.groups: dict[str, Split] = {}
        self._saved: tuple[dict[str, Split], dict[str, Split]] = ({}, {})
        related = []
        for file in files.list_files(folder):
            if file.uri.endswith(".json"):
                footage, groups = _read(file.uri)
                if shared := len(names & footage.keys()):
                    related.append((shared, file.uri, footage, groups))
        # Data sets that were merged bring a record each. The largest share has the last word.
        for _, uri, footage, groups in sorted(related):
            self.footage |= {name: footage[name] for name in names & footage.keys()}
            self.uri, self.groups, self._saved = uri, dict(groups), (footage, groups)

    def recall(self, names: Iterable[str], groups: Iterable[str]) -> set[Split]:
        """The splits that this footage was in, or, if it is all new, that its groups were in."""
        seen = {self.footage[name] for name in names if name in self.footage}
        return seen or {self.groups[group] for group in groups if group in self.groups}

    def remember(self, names: Iterable[str], groups: Iterable[str], split: Split) -> None:
        self.footage.update(dict.fromkeys(names, split))
        self.groups.update(dict.fromkeys(groups, split))

    def save(self) -> None:
        footage = self._saved[0] | self.footage
        if (footage, self.groups) != self._saved:
            files.write_bytes(self.uri, json.dumps({"footage": footage, "groups": self.groups}).encode())


def _read(uri: str) -> tuple[dict[str, Split], dict[str, Split]]:
    try:
        record = json.loads(files.read_bytes(uri))
        return record["footage"], record["groups"]
    except (ValueError, KeyError, TypeError):
        raise ActionrecError(
            f"The remembered splits in {uri} are damaged. Restore the file, or delete it to split anew."
        ) from None
