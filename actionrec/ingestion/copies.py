"""Finds the files that are re-encoded or trimmed copies of one video, from the sketches that ingest left."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from actionrec.datasets import Clip
from actionrec.extract.jobs import sketch_folder
from actionrec.media.video.sketch import Sketch
from actionrec.store import sketches

MOST_DIFFERING_BITS = 16
"""Of 128, on average over the shared steps. Unrelated footage differs in 64."""
LEAST_SHARED_STEPS = 3
ALWAYS_TRUSTED_FILES = 4
_CANDIDATE_BITS = 22
_NEIGHBOURS = 2
_CANDIDATES_PER_VIDEO = 16


def find_copies(store: str, clips: Sequence[Clip], contents: Mapping[str, str]) -> list[set[str]]:
    """Sets of paths that show one video in different bytes. `contents` has each path's content hash.

    A large set that holds most of a class is left out. Its clips only look alike, as generated ones do.
    """
    paths, labels = defaultdict(set), defaultdict(set)
    for clip in clips:
        paths[contents[clip.path]].add(clip.path)
        labels[contents[clip.path]].add(clip.label)
    class_sizes = Counter(label for each in labels.values() for label in each)
    found = sketches.recall(sketch_folder(store), paths)
    names, copies = sorted(found), []
    for each in copies_in([Sketch(*found[name]) for name in names]):
        held = Counter(label for index in each for label in labels[names[index]])
        if all(count <= max(ALWAYS_TRUSTED_FILES, class_sizes[label] / 2) for label, count in held.items()):
            copies.append({path for index in each for path in paths[names[index]]})
    return copies


def copies_in(videos: Sequence[Sketch]) -> list[set[int]]:
    """Sets of indices. Two videos are copies if, at some shift, half of the shorter matches the other."""
    sets = [{index} for index in range(len(videos))]
    for first, second, shift in _candidates(videos) if videos else ():
        if sets[first] is not sets[second] and _match(videos[first], videos[second], shift):
            smaller, larger = sorted((sets[first], sets[second]), key=len)
            larger |= smaller
            for index in smaller:
                sets[index] = larger
    return list({id(each): each for each in sets if len(each) > 1}.values())


def _candidates(videos: Sequence[Sketch]) -> Iterator[tuple[int, int, int]]:
    """Pairs with a similar step, and the shift between them. Sorting puts such steps together."""
    owners = np.repeat(np.arange(len(videos), dtype=np.int32), [len(each.steps) for each in videos])
    steps, bits = (np.concatenate(parts) for parts in zip(*videos, strict=True))
    found = []
    for word in bits.T:
        order = np.argsort(word, kind="stable")
        ordered, whose = bits[order], owners[order]
        for gap in range(1, _NEIGHBOURS + 1):
            close = _differing(ordered[:-gap], ordered[gap:]) <= _CANDIDATE_BITS
            places = np.flatnonzero(close & (whose[:-gap] != whose[gap:]))
            first, second = np.sort([order[places], order[places + gap]], axis=0)
            found.append(np.stack([owners[first], owners[second], steps[first] - steps[second]], axis=1))
    pairs, votes = np.unique(np.concatenate(found), axis=0, return_counts=True)
    pairs = pairs[np.lexsort([-votes, pairs[:, 0]])]
    rank = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    yield from pairs[rank < _CANDIDATES_PER_VIDEO].tolist()


def _match(first: Sketch, second: Sketch, shift: int) -> bool:
    shared, ours, theirs = np.intersect1d(
        first.steps, second.steps + shift, assume_unique=True, return_indices=True
    )
    if len(shared) < max(LEAST_SHARED_STEPS, min(len(first.steps), len(second.steps)) / 2):
        return False
    return bool(_differing(first.bits[ours], second.bits[theirs]).mean() <= MOST_DIFFERING_BITS)


def _differing(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first ^ second).sum(axis=1, dtype=np.uint8)
