"""Sets of time steps, as sorted ranges that do not touch."""

import bisect
from collections.abc import Iterable

END = 2**31 - 1
"""A range that stops here runs to the end of its source, wherever that is."""


def union(ranges: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for each in sorted(filter(None, ranges), key=lambda each: each.start):
        if merged and each.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return merged


def ranges_of(steps: Iterable[int]) -> list[range]:
    return union(range(step, step + 1) for step in steps)


def difference(wanted: Iterable[range], held: Iterable[range]) -> list[range]:
    """The steps of `wanted` that are not in `held`."""
    holes = union(held)
    left = []
    for each in union(wanted):
        start = each.start
        index = bisect.bisect_right(holes, start, key=lambda hole: hole.stop)
        while index < len(holes) and holes[index].start < each.stop:
            left.append(range(start, holes[index].start))
            start = holes[index].stop
            index += 1
        left.append(range(start, each.stop))
    return list(filter(None, left))
