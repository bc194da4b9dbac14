"""The splits that were made before, so that a growing data set keeps its test clips unseen."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

from actionrec.datasets.clips import Range, Split
from actionrec.errors import ActionrecError
from actionrec.fs import files


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


@dataclass
class SavedSplit:
    """Where one DATA's footage and groups went when one split was made."""

    footage: dict[str, Split] = field(default_factory=dict)
    groups: dict[str, Split] = field(default_factory=dict)
    ranges: dict[str, list[Range]] = field(default_factory=dict)
    """The time that was held out of each recording that was split by time."""
    data: str | None = None
    """The location of the DATA that it belongs to. Format 1 did not say."""

    def recall(self, names: set[str], groups: set[str]) -> set[Split]:
        """The splits that this footage was in, or, if it is all new, that its groups were in."""
        seen = {self.footage[name] for name in names if name in self.footage}
        return seen or {self.groups[group] for group in groups if group in self.groups}


class SplitMemory:
    """The records in `folder` that share footage with one DATA.

    A DATA writes only to its own record, and follows it first. For other footage it follows the records
    that are most like it, so that data sets keep their splits when they are moved, copied or merged.
    """

    def __init__(self, folder: str, data: str, names: set[str], groups: set[str]) -> None:
        ranked = []
        for file in files.list_files(folder):
            if file.uri.endswith(".json"):
                record = _read(file.uri)
                if shared := len(names & record.footage.keys()):
                    either = groups | record.groups.keys()
                    alike = len(groups & record.groups.keys()) / len(either) if either else 1
                    rank = (record.data == data, shared * (1 + alike), file.modified_ns, file.uri)
                    ranked.append((rank, record))
        ranked.sort(key=lambda each: each[0], reverse=True)
        self.related = [record for _, record in ranked]
        """The likest first. Group names mean something only in that one: "s1" is another person elsewhere."""
        for record in self.related[1:]:
            record.groups = {}
        if self.related and self.related[0].data == data:
            self.own, self._uri = self.related[0], ranked[0][0][-1]
        else:
            self.own = SavedSplit(data=data)
            self._uri = files.join(folder, f"{digest(repr((data, sorted(names))))}.json")

    def save(self, made: SavedSplit) -> None:
        own = self.own
        kept = {name: ranges for name, ranges in own.ranges.items() if name not in made.footage}
        record = SavedSplit(
            own.footage | made.footage, own.groups | made.groups, kept | made.ranges, own.data
        )
        if record != own:
            files.write_bytes(self._uri, json.dumps(asdict(record)).encode())


def _read(uri: str) -> SavedSplit:
    try:
        saved = json.loads(files.read_bytes(uri))
        ranges = {name: [(a, b) for a, b in its] for name, its in saved.get("ranges", {}).items()}
        return SavedSplit(dict(saved["footage"]), dict(saved["groups"]), ranges, saved.get("data"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ActionrecError(
            f"The remembered splits in {uri} are damaged. Restore the file, or delete it to split anew."
        ) from None
