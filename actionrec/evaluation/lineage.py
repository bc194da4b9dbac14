"""The footage that a model has learnt from, and which of some other clips it has therefore seen."""

import bisect
import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from actionrec.datasets.clips import Clip, Range, span
from actionrec.datasets.recordings import merged


class Seen(NamedTuple):
    clips: list[Clip]
    """Those that share footage with what the model trained or validated on."""
    groups: set[str]
    """The groups that it knows by name. Another data set may use the same names for other people."""


class Lineage(BaseModel):
    """What a model trained and validated on, with all that the models it was built from did."""

    footage: dict[str, list[tuple[float, float | None]]] = {}
    """The start and stop seconds seen, by content hash. None is the end."""
    groups: list[str] = []
    parents: list[str] = []
    """The registered models that it started from or takes features from."""

    @classmethod
    def of(
        cls, clips: Iterable[Clip], contents: Mapping[str, str], parents: Mapping[str, "Lineage"]
    ) -> "Lineage":
        footage: dict[str, set[tuple[float, float | None]]] = {}
        groups, names = set(), set(parents)
        for clip in clips:
            footage.setdefault(contents[clip.path], set()).add((clip.start_seconds or 0.0, clip.stop_seconds))
            groups.add(clip.group or "")
        for parent in parents.values():
            for content, spans in parent.footage.items():
                footage.setdefault(content, set()).update(spans)
            groups.update(parent.groups)
            names.update(parent.parents)
        ordered = {content: sorted(spans, key=repr) for content, spans in sorted(footage.items())}
        return cls(footage=ordered, groups=sorted(groups - {""}), parents=sorted(names))

    def seen_among(self, clips: list[Clip], contents: Mapping[str, str]) -> Seen:
        """`contents` has the hash of each clip's file, by path."""

        @functools.cache
        def ranges(content: str) -> list[Range]:
            return merged((start, stop or math.inf) for start, stop in self.footage.get(content, ()))

        def has_seen(clip: Clip) -> bool:
            (start, stop), known = span(clip), ranges(contents[clip.path])
            begun = bisect.bisect_left(known, (stop,))
            return begun > 0 and known[begun - 1][1] > start

        return Seen(list(filter(has_seen, clips)), set(self.groups).intersection(c.group for c in clips))
